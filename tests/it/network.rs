//! Allowed hosts, brokers, logins and redaction, through `stockade run`.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::host;
use crate::origin::Origin;
use crate::run::shell;
use crate::support::{Finish, Project};

const KEY: &str = "decoy-key-7f3a91c2d4e5b608";
const ASK: &str = r#"ask() { curl -sS -o /dev/null -w '%{http_code} ' -H "x-api-key: ${3:-$ANTHROPIC_API_KEY}" -H 'content-type: application/json' -d "{\"model\":\"$2\"}" "$ANTHROPIC_BASE_URL/v1/$1"; }"#;

fn plain() -> Origin {
    Origin::serve(|_| "{}".into())
}

fn brokered(project: &Project, upstream: &Origin, flags: &[&str], script: &str) -> Command {
    let mut command = shell(
        project,
        &[&["--provider", "claude"], flags].concat(),
        &format!("{ASK}\n{script}"),
    );
    command
        .env("ANTHROPIC_API_KEY", KEY)
        .env("ANTHROPIC_BASE_URL", upstream.url());
    command
}

fn report(project: &Project) -> Value {
    serde_json::from_str(&project.read("report.json").unwrap()).unwrap()
}

#[test]
fn egress_every_decision_is_reported_and_odd_requests_get_nowhere() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, allowed, other) = (Project::new(), plain(), plain());
    project.write("p.toml", &format!("allow-host = ['{}']", allowed.address()));
    let (good, bad, port) = (allowed.url(), other.url(), allowed.port);
    let script = format!(
        r#"get() {{ curl -s -o /dev/null -w '%{{http_code}} ' "$@"; }}
        get {good}; get {bad}; get {bad}; get --request-target http://0x7f000001:{port}/ {good}; get --noproxy '*' {bad}; true"#
    );
    let run = shell(
        &project,
        &["--policy", "p.toml", "--report", "report.json"],
        &script,
    )
    .exits(0);
    assert_eq!(run.stdout, "200 403 403 400 000 ");
    assert_eq!(
        run.stderr
            .matches(&format!("it with --allow-host {}", other.address()))
            .count(),
        1,
        "{run:?}"
    );
    assert_eq!((allowed.heads().len(), other.heads().len()), (1, 0));
    let decisions = &report(&project)["egress"]["decisions"];
    assert_eq!(
        [
            &decisions[0]["outcome"],
            &decisions[1]["outcome"],
            &decisions[1]["count"]
        ],
        [&json!("allowed"), &json!("not-listed"), &json!(2)]
    );
}

#[test]
fn a_forwarded_port_works_beside_an_allowed_loopback_port() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (allowed, forwarded) = (plain(), plain());
    let script = format!(
        "curl -fsS {0} && curl -fsS --noproxy '*' {0}",
        forwarded.url()
    );
    shell(
        &Project::new(),
        &[
            "--allow-host",
            &allowed.address(),
            "--forward",
            &forwarded.port.to_string(),
        ],
        &script,
    )
    .exits(0);
    assert_eq!(forwarded.heads().len(), 2);
}

#[test]
fn egress_that_cannot_be_enforced_runs_nothing() {
    let (project, origin) = (Project::new(), plain());
    for flags in [["--network", "host"], ["--backend", "none"]] {
        shell(
            &project,
            &[&["--allow-host", &origin.address()], &flags[..]].concat(),
            "touch ran",
        )
        .exits(125)
        .says("--allow-host");
    }
    assert_eq!(project.read("ran"), None);
}

#[test]
fn key_stays_outside_and_goes_to_its_upstream_only() {
    let Some(_) = host::program("curl") else {
        return;
    };
    for flags in [
        &[][..],
        &["--network", "host"],
        &["--backend", "landlock"],
        &["--network", "host", "--backend", "landlock"],
    ] {
        let (project, upstream) = (Project::new(), plain());
        // A file is not redacted, so it shows what the command really had.
        let script = r#"ask messages any; ask messages any wrong; ask files any
            { env; cat /proc/[0-9]*/environ; find "$HOME" "$TMPDIR" -type f -exec cat {} +; } > seen 2>/dev/null; true"#;
        let run = brokered(
            &project,
            &upstream,
            &[flags, &["--env", "COPY"]].concat(),
            script,
        )
        .env("COPY", KEY)
        .exits(0);
        assert_eq!(run.stdout, "200 401 403 ", "{flags:?}");
        let seen = String::from_utf8_lossy(&std::fs::read(project.workspace.join("seen")).unwrap())
            .into_owned();
        assert!(
            seen.contains("ANTHROPIC_API_KEY=stockade-placeholder") && !seen.contains(KEY),
            "{flags:?}"
        );
        let heads = upstream.heads();
        assert!(
            heads.len() == 1 && heads[0].contains(&format!("x-api-key: {KEY}")),
            "{heads:?}"
        );
    }
}

