//! Bedrock, Vertex, Azure and gateways. Each cloud's program here is a script, on a `PATH` with nothing else.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use stockade_agents::Provider;
use stockade_egress::{Broker, Egress, Error, SignIn};
use stockade_envguard::{EnvPolicy, Grants, ParentEnv};

use crate::child::{Child, KEY};
use crate::support::*;

/// Variables from `NAME=VALUE` between spaces. `KEY` stands for the decoy key.
fn variables(text: &str) -> ParentEnv {
    let pairs = text
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    pairs
        .map(|(name, value)| (name, if value == "KEY" { KEY } else { value }))
        .collect()
}

fn serving(broker: Broker, origin: &Origin, root: &[u8]) -> Child {
    Child::of(broker, |egress| {
        World::default().around(egress.trust(root).unwrap(), origin, |_, _| PUBLIC)
    })
}

/// A home folder with the clouds' programs, and a workspace that a sandbox can write.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// A child writes it, since a file that this process has open for writing cannot be run.
    fn program(&self, name: &str, script: &str) {
        self.write(
            "script",
            &format!("#!/bin/sh\necho \"$@\" >> $HOME/calls\n{script}\n"),
        );
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.args([self.path("script"), self.path(name)])
                .status()
                .unwrap()
                .success()
        );
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn calls(&self) -> String {
        std::fs::read_to_string(self.path("calls")).unwrap_or_default()
    }

    fn broker(&self, provider: Provider, text: &str) -> Result<Broker, Error> {
        let home = self.0.path().display().to_string();
        let text = format!("HOME=~ PATH=~/workspace/bin:~/bin {text}").replace('~', &home);
        let (parent, workspace) = (variables(&text), self.path("workspace"));
        let is_exposed = move |path: &Path| {
            let real = path.canonicalize().unwrap_or(path.into());
            real.starts_with(&workspace)
        };
        Broker::signing_in(provider, &parent, &SignIn::new(parent.clone(), is_exposed))
    }
}

