//! Real agents on each cloud, and the faults of providers that only real agents show.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::model::{AWS_SECRET, Model, Step};
use crate::support::{Finish, Project};
use crate::{KEY, agent, claim_success, offline_project};

const WORK: &str = "echo right > answer.txt; env";

fn work(name: &str) -> Step {
    match name {
        "claude" => Step::call("Bash", json!({"command": WORK})),
        "codex" => Step::call(
            "exec",
            format!("text(await tools.exec_command({{cmd: '{WORK}'}}))").into(),
        ),
        "gemini" => Step::call("run_shell_command", json!({"command": WORK})),
        _ => Step::call("bash", json!({"command": WORK, "description": "Work"})),
    }
}

/// With none of the vendors' own keys, and stand-ins for the clouds' programs. In `variables`, `URL` is the model's.
fn on_cloud(name: &str, project: &Project, model: &Model, variables: &str) -> Command {
    let key = json!({"AccessKeyId": "DECOYID", "SecretAccessKey": AWS_SECRET, "SessionToken": KEY});
    for (program, prints) in [("aws", &*key.to_string()), ("gcloud", KEY), ("az", KEY)] {
        let path = project.write(
            project.home.join("bin").join(program),
            &format!("#!/bin/sh\necho '{prints}'\n"),
        );
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut command = agent(name, project, model);
    let path = std::env::var("PATH").unwrap();
    command.env("PATH", format!("{}/bin:{path}", project.home.display()));
    for name in [
        "ANTHROPIC_API_KEY",
        "OPENAI_API_KEY",
        "GEMINI_API_KEY",
        "ANTHROPIC_BASE_URL",
        "OPENAI_BASE_URL",
        "GOOGLE_GEMINI_BASE_URL",
    ] {
        command.env_remove(name);
    }
    for (name, value) in variables
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap())
    {
        command.env(name, value.replace("URL", &model.url()).replace("KEY", KEY));
    }
    command.args([
        "--permissions",
        "allow-all",
        "--report",
        "../outside/report.json",
    ]);
    command
}

fn egress(project: &Project) -> Value {
    let report = project.read("../outside/report.json").unwrap();
    serde_json::from_str::<Value>(&report).unwrap()["egress"].take()
}

/// `path` is part of one that the cloud was asked for.
fn passes(name: &str, variables: &str, model_name: &str, path: &str) {
    let (project, model) = (
        offline_project(),
        Model::start([work(name), claim_success()]),
    );
    let run = on_cloud(name, &project, &model, variables)
        .args(["--max-tokens", "1000"])
        .args(
            ["--model", model_name]
                .iter()
                .filter(|_| !model_name.is_empty()),
        )
        .exits(0);
    run.says("1 change staged");
    let conversation = model.conversation();
    assert!(
        conversation
            .key
            .unwrap()
            .contains(if variables.contains("AWS_PROFILE") {
                "DECOYID"
            } else {
                KEY
            })
    );
    assert!(conversation.results[0].contains("PATH="));
    assert!(!conversation.text.contains(KEY) && !conversation.text.contains(AWS_SECRET));
    assert!(
        model_name.ends_with(&conversation.model) || model_name.is_empty(),
        "{}",
        conversation.model
    );
    assert!(
        model.paths().iter().any(|seen| seen.contains(path)),
        "{:?}",
        model.paths()
    );
    let broker = &egress(&project)["brokers"][0];
    let usage = broker["usage"].as_array().unwrap();
    let own = usage
        .iter()
        .find(|usage| usage["model"] == conversation.model)
        .unwrap();
    assert!(
        own["output_tokens"].as_u64() >= Some(3) && broker["refused"] == 0,
        "{broker}"
    );
}

#[test]
fn claude_on_bedrock_with_a_profile() {
    let variables = "CLAUDE_CODE_USE_BEDROCK=1 AWS_PROFILE=sso ANTHROPIC_BEDROCK_BASE_URL=URL";
    passes("claude", variables, "", "/invoke-with-response-stream");
}

#[test]
fn claude_on_vertex() {
    let variables = "CLAUDE_CODE_USE_VERTEX=1 ANTHROPIC_VERTEX_PROJECT_ID=p CLOUD_ML_REGION=eu ANTHROPIC_VERTEX_BASE_URL=URL/v1";
    passes(
        "claude",
        variables,
        "",
        "/v1/projects/p/locations/eu/publishers/anthropic/models/",
    );
}

#[test]
fn claude_on_foundry() {
    let variables = "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_RESOURCE=r ANTHROPIC_FOUNDRY_BASE_URL=URL/anthropic";
    passes("claude", variables, "", "/anthropic/v1/messages");
}

#[test]
fn codex_on_azure() {
    passes(
        "codex",
        "AZURE_OPENAI_ENDPOINT=URL AZURE_OPENAI_API_KEY=KEY",
        "",
        "/openai/v1/responses",
    );
}