#[test]
fn caps_stop_other_models_and_further_requests() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, upstream) = (Project::new(), plain());
    project.write("p.toml", "max-requests = 1\nallow-model = ['small-*']");
    let run = brokered(
        &project,
        &upstream,
        &["--policy", "p.toml"],
        "ask messages large; ask messages small-1; ask messages small-1",
    )
    .exits(0);
    assert_eq!(run.says("the anthropic broker").stdout, "403 200 403 ");
    assert_eq!(upstream.heads().len(), 1);
    shell(&project, &["--policy", "p.toml"], "true")
        .exits(125)
        .says("--provider");
}

#[test]
fn key_stays_outside_for_any_other_api_from_a_flag_or_a_file() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, upstream) = (Project::new(), plain());
    project.write("p.toml", "[[broker]]\nupstream = '$UP'\nvariable = 'SEARCH_KEY'\nbase-url-variable = 'SEARCH_URL'\nheader = 'x-key'\nroutes = ['GET /search']");
    let flag = "upstream=$UP,variable=SEARCH_KEY,base-url-variable=SEARCH_URL,header=x-key,route=GET /search";
    let script = r#"env > seen; for path in search other; do curl -s -o /dev/null -w '%{http_code} ' -H "x-key: $SEARCH_KEY" "$SEARCH_URL/$path"; done"#;
    for flags in [["--policy", "p.toml"], ["--broker", flag]] {
        assert_eq!(
            shell(&project, &flags, script)
                .env("UP", upstream.url())
                .env("SEARCH_KEY", KEY)
                .exits(0)
                .stdout,
            "200 403 "
        );
        assert!(!project.read("seen").unwrap().contains(KEY));
    }
    assert_eq!(
        upstream
            .heads()
            .iter()
            .filter(|head| head.starts_with("get /search ") && head.contains(KEY))
            .count(),
        2
    );
}

#[test]
fn credential_forms_are_refused_before_launch_and_never_repeated() {
    let (project, upstream) = (Project::new(), plain());
    let with_password = format!("http://user:{KEY}@{}", upstream.address());
    for url in [
        &with_password,
        "$(touch ran)",
        "http://${HOST}/v1",
        &format!("{}/%zz", upstream.url()),
        &format!("{}/%252525252541", upstream.url()),
    ] {
        let broker = format!("upstream={url},variable=K,base-url-variable=U,header=x-key");
        let by_flag = shell(&project, &["--broker", &broker], "touch ran")
            .env("K", KEY)
            .exits(125);
        let by_variable = brokered(&project, &upstream, &[], "touch ran")
            .env("ANTHROPIC_BASE_URL", url)
            .exits(125);
        assert!(
            !format!("{by_flag:?}{by_variable:?}").contains(KEY),
            "{by_flag:?}{by_variable:?}"
        );
    }
    shell(&project, &["--provider", "claude"], "touch ran")
        .exits(125)
        .says("ANTHROPIC_API_KEY")
        .says("--login");
    shell(&project, &["--secret", "UNSET"], "touch ran")
        .exits(125)
        .says("UNSET");
    assert_eq!(project.read("ran"), None);
}

