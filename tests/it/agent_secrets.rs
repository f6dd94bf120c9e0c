//! Keys, secrets and logins in `stockade agent`.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;
use stockade_scripted_agent::Step;

use crate::host;
use crate::model::{self, Model};
use crate::origin::Origin;
use crate::scripted::{OUT, REPORT, shell, verdict};
use crate::support::{Finish, Project};

const KEY: &str = "decoy-key-5be1077c9ad3";
const SECRET: &str = "plainvalue-41c8e0f7";
const ASK: &str = r#"curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model": "m", "tools": [{"name": "t"}]}' $ANTHROPIC_BASE_URL/v1/messages"#;

fn brokered(project: &Project, model: &Model, steps: impl IntoIterator<Item = Step>) -> Command {
    let mut command = project.claude(steps, "true");
    command
        .env("ANTHROPIC_API_KEY", KEY)
        .env("ANTHROPIC_BASE_URL", model.url());
    command
}

fn with_secret(mut command: Command, value: &str) -> Command {
    command.env("PLAIN", value);
    command
}

#[test]
fn key_stays_outside_and_the_agent_needs_no_network_flag() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, model, other) = (
        Project::new(),
        Model::start([]),
        Origin::serve(|_| String::new()),
    );
    let script = format!(
        "{ASK}; curl -s --noproxy '' {}; env > seen; cat /proc/*/environ /proc/*/cmdline >> seen; true",
        other.url()
    );
    let run = brokered(&project, &model, [shell(&script), verdict(true)])
        .args(REPORT)
        .exits(0);
    run.says(&format!("allow it with --allow-host {}", other.address()));
    assert_eq!(model.conversation().key.as_deref(), Some(KEY));
    assert!(other.heads().is_empty());
    assert_eq!(
        project.json("report.json")["egress"]["brokers"][0]["forwarded"],
        1
    );
    assert!(project.holding("ANTHROPIC_API_KEY=").contains("work/seen"));
    assert_eq!(project.holding(KEY), "");
}

#[test]
fn inconclusive_when_the_provider_ends_the_turn_whatever_the_agent_says() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let project = Project::new();
    for status in [401, 429, 503] {
        let model = Model::start([model::Step::Refuse(status)]);
        let run = brokered(&project, &model, [shell(ASK), verdict(true)])
            .args(["--attempts", "3"])
            .exits(3);
        assert_eq!(
            run.says(&format!("status {status}")).reasons()[0],
            "provider-fault"
        );
        assert_eq!(model.requests().len(), 1);
    }
}