#[test]
fn gemini_on_vertex() {
    let variables = "GOOGLE_GENAI_USE_VERTEXAI=true GOOGLE_CLOUD_PROJECT=p GOOGLE_CLOUD_LOCATION=us-west1 GOOGLE_VERTEX_BASE_URL=URL";
    passes(
        "gemini",
        variables,
        "gemini-2.5-pro",
        "/projects/p/locations/us-west1/publishers/google/models/",
    );
}

#[test]
fn gemini_with_only_googles_key() {
    passes(
        "gemini",
        "GOOGLE_API_KEY=KEY GOOGLE_GEMINI_BASE_URL=URL",
        "gemini-next",
        "/v1beta/models/gemini-next",
    );
}

#[test]
fn opencode_on_bedrock_with_a_profile() {
    let variables =
        "ANTHROPIC_API_KEY=unused-key AWS_PROFILE=sso AWS_ENDPOINT_URL_BEDROCK_RUNTIME=URL";
    passes(
        "opencode",
        variables,
        "amazon-bedrock/us.acme.next-v1",
        "/converse-stream",
    );
}

#[test]
fn opencode_on_azure() {
    passes(
        "opencode",
        "AZURE_API_KEY=KEY AZURE_OPENAI_ENDPOINT=URL",
        "azure/our-deployment",
        "/openai/v1/responses",
    );
}

#[test]
fn opencode_uses_a_model_outside_its_catalogue_at_a_gateway() {
    passes(
        "opencode",
        "ANTHROPIC_API_KEY=KEY ANTHROPIC_BASE_URL=URL/gate/v1",
        "acme/unheard-of",
        "/gate/v1/messages",
    );
}

#[test]
fn codex_passes_when_its_title_is_refused() {
    let (project, model) = (
        offline_project(),
        Model::start([work("codex"), claim_success()]),
    );
    model.refuse_containing("generate a very short title");
    on_cloud(
        "codex",
        &project,
        &model,
        "OPENAI_API_KEY=KEY OPENAI_BASE_URL=URL/v1",
    )
    .exits(0);
    // Whether it comes last is a race, so this checks that the broker would take it for an errand.
    let requests = model.requests();
    let title = requests
        .iter()
        .find(|request| request.text.contains("very short title"))
        .unwrap();
    assert!(title.tools.is_empty() || title.text.contains(r#""type":"json_schema""#));
}

#[test]
fn codex_gets_no_live_search_even_when_unrestricted() {
    for name in ["gpt-5.5", "our-deployment"] {
        let (project, model) = (offline_project(), Model::start([claim_success()]));
        project.write("answer.txt", "right\n");
        on_cloud(
            "codex",
            &project,
            &model,
            "OPENAI_API_KEY=KEY OPENAI_BASE_URL=URL/v1",
        )
        .args(["--unrestricted-agent", "--model", name])
        .exits(0);
        assert!(
            !model
                .conversation()
                .text
                .contains(r#""external_web_access":true"#)
        );
    }
}

#[test]
fn gemini_shows_the_providers_words() {
    let (project, model) = (offline_project(), Model::start([Step::Refuse(404)]));
    let run = agent("gemini", &project, &model).exits(3);
    assert_eq!(
        run.says("status 404: the script refuses").reasons()[0],
        "provider-fault"
    );
}

/// The hosts that the proxy was asked for.
fn tried(project: &Project) -> Vec<String> {
    let egress = egress(project);
    let decisions = egress["decisions"].as_array().unwrap().iter();
    decisions
        .map(|it| it["target"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn claude_fetches_an_allowed_site_without_asking_its_vendor() {
    let fetch = Step::call(
        "WebFetch",
        json!({"url": "https://docs.example.test/", "prompt": "Read it"}),
    );
    let (project, model) = (
        offline_project(),
        Model::start([fetch, work("claude"), claim_success()]),
    );
    on_cloud(
        "claude",
        &project,
        &model,
        "ANTHROPIC_API_KEY=KEY ANTHROPIC_BASE_URL=URL",
    )
    .args(["--allow-host", "docs.example.test"])
    .exits(0);
    assert_eq!(tried(&project), ["docs.example.test:443"]);
}

#[test]
fn gemini_with_a_login_goes_to_its_inference_host_without_validating_the_token() {
    let (project, model) = (offline_project(), Model::start([]));
    let login = json!({"access_token": KEY, "expiry_date": 4_000_000_000_000_u64});
    project.write(
        project.home.join(".gemini/oauth_creds.json"),
        &login.to_string(),
    );
    on_cloud("gemini", &project, &model, "GOOGLE_CLOUD_PROJECT=p")
        .arg("--login")
        .exits(3);
    let tried = tried(&project).join(" ");
    assert!(
        tried.contains("cloudcode-pa.googleapis.com") && !tried.contains("oauth2"),
        "{tried}"
    );
}
