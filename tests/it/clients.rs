//! Real HTTP clients, with no setting of their own, toward an allowed server and toward another.

use std::process::Command;

use crate::host;
use crate::origin::Origin;
use crate::run::shell;
use crate::support::{Finish, Project};

const COMMIT: &str = "1234567890123456789012345678901234567890";

fn registry(head: &str) -> String {
    match head.split([' ', '?']).nth(1).unwrap_or_default() {
        "/info/refs" => format!("{COMMIT}\trefs/heads/main\n"),
        "/head" => "ref: refs/heads/main\n".into(),
        "/simple/decoy/" => r#"<a href="/decoy-7.8.9-py3-none-any.whl">decoy-7.8.9-py3-none-any.whl</a>"#.into(),
        "/decoy" => r#"{"name":"decoy","dist-tags":{"latest":"7.8.9"},"versions":{"7.8.9":{"name":"decoy","version":"7.8.9"}}}"#.into(),
        "/config.json" => r#"{"dl":"http://127.0.0.1:1/unused"}"#.into(),
        "/de/co/decoy" => format!(r#"{{"name":"decoy","vers":"7.8.9","deps":[],"features":{{}},"cksum":"{:064}"}}"#, 0),
        _ => "greetings".into(),
    }
}

/// Runs `script` once for each server, with its address in `$URL`.
fn reaches_only_the_allowed(program: &str, script: &str, expected: &str) {
    if host::program(program).is_none() {
        return;
    }
    let (allowed, other) = (Origin::serve(registry), Origin::serve(registry));
    let toward = |origin: &Origin| {
        let project = Project::new();
        let mut command = shell(
            &project,
            &[
                "--allow-host",
                &allowed.address(),
                "--env",
                "URL",
                "--timeout",
                "2m",
                "--caches=false",
            ],
            &format!("{script} || exit 9"),
        );
        crate::host::lend_toolchains(&mut command, &project);
        command
            .env("URL", origin.url())
            .exits(if origin.port == allowed.port { 0 } else { 9 })
    };
    let run = toward(&allowed);
    assert!(run.stdout.contains(expected), "{run:?}");
    toward(&other).says(&format!(
        "denied {0}: no rule lists it; allow it with --allow-host {0}",
        other.address()
    ));
    assert!(other.heads().is_empty());
}

#[test]
fn egress_for_curl() {
    reaches_only_the_allowed(
        "curl",
        r#"curl -fsS "$URL" && curl -fsS --proxytunnel "$URL""#,
        "greetingsgreetings",
    );
}

#[test]
fn egress_for_git() {
    reaches_only_the_allowed("git", r#"git ls-remote "$URL""#, COMMIT);
}

#[test]
fn egress_for_pip() {
    reaches_only_the_allowed(
        "pip3",
        r#"pip3 --isolated --disable-pip-version-check index versions --retries 0 --index-url "$URL/simple" decoy"#,
        "7.8.9",
    );
}

#[test]
fn egress_for_npm() {
    reaches_only_the_allowed(
        "npm",
        r#"npm view decoy version --no-update-notifier --fetch-retries 0 --registry "$URL""#,
        "7.8.9",
    );
}

#[test]
fn egress_for_cargo() {
    let script = r#"mkdir src && touch src/lib.rs &&
        printf '[package]\nname = "user"\nedition = "2021"\n[dependencies]\ndecoy = { version = "7", registry = "local" }\n' > Cargo.toml &&
        CARGO_NET_RETRY=0 CARGO_REGISTRIES_LOCAL_INDEX="sparse+$URL/" cargo generate-lockfile && cat Cargo.lock"#;
    reaches_only_the_allowed("cargo", script, "7.8.9");
}

#[test]
fn egress_for_nodes_fetch() {
    let Some(node) = host::program("node") else {
        return;
    };
    if !Command::new(node)
        .arg("--help")
        .exits(0)
        .stdout
        .contains("--use-env-proxy")
    {
        return host::lacks("a Node whose fetch can use a proxy (22.21 or later)");
    }
    let script = "node -e 'fetch(process.env.URL).then(answer => answer.ok ? answer.text() : process.exit(1)).then(console.log)'";
    reaches_only_the_allowed("node", script, "greetings");
}
