//! What checks get that an agent does not, and what is said of them before a turn.

use serde_json::json;
use stockade_scripted_agent::Step;

use crate::host;
use crate::origin::Origin;
use crate::scripted::{OUT, adapter, shell, verdict};
use crate::support::{Finish, Project};

const SECRET: &str = "decoy-check-password";
const URL: &str = "DATABASE_URL=postgres://test:test@localhost/test";

fn port(service: &Origin) -> String {
    service.address().rsplit(':').next().unwrap().to_owned()
}

#[test]
fn check_grants_reach_the_checks_alone_and_the_receipt_lists_them() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, service) = (Project::new(), Origin::serve(|_| "pong".into()));
    project.write(".gitignore", "deps\n");
    let look = format!("env; curl -sS {}", service.url());
    let steps = [
        shell(&format!("({look}; cat deps/seen) > seen 2>&1; true")),
        Step::Received("session/prompt".into()),
        verdict(true),
    ];
    let check = format!(
        "sh -ec '{look}; test -n \"$DATABASE_URL\"; printenv DB_PASS | rev; test -e ready'"
    );
    let run = project
        .agent(steps, &check)
        .env("DB_PASS", SECRET)
        .args([
            "--setup",
            &format!("sh -c 'mkdir deps; ({look}) > deps/seen; true'"),
        ])
        .args([
            "--env",
            "DB_*",
            "--check-secret",
            "DB_PASS",
            "--check-env",
            URL,
        ])
        .env("GOPRIVATE", "decoy.invalid")
        .args(["--check-secret", "GOPRIVATE"])
        .args(["--check-forward", &port(&service), "--attempts", "2"])
        .args(OUT)
        .exits(1);
    run.says("DB_PASS=[REDACTED]").says(URL).says("pong");
    assert_eq!(service.heads().len(), 2);
    assert_eq!(project.holding(SECRET), "");
    let told = project.trace() + &project.stockade("diff").exits(0).stdout;
    let disguised = String::from_iter(SECRET.chars().rev());
    assert!(told.contains("check-failed") && told.contains("+PATH="));
    for granted in ["DB_PASS=", "GOPRIVATE=", "postgres://", &disguised] {
        assert!(!told.contains(granted), "{granted}: {told}");
    }

    project.stockade("check").exits(125).says("DB_PASS");
    project
        .stockade("check")
        .env("DB_PASS", SECRET)
        .env("GOPRIVATE", "decoy.invalid")
        .exits(1)
        .says(URL);
    let verified = project.verify_out().arg("--json").exits(1);
    assert_eq!(
        verified.json()["receipts"][0]["check_grants"],
        json!({"forward": [port(&service).parse::<u16>().unwrap()], "env": ["DATABASE_URL"], "secret": ["DB_PASS", "GOPRIVATE"]})
    );
    let shown = project.verify_out().exits(1).stdout;
    assert!(shown.contains("secret DB_PASS"), "{shown}");
}

#[test]
fn check_grants_a_plain_value_is_masked_in_what_the_agent_is_told() {
    let project = Project::new();
    let steps = [Step::Received("session/prompt".into()), verdict(true)];
    project
        .agent(steps, "sh -c 'echo in $REGION; false'")
        .args(["--check-env", "REGION=atlantis", "--attempts", "2"])
        .args(OUT)
        .exits(1)
        .says("in atlantis");
    let trace = project.trace();
    assert!(
        trace.contains("in [REDACTED]") && !trace.contains("atlantis"),
        "{trace}"
    );
}

#[test]
fn check_grants_a_secret_cannot_be_left_in_a_write_grant_or_be_the_models_key() {
    let project = Project::new();
    project
        .agent([verdict(true)], "sh -c 'echo $DB_PASS > ../outside/left'")
        .env("DB_PASS", SECRET)
        .args(["--check-secret", "DB_PASS", "--write", "../outside"])
        .exits(1);
    assert_eq!(project.holding(SECRET), "");
    project
        .agent([verdict(true)], "true")
        .env("ANTHROPIC_API_KEY", SECRET)
        .args([
            "--provider",
            "claude",
            "--check-secret",
            "ANTHROPIC_API_KEY",
        ])
        .exits(125)
        .says("stays outside");
}

#[test]
fn check_grants_come_from_a_plan_too() {
    let project = Project::new();
    let judged = Step::mcp(
        "submit_verdict",
        json!({"done": true, "report": "seen", "items": [{"id": "a", "passed": true}]}),
    );
    let plan = format!(
        "brief = 'b'\nagent = 'work'\nchecks = ['printenv CACHE_KEY', 'printenv DB_PASS']\n\
         check-env = ['CACHE_KEY=abc']\ncheck-secret = ['DB_PASS']\n\
         adapters = {{work = {}, look = {}, last = {}}}\nassertions = [{{id = 'a', text = 't'}}]\n\
         tasks = [{{id = 'w', kind = 'work', prompt = 'p', targets = ['a']}}, \
         {{id = 'v', kind = 'validate', agent = 'look', prompt = 'p', targets = ['a'], depends = ['w']}}, {{id = 'g', kind = 'gate', targets = ['a']}}]\n\
         reviewer = {{agent = 'last', prompt = 'p'}}\n",
        json!(adapter([shell("env > seen"), judged.clone()])),
        json!(adapter([judged])),
        json!(adapter([verdict(true)])),
    );
    project.write("../outside/plan.toml", &plan);
    let start = ["start", "../outside/plan.toml", "--permissions=allow-all"];
    for words in [&start[..], &["advance"], &["close"]] {
        project
            .stockade("mission")
            .env("DB_PASS", SECRET)
            .args(words)
            .exits(0);
    }
    let seen = project.stockade("diff").exits(0).stdout;
    assert!(seen.contains("+PATH=") && !seen.contains("CACHE_KEY") && !seen.contains("DB_PASS"));
}