#[test]
fn key_stays_outside_and_reaches_each_cloud_over_tls() {
    use Provider::{Claude, Codex, Gemini, OpenCode};
    let machine = Machine::new();
    machine.program("bin/gcloud", &format!("echo {KEY}"));
    machine.program("bin/az", &format!("echo {KEY}"));
    let bedrock = "CLAUDE_CODE_USE_BEDROCK=1 AWS_BEARER_TOKEN_BEDROCK=KEY ANTHROPIC_API_KEY=other";
    let vertex =
        "CLAUDE_CODE_USE_VERTEX=true ANTHROPIC_VERTEX_PROJECT_ID=p-1 ANTHROPIC_AUTH_TOKEN=other";
    let claude = "publishers/anthropic/models/claude@1:streamRawPredict";
    let gemini = "publishers/google/models/g:streamGenerateContent?alt=sse";
    let arn = "/model/arn:aws:bedrock:eu-west-1:1:inference-profile%2Fa/converse";
    let bearer = "authorization: Bearer ";
    for (provider, text, asked, url, header) in [
        (
            Claude,
            bedrock,
            "POST /model/us.a-v1:0/invoke",
            "bedrock-runtime.us-east-1.amazonaws.com/model/us.a-v1:0/invoke",
            bearer,
        ),
        (
            Claude,
            bedrock,
            "GET /inference-profiles?type=SYSTEM_DEFINED",
            "bedrock.us-east-1.amazonaws.com/inference-profiles?type=SYSTEM_DEFINED",
            bearer,
        ),
        (
            OpenCode,
            "AWS_BEARER_TOKEN_BEDROCK=KEY AWS_REGION=eu-west-1",
            &format!("POST {arn}"),
            &format!("bedrock-runtime.eu-west-1.amazonaws.com{arn}"),
            bearer,
        ),
        (
            Claude,
            vertex,
            &format!("POST /projects/p-1/locations/europe-west1/{claude}"),
            &format!(
                "europe-west1-aiplatform.googleapis.com/v1/projects/p-1/locations/europe-west1/{claude}"
            ),
            bearer,
        ),
        (
            Claude,
            vertex,
            &format!("POST /projects/p-1/locations/eu/{claude}"),
            &format!("aiplatform.eu.rep.googleapis.com/v1/projects/p-1/locations/eu/{claude}"),
            bearer,
        ),
        (
            Gemini,
            "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_CLOUD_PROJECT=p-1",
            &format!("POST /v1beta1/{gemini}"),
            &format!("aiplatform.googleapis.com/v1beta1/projects/p-1/locations/global/{gemini}"),
            bearer,
        ),
        (
            Gemini,
            "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_API_KEY=KEY GOOGLE_CLOUD_PROJECT=p-1 GOOGLE_CLOUD_LOCATION=us-east1",
            &format!("POST /v1beta1/{gemini}"),
            &format!("aiplatform.googleapis.com/v1beta1/{gemini}"),
            "x-goog-api-key: ",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=acme ANTHROPIC_FOUNDRY_API_KEY=KEY",
            "POST /v1/messages",
            "acme.services.ai.azure.com/anthropic/v1/messages",
            "x-api-key: ",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=acme",
            "POST /v1/messages",
            "acme.services.ai.azure.com/anthropic/v1/messages",
            bearer,
        ),
        (
            Codex,
            "AZURE_OPENAI_ENDPOINT=https://acme.openai.azure.com/ AZURE_OPENAI_API_KEY=KEY",
            "POST /responses",
            "acme.openai.azure.com/openai/v1/responses",
            "api-key: ",
        ),
        (
            Codex,
            "AZURE_OPENAI_ENDPOINT=https://acme.openai.azure.com/openai/responses?api-version=2025-04-01-preview",
            "POST /responses?api-version=1",
            "acme.openai.azure.com/openai/responses?api-version=2025-04-01-preview",
            bearer,
        ),
        (
            OpenCode,
            "AZURE_RESOURCE_NAME=acme AZURE_API_KEY=KEY",
            "POST /responses",
            "acme.openai.azure.com/openai/v1/responses",
            "api-key: ",
        ),
        (
            Codex,
            "OPENAI_API_KEY=KEY OPENAI_BASE_URL=https://a.test/openai/deployments/d?api-version=2024-10-21 AZURE_OPENAI_ENDPOINT=https://b.test",
            "POST /chat/completions",
            "a.test/openai/deployments/d/chat/completions?api-version=2024-10-21",
            bearer,
        ),
        (
            Codex,
            "AZURE_OPENAI_API_KEY=KEY AZURE_OPENAI_ENDPOINT=https://a.test/openai/deployments/d/chat/completions?api-version=2025-04-01-preview",
            "POST /responses",
            "a.test/openai/responses?api-version=2025-04-01-preview",
            "api-key: ",
        ),
        (
            Codex,
            "OPENAI_API_KEY=KEY OPENAI_BASE_URL=https://a.test/v1",
            "GET /models/llama3:8b",
            "a.test/v1/models/llama3:8b",
            bearer,
        ),
        (
            Codex,
            "OPENAI_API_KEY=KEY OPENAI_BASE_URL=https://a.test/v1",
            "GET /models/meta%2Fllama:free",
            "a.test/v1/models/meta%2Fllama:free",
            bearer,
        ),
        (
            OpenCode,
            "ANTHROPIC_API_KEY=KEY ANTHROPIC_BASE_URL=https://a.test/x/v1/",
            "POST /v1/messages",
            "a.test/x/v1/messages",
            "x-api-key: ",
        ),
        (
            OpenCode,
            "GEMINI_API_KEY=KEY GOOGLE_GEMINI_BASE_URL=https://a.test/v1beta",
            "POST /v1beta/models/g:generateContent",
            "a.test/v1beta/models/g:generateContent",
            "x-goog-api-key: ",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_BEDROCK=0 ANTHROPIC_API_KEY=KEY",
            "POST /v1/messages",
            "api.anthropic.com/v1/messages",
            "x-api-key: ",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_VERTEX=1 CLAUDE_CODE_SKIP_VERTEX_AUTH=1 ANTHROPIC_VERTEX_PROJECT_ID=p-1 ANTHROPIC_VERTEX_BASE_URL=https://a.test/vertex ANTHROPIC_AUTH_TOKEN=KEY",
            &format!("POST /projects/p-1/locations/us/{claude}"),
            &format!("a.test/vertex/projects/p-1/locations/us/{claude}"),
            bearer,
        ),
        (
            Claude,
            &format!(
                "CLAUDE_CODE_USE_BEDROCK=1 CLAUDE_CODE_SKIP_BEDROCK_AUTH=1 ANTHROPIC_BEDROCK_BASE_URL=https://a.test ANTHROPIC_CUSTOM_HEADERS=X-Gate:{KEY}"
            ),
            "POST /model/a/invoke",
            "a.test/model/a/invoke",
            "x-gate: ",
        ),
    ] {
        let (host, path) = url.split_at(url.find('/').unwrap());
        let (tls, root) = certificate(host);
        let origin = Origin::new(Some(tls), |_, stream| {
            let length = KEY.len() + 4;
            write!(
                stream,
                "HTTP/1.1 400 No\r\ncontent-length: {length}\r\n\r\nbad {KEY}"
            )
        });
        let child = serving(machine.broker(provider, text).unwrap(), &origin, &root);
        let answer = child.ask(asked, "{}");
        assert!(answer.ends_with("bad [REDACTED]"), "{text}: {answer}");
        let seen = origin.requests.all().concat();
        assert_eq!(seen.split(' ').nth(1), Some(path), "{text}");
        let keyed = Vec::from_iter(seen.lines().filter(|line| line.contains(KEY)));
        assert_eq!(keyed, [format!("{header}{KEY}")], "{text}");
        assert!(
            !seen.contains("placeholder") && !seen.contains("other"),
            "{seen}"
        );
    }
}