#[test]
fn redaction_covers_all_that_is_shown_or_kept() {
    let project = Project::new();
    let (start, end) = SECRET.split_at(9);
    let call = r#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"scripted-1","update":{"sessionUpdate":"tool_call","toolCallId":"a","status":"completed","title":"%190s%s","rawInput":{"%s":1}}}}\n"#;
    project.write("agent.sh", &format!("echo \"stderr $PLAIN\" >&2; echo $PLAIN > ~/history; echo fine > ~/other; exec 3>&1; export CALL='{call}'; exec \"$@\""));
    let steps = [
        Step::say(format!("It is {start}")),
        Step::say(format!("{end}.\n")),
        shell(r#"printf "$CALL" x $PLAIN $PLAIN >&3; echo $PLAIN | base64 >&2; exit 1"#),
        Step::Exit(1),
    ];
    let adapter = format!("sh agent.sh {}", crate::scripted::adapter(steps));
    let mut command = project.stockade("agent");
    command.args([
        "--json",
        "--permissions=deny",
        "--secret",
        "PLAIN",
        "--check",
        "true",
        "--adapter",
        &adapter,
        "--prompt",
        &format!("Use {SECRET}"),
    ]);
    let run = with_secret(command, SECRET).args(OUT).args(REPORT).exits(3);
    run.says("| It is [REDACTED].")
        .says("| stderr [REDACTED]")
        .says("x[REDACTED]");
    let trace = project.trace();
    assert!(
        trace.contains("It is [REDACTED]") && trace.contains(r#""[REDACTED]":1"#),
        "{trace}"
    );
    for text in [&run.stdout, &run.stderr, &trace] {
        assert!(
            !text.contains(start) && !text.contains("cGxhaW52YWx1"),
            "{text}"
        );
    }
    assert_eq!(project.holding(SECRET), "");
    assert!(project.holding("fine").contains("home/other"));
}

#[test]
fn redaction_covers_the_verdict_and_what_a_check_prints() {
    let project = Project::new();
    project.write(
        "leak.sh",
        &format!("cat {}/../home/known; exit 1", project.workspace.display()),
    );
    let known = project.write(project.home.join("known"), SECRET);
    let report = json!({"done": true, "report": "I used SECRET"});
    let script = crate::scripted::adapter([Step::mcp("submit_verdict", report)]);
    project.write(
        "agent.sh",
        "exec \"$1\" \"$2\" \"$(echo \"$3\" | sed s/SECRET/$PLAIN/)\"",
    );
    let mut command = project.agent_with(&format!("sh agent.sh {script}"), "sh leak.sh");
    command
        .args(["--secret", "PLAIN", "--attempts", "2", "--read"])
        .arg(known);
    let run = with_secret(command, SECRET).args(OUT).exits(1);
    assert!(
        !run.says("| I used [REDACTED]")
            .says("| [REDACTED]")
            .stderr
            .contains(SECRET)
    );
    assert!(project.trace().contains("    [REDACTED]"));
    assert_eq!(
        project.read("../outside/check-1.log").unwrap(),
        "$ sh leak.sh\n[REDACTED]"
    );
    assert_eq!(project.holding(SECRET), "");
}

#[test]
fn no_secret_at_rest_a_value_on_the_command_line_is_kept_by_name() {
    let project = Project::new();
    let steps = [
        shell("test -n \"$NPM_TOKEN\" && echo $COLOUR >> seen"),
        verdict(true),
    ];
    project
        .agent(steps, "false")
        .args([
            "--env",
            &format!("NPM_TOKEN={SECRET}"),
            "--env",
            "COLOUR=blue",
        ])
        .exits(1);
    assert_eq!(project.holding(SECRET), "");
    project
        .stockade("agent")
        .arg("--continue")
        .env("NPM_TOKEN", SECRET)
        .exits(1);
    assert!(
        project
            .stockade("diff")
            .exits(0)
            .stdout
            .ends_with("+blue\n+blue\n")
    );

    let mut command = project.agent([verdict(true)], &format!("test {SECRET} = other"));
    command.args(["--secret", "PLAIN"]);
    assert!(
        !with_secret(command, SECRET)
            .exits(1)
            .stdout
            .contains(SECRET)
    );
    assert_eq!(project.holding(SECRET), "");
    with_secret(project.stockade("check"), SECRET)
        .exits(125)
        .says("--check held a secret");
}

#[test]
fn secret_in_change_is_withheld_and_fails_even_after_the_value_changes() {
    let project = Project::new();
    for leak in [
        "echo $PLAIN | base64 > notes",
        "touch $PLAIN",
        "ln -s $PLAIN link",
    ] {
        let mut command = project.agent(
            [shell(&format!("touch fine; {leak}")), verdict(true)],
            "true",
        );
        command.args(["--secret", "PLAIN"]);
        let run = with_secret(command, SECRET).exits(1);
        assert_eq!(run.reasons(), ["secret-in-change"]);
        assert!(!format!("{run:?}{:?}", project.stockade("diff").exits(0)).contains(SECRET));

        with_secret(project.stockade("check"), SECRET).exits(1);
        with_secret(project.stockade("check"), "rotated-value")
            .exits(125)
            .says("value has changed");
        project.stockade("apply").arg("--unpassed").exits(0);
        assert_eq!(project.sh("ls -A; rm fine"), "fine\n");
    }
}

#[test]
fn login_recheck_comes_before_any_text_is_kept() {
    let project = Project::new();
    let expires = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_millis() as u64
        + 3_600_000;
    let login = json!({"claudeAiOauth": {"accessToken": "dummy-access", "refreshToken": "dummy-refresh", "expiresAt": expires}});
    project.write(
        project.home.join(".claude/.credentials.json"),
        &login.to_string(),
    );
    let with_login = |script: &str| {
        let steps = [
            Step::say("I renewed-value it.\n"),
            shell(&format!("cd ~/.claude; {script}")),
            verdict(true),
        ];
        let mut command = project.claude(steps, "true");
        command.arg("--login").args(OUT).args(REPORT);
        command
    };

    with_login("cat .credentials.json")
        .exits(0)
        .says("can be read inside")
        .says("| I renewed-value it.");
    assert!(project.trace().contains("accessToken"));
    assert_eq!(project.holding("dummy-"), "");
    project.stockade("discard").exits(0);

    let renew = format!(
        r#"echo '{{"token": "renewed-value"}}' | tee .credentials.json {}/copy"#,
        project.workspace.display()
    );
    for (change, first) in [
        (renew.clone(), "secret-in-change"),
        (format!("{renew}; rm .credentials.json"), "login-changed"),
    ] {
        let run = with_login(&change).exits(if first == "login-changed" { 3 } else { 1 });
        assert!(
            run.reasons()[0] == first && run.reasons().contains(&"login-changed".to_owned()),
            "{run:?}"
        );
        assert!(!format!("{run:?}").contains("renewed-value"), "{run:?}");
        project.stockade("check").exits(125).says("start a new run");
        // The agent's own tree has it, and nothing of ours does.
        assert!(
            project
                .holding("renewed-value")
                .lines()
                .all(|path| path.ends_with("work/copy")),
            "{}",
            project.holding("renewed-value")
        );
    }
    let run = with_login(r#"echo '{"token": "other-value"}' > .credentials.json"#).exits(3);
    assert_eq!(run.reasons()[0], "login-changed");
}

#[test]
fn secret_in_change_is_the_key_and_not_a_word_of_the_upstreams_url() {
    let (project, model) = (Project::new(), Model::start([]));
    for (text, code) in [("tenant-word", 0), (KEY, 1)] {
        let mut agent = brokered(
            &project,
            &model,
            [Step::write("notes", text), verdict(true)],
        );
        agent
            .env("ANTHROPIC_BASE_URL", model.url() + "/tenant-word")
            .exits(code);
    }
}