#[test]
fn what_the_agent_has_and_the_checks_lack_is_named_before_the_turn() {
    let project = Project::new();
    let agent = |check| {
        let mut agent = project.agent([Step::say("working"), verdict(true)], check);
        agent
            .env("PLAIN", SECRET)
            .args(["--forward", "6379", "--env", URL]);
        agent.args([
            "--env",
            "CACHE_KEY=abc",
            "--env",
            "LEVEL=3",
            "--secret",
            "PLAIN",
        ]);
        agent
    };
    let said = agent("true").exits(0).stderr;
    let before = said.split_once("working").unwrap().0;
    for flag in [
        "--check-forward 6379",
        "--check-env DATABASE_URL",
        "--check-env CACHE_KEY",
        "--check-secret PLAIN",
    ] {
        assert!(before.contains(flag), "{flag}: {said}");
    }
    assert!(!said.contains("LEVEL"));
    let run = agent("printenv CACHE_KEY DATABASE_URL")
        .args(["--check-env", "CACHE_KEY", "--check-env", "DATABASE_URL"])
        .exits(0);
    assert!(!run.stderr.contains("--check-env"));
}

#[test]
fn a_write_grant_is_unverified_in_the_receipt() {
    let project = Project::new();
    let cache = project.write(project.home.join("cache/entry"), "");
    let cache = cache.parent().unwrap();
    project
        .agent([verdict(true)], "true")
        .arg("--write")
        .arg(cache)
        .args(OUT)
        .exits(0);
    let verified = project.verify_out().arg("--json").exits(0);
    assert_eq!(verified.json()["receipts"][0]["unverified"], json!([cache]));
}

#[test]
fn a_check_that_cannot_work_is_refused_before_the_turn() {
    let project = Project::new();
    project.write(".gitignore", ".venv\nlocal.sh\n");
    project.write("local.sh", "#!/bin/sh\n");
    project.write("old", "\x7fELF\x01");
    project.write(project.home.join("own/bin/python"), "#!/bin/sh\n");
    let venv = project.workspace.join(".venv/bin");
    project.write(
        venv.join("pytest"),
        &format!("#!{}/python\n", venv.display()),
    );
    project.sh("ln -s ~/own/bin/python .venv/bin; chmod +x .venv/bin/* old local.sh");
    let agent = |check| project.agent([Step::say("working"), verdict(true)], check);
    for (check, fix) in [
        (".venv/bin/pytest", "own/bin"),
        ("true && sh -c 'A=b .venv/bin/python -V'", "--read"),
        (".venv/bin/ruff", "install it"),
        ("./local.sh", "--include"),
        ("./old", "32-bit"),
    ] {
        assert!(!agent(check).exits(125).says(fix).stderr.contains("working"));
    }
    agent(".venv/bin/pytest")
        .args(["--read", "../home/own/bin"])
        .exits(0);
    agent("./local.sh").args(["--include", "local.sh"]).exits(0);
}

#[test]
fn a_failure_that_the_sandbox_caused_names_its_fix() {
    let project = Project::new();
    for (script, fix) in [
        (
            "echo FATAL: No usable sandbox! >&2; seq 9999; exit 1",
            "--no-sandbox",
        ),
        ("kill -SYS $$", "32-bit"),
        ("exit 159", "32-bit"),
        (
            "echo connect ECONNREFUSED 127.0.0.1:6379; exit 1",
            "--check-forward",
        ),
        ("echo getaddrinfo EAI_AGAIN; exit 1", "--setup"),
    ] {
        let mut agent = project.agent([verdict(true)], &format!("sh -c '{script}'"));
        let said = String::from_utf8(agent.output().unwrap().stderr).unwrap();
        assert!(said.contains(fix), "{fix}: {said}");
    }
}

#[test]
fn explain_says_what_a_stage_has() {
    let project = Project::new();
    project.write(".gitignore", ".env\ndist/\n*.log\n");
    for file in [".env", "dist/old", "src/main", "AGENTS.md"] {
        project.write(file, "");
    }
    project.commit();
    for (words, access, change) in [
        (&["./.env"][..], "absent", "--include"),
        (&["./.env", "--include", ".env"], "throwaway", ""),
        (&["src/new.log"], "absent", ""),
        (&["dist/old"], "throwaway", ""),
        (&["dist/old", "--fresh", "dist"], "absent", "--fresh"),
        (&["./AGENTS.md"], "throwaway", "--unprotect"),
        (&[".git/config"], "throwaway", ""),
        (&["src/main", "--hide", "src"], "absent", "--hide"),
        (&["src/main", "--capsule", "other"], "absent", "--capsule"),
        (&["src/main"], "write", ""),
    ] {
        let found = project
            .stockade("explain")
            .args(words)
            .args(["--staged", "--json"])
            .exits(0)
            .json();
        assert_eq!(found["access"], access, "{words:?}");
        assert!(found["change"].to_string().contains(change), "{found}");
    }
}