#[test]
fn key_stays_outside_of_all_that_a_clouds_credential_could_do_besides() {
    let origin = Origin::answering(OK);
    let url = format!("http://{}", origin.address);
    let model = "publishers/google/models/g";
    for (text, allowed, refused) in [
        (
            format!(
                "CLAUDE_CODE_USE_BEDROCK=1 AWS_ACCESS_KEY_ID=id AWS_SECRET_ACCESS_KEY=KEY ANTHROPIC_BEDROCK_BASE_URL={url}"
            ),
            "POST /model/a/invoke".to_owned(),
            vec![
                "POST /async-invoke".to_owned(),
                "POST /inference-profiles".into(),
                "DELETE /inference-profiles/a".into(),
                "POST /model/..%2Fguardrail/invoke".into(),
                "POST /model/%2e%2e/invoke".into(),
                "POST /model/a%252Fb/invoke".into(),
                "POST /model/a%3Fb/invoke".into(),
                "POST /model//invoke".into(),
            ],
        ),
        (
            format!(
                "CLAUDE_CODE_USE_VERTEX=1 ANTHROPIC_VERTEX_PROJECT_ID=ours CLOUDSDK_AUTH_ACCESS_TOKEN=KEY ANTHROPIC_VERTEX_BASE_URL={url}"
            ),
            format!("POST /v1/projects/ours/locations/us/{model}:generateContent"),
            vec![
                format!("POST /v1/projects/theirs/locations/us/{model}:generateContent"),
                format!("POST /v1/projects/ours/locations/evil.test:1/{model}:generateContent"),
                format!("POST /v1/projects/ours/locations/us/{model}:setIamPolicy"),
                "POST /v1/projects/ours/locations/us/customJobs".into(),
                "POST /v1/projects/ours/locations/us/endpoints/1:rawPredict".into(),
                "GET /v1/projects/ours/locations/us/datasets".into(),
            ],
        ),
    ] {
        let broker = Broker::for_provider(Provider::Claude, &variables(&text));
        let child = Child::of(broker.unwrap(), |egress| egress);
        for route in refused {
            assert_eq!(status(&child.ask(&route, "{}")), "403", "{route}");
        }
        let headers = "api-key: PLACEHOLDER\r\nx-amz-target: theirs\r\nx-goog-user-project: theirs";
        assert_eq!(status(&rest(child.open(&allowed, headers, "{}"))), "200");
    }
    let seen = origin.requests.all();
    assert!(
        seen.len() == 2 && !seen.concat().contains("theirs"),
        "{seen:?}"
    );
}