#[test]
fn no_secret_at_rest_a_literal_is_refused_and_a_run_stores_none() {
    let (project, upstream) = (Project::new(), plain());
    project.write(
        project.outside.join("p.toml"),
        &format!("secret = ['TOKEN={KEY}']"),
    );
    for flags in [
        ["--secret", &format!("TOKEN={KEY}")],
        ["--policy", "../outside/p.toml"],
    ] {
        let run = shell(&project, &[&flags[..], &["--json"]].concat(), "true").exits(125);
        assert!(
            !format!("{:?}", run.says("export")).contains(KEY),
            "{run:?}"
        );
    }
    brokered(
        &project,
        &upstream,
        &["--secret", "OTHER", "--report", "report.json"],
        "cat /proc/[0-9]*/cmdline > arguments",
    )
    .env("OTHER", format!("other-{KEY}-too"))
    .exits(0);
    assert_eq!(report(&project)["egress"]["brokers"][0]["api"], "anthropic");
    Command::new("grep")
        .args(["-r", KEY])
        .args([&project.home, &project.workspace])
        .exits(1);
}

#[test]
fn redaction_covers_both_streams_however_short_the_value() {
    let project = Project::new();
    let script =
        r#"echo "$S" > got; printf 'a q'; sleep 0.1; echo 'Z b'; echo "c $S d" >&2; printf q"#;
    let run = shell(&project, &["--secret", "S"], script)
        .env("S", "qZ")
        .exits(0);
    assert_eq!(
        (run.stdout.as_str(), run.stderr.as_str()),
        ("a [REDACTED] b\nq", "c [REDACTED] d\n")
    );
    assert_eq!(project.read("got").unwrap(), "qZ\n");
    let run = shell(&project, &["--secret", "S", "--json"], script)
        .env("S", "qZ")
        .exits(0);
    assert!(!format!("{:?}", run.says("[REDACTED]")).contains("qZ"));
}

#[test]
fn redaction_covers_errors_warnings_denials_and_the_report() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, allowed, secret) = (Project::new(), plain(), "Decoy-Secret-41");
    let run = |flags: &[&str], command: &[&str], code| {
        let run = project
            .stockade("run")
            .args(["--secret", "S", "--json", "--report", "report.json"])
            .args(flags)
            .arg("--")
            .args(command)
            .env("S", secret)
            .exits(code);
        let all = format!(
            "{:?}{:?}",
            run.says("[REDACTED]"),
            project.read("report.json")
        );
        assert!(
            !all.to_lowercase().contains(&secret.to_lowercase()),
            "{all}"
        );
    };
    run(&[], &[secret], 127);
    run(&["--read", &format!("/absent/{secret}")], &["true"], 125);
    run(&["--hide", secret], &["true"], 0);
    run(
        &["--allow-host", &allowed.address()],
        &["sh", "-c", "curl -s -o /dev/null http://$S.invalid/"],
        0,
    );
    assert_eq!(
        report(&project)["egress"]["decisions"][0]["target"],
        "[REDACTED].invalid:80"
    );
}

#[test]
fn a_withheld_registry_is_explained_and_no_rule_is_offered_for_it() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, allowed) = (Project::new(), plain());
    for flags in [&[][..], &["--allow-host", &allowed.address()]] {
        let run = shell(&project, flags, "curl -sS $PIP_INDEX_URL || exit 1")
            .env(
                "PIP_INDEX_URL",
                format!("{}/aB3dE6gH9jK2mN5p/", allowed.url()),
            )
            .exits(1);
        let said = run.stderr.matches("pass its variable with --env").count();
        assert!(said == 1 && !run.stderr.contains("--allow-host"), "{run:?}");
    }
}

fn log_in(project: &Project, seconds_left: i64) {
    let expires = (SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs() as i64
        + seconds_left)
        * 1000;
    let login = json!({"claudeAiOauth": {"accessToken": "dummy-access-token", "refreshToken": "dummy-refresh-token", "expiresAt": expires}});
    project.write(
        project.home.join(".claude/.credentials.json"),
        &login.to_string(),
    );
}

const LOGIN: [&str; 5] = ["--provider", "claude", "--login", "--report", "report.json"];

