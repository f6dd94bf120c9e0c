//! Clouds, refusals and spending, through the command.

use std::process::Command;

use serde_json::json;
use stockade_scripted_agent::Step;

use crate::host;
use crate::model::{self, AWS_SECRET, Model};
use crate::scripted::{OUT, REPORT, shell, verdict};
use crate::support::{Finish, Project};

const ASK: &str = r#"curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model": "served", "tools": [{"name": "t"}]}' $ANTHROPIC_BASE_URL/v1/messages"#;

fn pointed(mut command: Command, model: &Model) -> Command {
    command
        .env("ANTHROPIC_API_KEY", "decoy-key-90b1e6f4a7c2")
        .env("ANTHROPIC_BASE_URL", model.url());
    command
}

fn turn() -> [Step; 2] {
    [shell(ASK), verdict(true)]
}

#[test]
fn key_stays_outside_when_the_broker_signs_for_bedrock() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, model) = (Project::new(), Model::start([]));
    let script = r#"env > seen; curl -sS -o /dev/null -w '%{http_code}' -H "authorization: Bearer $AWS_BEARER_TOKEN_BEDROCK" \
        -H 'x-amz-date: 1' -H 'transfer-encoding: chunked' -d '{"max_tokens": 1}' $ANTHROPIC_BEDROCK_BASE_URL/model/arn:aws:a%2Fb:0/invoke-with-response-stream"#;
    for (secret, status) in [(AWS_SECRET, "200"), ("another-decoy-secret", "403")] {
        let credentials = format!(
            "[work]\naws_access_key_id = DECOYID\naws_secret_access_key = {secret}\naws_session_token = decoy-session\n"
        );
        project.write(project.home.join(".aws/credentials"), &credentials);
        let flags = [
            "--provider",
            "claude",
            "--env",
            "AWS_PROFILE=work",
            "--report",
            "../outside/report.json",
        ];
        let run = crate::run::shell(&project, &flags, script)
            .env("CLAUDE_CODE_USE_BEDROCK", "1")
            .env("ANTHROPIC_BEDROCK_BASE_URL", model.url())
            .exits(0);
        assert_eq!(run.stdout, status);
        assert!(
            !project
                .read("seen")
                .unwrap()
                .to_lowercase()
                .contains("decoy")
        );
        let usage = &project.json("report.json")["egress"]["brokers"][0]["usage"];
        assert_eq!(usage[0]["output_tokens"] == 1, status == "200", "{usage}");
    }
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_clouds_settings_in_the_workspace_are_refused() {
    let project = Project::new();
    let key = "[default]\naws_access_key_id = DECOYID\naws_secret_access_key = decoy\n";
    project.write(project.home.join(".aws/credentials"), key);
    crate::run::shell(&project, &["--provider", "claude"], "touch ran")
        .env("CLAUDE_CODE_USE_BEDROCK", "1")
        .env("AWS_CONFIG_FILE", project.write("aws.ini", ""))
        .exits(125)
        .says("the sandbox can write");
    crate::run::shell(&project, &["--provider", "claude", "--login"], "touch ran")
        .env("CLAUDE_CODE_USE_BEDROCK", "1")
        .exits(125)
        .says("unset CLAUDE_CODE_USE_BEDROCK");
    assert_eq!(project.read("ran"), None);
}

#[test]
fn a_providers_refusal_is_shown_in_its_words_and_stops_the_attempts() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, model) = (Project::new(), Model::start([model::Step::Refuse(400)]));
    let run = pointed(project.claude(turn(), "false"), &model)
        .env("WORD", "script")
        .args(["--attempts", "3", "--secret", "WORD"])
        .exits(3);
    assert_eq!(run.reasons()[0], "provider-fault");
    run.says("status 400: the [REDACTED] refuses this request");
    assert!(
        !run.stderr.contains('\x1b') && !run.stdout.contains("\\u001b"),
        "{run:?}"
    );
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn max_tokens_bounds_every_turn_of_a_run_and_the_receipt_has_the_counts() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, model) = (Project::new(), Model::start([]));
    let run = pointed(project.claude(turn(), "false"), &model)
        .args(["--attempts", "9", "--max-tokens", "3", "--model", "asked"])
        .args(OUT)
        .args(REPORT)
        .exits(3);
    assert_eq!(
        run.says("raise --max-tokens").reasons()[0],
        "provider-fault"
    );
    let verified = project.verify_out().arg("--json").exits(3).json();
    let verified = &verified["receipts"][0];
    assert_eq!(
        verified["usage"],
        json!([{"model": "served", "requests": 2, "input_tokens": 2, "cached_tokens": 0, "output_tokens": 2, "assumed_tokens": 0}]),
        "{verified}"
    );
    assert_eq!(verified["agents"][0]["model"], "served");

    let again = |flags: &[&str]| {
        let mut command = pointed(project.stockade("agent"), &model);
        command.env(
            "PATH",
            format!("{}/bin:/usr/bin:/bin", project.home.display()),
        );
        command.args(["--continue", "--attempts", "1"]).args(flags);
        command
    };
    again(&[]).exits(3).says("4 tokens of the 3");
    assert_eq!(model.requests().len(), 2);
    again(&["--max-tokens", "5"])
        .exits(1)
        .says("tokens of served: 1 in, 1 out");
}

#[test]
fn max_tokens_is_shared_by_the_runs_of_a_race() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, model) = (Project::new(), Model::start([]));
    pointed(project.claude(turn(), "true"), &model)
        .args(["--best-of", "3", "--max-tokens", "1"])
        .exits(0);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn key_stays_outside_beside_a_pattern_and_in_a_gateways_header() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, echo) = (Project::new(), crate::origin::Origin::serve(str::to_owned));
    crate::run::shell(
        &project,
        &["--provider", "claude", "--env", "AWS_*"],
        "env > seen",
    )
    .env("CLAUDE_CODE_USE_BEDROCK", "1")
    .envs(
        [
            "AWS_BEARER_TOKEN_BEDROCK",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SESSION_TOKEN",
        ]
        .map(|name| (name, format!("decoy-{name}"))),
    )
    .env("AWS_OTHER", "plain")
    .exits(0);
    let seen = project.read("seen").unwrap();
    assert!(
        seen.contains("AWS_OTHER=plain") && !seen.contains("decoy"),
        "{seen}"
    );

    crate::run::shell(
        &project,
        &["--provider", "claude"],
        &format!("{ASK} > seen"),
    )
    .env("ANTHROPIC_API_KEY", "decoy-key-90b1e6f4a7c2")
    .env("ANTHROPIC_BASE_URL", echo.url())
    .env(
        "ANTHROPIC_CUSTOM_HEADERS",
        "X-Gate-Key: decoy-gate-5c1d8e20b7a4",
    )
    .exits(0);
    let seen = project.read("seen").unwrap();
    assert!(
        seen.contains("x-gate-key") && !seen.contains("decoy"),
        "{seen}"
    );
}