#[test]
fn key_stays_outside_of_the_environment_when_a_cloud_is_chosen() {
    let parent = variables(
        "CLAUDE_CODE_USE_BEDROCK=yes AWS_ACCESS_KEY_ID=decoy-id AWS_SECRET_ACCESS_KEY=KEY \
         AWS_SESSION_TOKEN=decoy-session AWS_DEFAULT_REGION=eu-west-1 ANTHROPIC_API_KEY=decoy-vendors",
    );
    let policy = EnvPolicy::new().provider(Provider::Claude);
    let mut env = policy
        .pass("AWS_*".parse().unwrap())
        .build(&parent)
        .unwrap();
    let egress =
        Egress::new(rules("")).broker(Broker::for_provider(Provider::Claude, &parent).unwrap());
    let mut grants = Grants::new();
    egress.prepare(&mut env, &mut grants).unwrap();
    let all = format!("{:?}", Vec::from_iter(env.iter()));
    assert!(!all.contains("decoy"), "{all}");
    assert_eq!(env.get("AWS_REGION").unwrap(), "eu-west-1");
    assert!(env.get("AWS_BEARER_TOKEN_BEDROCK").is_some());
    assert!(grants.redactor().unwrap().finds(b"decoy-session"));
}

#[test]
fn a_cloud_that_cannot_be_used_is_refused_with_its_fix() {
    use Provider::{Claude, Codex, Gemini};
    let machine = Machine::new();
    machine.program(
        "bin/aws",
        "printf '\\nError loading SSO Token: \\033[2Jexpired\\n' >&2; exit 255",
    );
    machine.program("bin/gcloud", "echo two words");
    for (provider, text, fix) in [
        (
            Claude,
            "CLAUDE_CODE_USE_BEDROCK=1",
            "(Error loading SSO Token:  [2Jexpired); run `aws sso login`",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_BEDROCK=1 AWS_ACCESS_KEY_ID=a",
            "export both",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=evil.test/",
            "AWS_REGION must be a region",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_BEDROCK=1 CLAUDE_CODE_SKIP_BEDROCK_AUTH=1 ANTHROPIC_AUTH_TOKEN=KEY",
            "export ANTHROPIC_BEDROCK_BASE_URL",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_MANTLE=1 ANTHROPIC_API_KEY=KEY",
            "unset CLAUDE_CODE_USE_MANTLE",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_VERTEX=1",
            "export ANTHROPIC_VERTEX_PROJECT_ID",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=https://a.test",
            "must be a bare name",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=acme",
            "not on PATH outside the workspace; run `az login`",
        ),
        (
            Claude,
            "CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=work AWS_ACCESS_KEY_ID=own AWS_SECRET_ACCESS_KEY=KEY",
            "unset AWS_PROFILE, or the key",
        ),
        (
            Claude,
            "ANTHROPIC_API_KEY=KEY ANTHROPIC_CUSTOM_HEADERS=KEY",
            "must be `Name: value`",
        ),
        (
            Gemini,
            "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_CLOUD_PROJECT=p",
            "printed no credential; run `gcloud auth application-default login`",
        ),
        (
            Codex,
            "AZURE_OPENAI_API_KEY=KEY",
            "export AZURE_OPENAI_ENDPOINT",
        ),
        (
            Codex,
            "OPENAI_API_KEY=KEY OPENAI_BASE_URL=https://a.test?api-version=1&key=2",
            "query",
        ),
    ] {
        let error = machine.broker(provider, text).unwrap_err();
        let said = error.to_string();
        assert!(
            error.is_refusal() && said.contains(fix) && !said.contains(KEY),
            "{text}: {said}"
        );
    }
}