#[test]
fn a_login_lends_its_access_token_alone() {
    let project = Project::new();
    log_in(&project, 3600);
    let run = shell(&project, &LOGIN, "tee seen < ~/.claude/.credentials.json").exits(0);
    assert!(
        run.says("can be read inside").stdout.contains("[REDACTED]")
            && !run.stdout.contains("dummy-")
    );
    let seen = project.read("seen").unwrap();
    assert!(seen.contains("dummy-access-token") && !seen.contains("dummy-refresh-token"));
    assert_eq!(
        [
            &report(&project)["egress"]["readable_login"],
            &report(&project)["login"]
        ],
        ["claude", "unchanged"]
    );

    for (flags, fix) in [
        (["--home", "../outside"], "throwaway"),
        (["--max-requests", "1"], "cannot be enforced"),
    ] {
        shell(&project, &[&LOGIN[..], &flags].concat(), "true")
            .exits(125)
            .says(fix);
    }
    log_in(&project, -3600);
    shell(&project, &LOGIN, "true")
        .exits(125)
        .says("expired")
        .says("run `claude`");
}

#[test]
fn login_recheck_comes_before_the_report() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let project = Project::new();
    log_in(&project, 3600);
    for (change, found) in [
        (r#"echo '{"token": "renewed-value"}' >"#, "changed"),
        ("rm", "unreadable"),
    ] {
        let script = format!(
            "{change} ~/.claude/.credentials.json; curl -s -o /dev/null http://renewed-value.invalid/"
        );
        let run = shell(&project, &LOGIN, &script).exits(0);
        assert_eq!(report(&project)["login"], found);
        assert!(
            !format!("{:?}{}", run.says("the lent login"), report(&project))
                .contains("renewed-value")
        );
    }
}

#[test]
fn a_run_with_no_way_out_has_no_proxy_and_no_thread() {
    let project = Project::new();
    let mut command = shell(&project, &[], "echo \"[$HTTPS_PROXY]\"; cat");
    let mut child = command
        .env("HTTPS_PROXY", "socks5://unusable")
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = [0; 2];
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut said).unwrap();
    assert_eq!(&said, b"[]");
    assert_eq!(
        std::fs::read_dir(format!("/proc/{}/task", child.id()))
            .unwrap()
            .count(),
        1
    );
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_variable_for_the_child_does_not_steer_stockade_or_vanish_in_silence() {
    let (project, allowed) = (Project::new(), plain());
    // Stockade refuses to chain through a SOCKS proxy, so this would stop the run if it applied.
    let flags = [
        "--allow-host",
        &allowed.address(),
        "--env",
        "HTTPS_PROXY=socks5://127.0.0.1:1",
        "--env",
        "STOCKADE_TOKEN",
    ];
    shell(&project, &flags, "true")
        .env("STOCKADE_TOKEN", "decoy")
        .exits(0)
        .says("--env HTTPS_PROXY is replaced")
        .says("--env STOCKADE_TOKEN is not passed");
}

#[test]
fn a_client_that_ignores_the_proxy_reaches_an_allowed_port_and_a_denial_names_its_flag() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let allowed = plain();
    let rule = format!("localhost:{}", allowed.port);
    let script = format!(
        "curl -fsS --noproxy '*' http://{rule}; curl -s --noproxy '*' http://git.corp.test:2222; true"
    );
    for backend in ["native", "bwrap", "landlock"] {
        let run = shell(
            &Project::new(),
            &["--backend", backend, "--allow-host", &rule],
            &script,
        )
        .exits(0);
        assert_eq!(run.says("--allow-host git.corp.test:2222").stdout, "{}");
    }
}

#[test]
fn a_command_that_fails_for_want_of_any_network_gets_the_flag() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, fetch) = (Project::new(), "curl -sS http://git.corp.test");
    shell(&project, &[], fetch)
        .exits(6)
        .says("--allow-host git.corp.test");
    let odd = shell(
        &project,
        &[],
        "echo 'Could not resolve host: $(id)' >&2; false",
    )
    .exits(1);
    odd.says("--allow-host HOST");
    let quiet = shell(&project, &[], &format!("{fetch}; true")).exits(0);
    assert!(!quiet.stderr.contains("--allow-host"), "{quiet:?}");
}

#[test]
fn without_mounts_a_name_is_denied_as_it_was_typed_whatever_the_search_domain() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let flags = [
        "--backend",
        "landlock",
        "--allow-host",
        "other.test",
        "--env",
        "LOCALDOMAIN=corp.test",
    ];
    shell(
        &Project::new(),
        &flags,
        "curl -s --noproxy '*' http://db:5432; true",
    )
    .exits(0)
    .says("--allow-host db:5432");
}