#[test]
fn an_aws_profile_gives_its_own_key_or_else_that_of_the_aws_program() {
    let machine = Machine::new();
    machine.write(
        ".aws/config",
        "\u{feff}[default]\r\nregion=ap-south-1\r\n[profile work] # ours\nregion = eu-west-1\ns3 =\n  region = nested\n\
         [profile role]\nrole_arn = arn:aws:iam::1:role/r\n[work]\nregion = unread\n",
    );
    let key =
        |name| format!("[{name}]\naws_access_key_id = id-{name}\nAWS_SECRET_ACCESS_KEY = {KEY}\n");
    machine.write(
        ".aws/credentials",
        &["default", "work", "role"].map(key).concat(),
    );
    machine.program(
        "bin/aws",
        r#"echo "{\"AccessKeyId\": \"program-$AWS_PROFILE\", \"SecretAccessKey\": \"s\", \"SessionToken\": \"t\"}""#,
    );
    for (text, id, region) in [
        ("", "id-default", "ap-south-1"),
        ("AWS_PROFILE=work", "id-work", "eu-west-1"),
        (
            "AWS_REGION=us-west-2 AWS_ACCESS_KEY_ID=own AWS_SECRET_ACCESS_KEY=KEY",
            "own",
            "us-west-2",
        ),
        ("AWS_PROFILE=role", "program-role", "us-east-1"),
    ] {
        let (tls, root) = certificate(&format!("bedrock-runtime.{region}.amazonaws.com"));
        let origin = Origin::new(Some(tls), |_, stream| stream.write_all(OK.as_bytes()));
        let broker = machine.broker(
            Provider::Claude,
            &format!("CLAUDE_CODE_USE_BEDROCK=1 {text}"),
        );
        serving(broker.unwrap(), &origin, &root).ask("POST /model/a/invoke", "{}");
        let seen = origin.requests.all().concat();
        assert!(
            seen.contains(&format!("Credential={id}/"))
                && seen.contains(&format!("/{region}/bedrock/"))
                && !seen.contains(KEY),
            "{text}: {seen}"
        );
    }
    assert_eq!(machine.calls(), "configure export-credentials\n");
}

#[test]
fn a_token_is_kept_until_the_cloud_turns_it_down() {
    let machine = Machine::new();
    machine.program("bin/az", "read token < $HOME/token; echo $token");
    machine.write("token", "first");
    let origin = Origin::new(None, |request, stream| {
        let is_stale = request.contains("Bearer first") && request.contains("later");
        write!(
            stream,
            "HTTP/1.1 {} -\r\n\r\n",
            if is_stale { 401 } else { 200 }
        )
    });
    let text = format!("AZURE_OPENAI_ENDPOINT=http://{}", origin.address);
    let child = Child::of(machine.broker(Provider::Codex, &text).unwrap(), |egress| {
        egress
    });
    machine.write("token", "second");
    for (body, expected) in [
        ("{}", "200"),
        (r#"{"later":1}"#, "401"),
        (r#"{"later":1}"#, "200"),
    ] {
        assert_eq!(status(&child.ask("POST /responses", body)), expected);
    }
    assert_eq!(machine.calls().lines().count(), 2);
}

#[test]
fn signing_in_runs_nothing_that_a_sandbox_could_have_written() {
    let machine = Machine::new();
    let azure = "AZURE_OPENAI_ENDPOINT=https://a.test";
    machine.program("workspace/bin/az", "echo planted");
    std::fs::create_dir(machine.path("bin")).unwrap();
    std::os::unix::fs::symlink(machine.path("workspace/bin/az"), machine.path("bin/az")).unwrap();
    assert!(machine.broker(Provider::Codex, azure).is_err());
    machine.program("bin/aws", "exit 1");
    let text = "CLAUDE_CODE_USE_BEDROCK=1 AWS_CONFIG_FILE=~/workspace/config";
    let error = machine.broker(Provider::Claude, text).unwrap_err();
    assert!(
        error.to_string().contains("the sandbox can write"),
        "{error}"
    );
    assert_eq!(machine.calls(), "");

    std::fs::remove_file(machine.path("bin/az")).unwrap();
    machine.program(
        "bin/az",
        "echo $PWD $PATH $PYTHONPATH > $HOME/calls; echo token",
    );
    machine
        .broker(
            Provider::Codex,
            &format!("{azure} PYTHONPATH=~/workspace:."),
        )
        .unwrap();
    assert_eq!(
        machine.calls(),
        format!("/ {}\n", machine.path("bin").display())
    );
}
