//! The vendors' own programs, through `stockade run --provider`.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::model::{Model, Step};
use crate::support::{Finish, STOCKADE};
use crate::{offline_project, stockade};

/// The program that the Claude adapter brings with it.
fn claude() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let packages = std::env::split_paths(&path)
        .filter_map(|folder| folder.join("../@anthropic-ai").read_dir().ok());
    let mut programs = packages
        .flatten()
        .map(|package| package.unwrap().path().join("claude"));
    programs
        .find(|program| program.is_file() && !program.to_string_lossy().contains("musl"))
        .unwrap()
}

#[test]
fn claude_at_a_terminal_gets_past_its_welcome_without_a_network() {
    let (project, model) = (
        offline_project(),
        Model::start([Step::Say("Hello.".into())]),
    );
    let line = format!(
        "{STOCKADE} run --timeout 40s --provider claude --tool {0} -- {0}",
        claude().display()
    );
    let plain = stockade(&project, "run", &model);
    let mut script = Command::new("script")
        .args(["-qec", &line, "/dev/null"])
        .envs(
            plain
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        )
        .env("TERM", "xterm")
        .current_dir(&project.workspace)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // Whether to trust the folder is the first question that is the user's to answer.
    let (mut screen, mut chunk) = (String::new(), [0; 4096]);
    while !screen.contains("trust")
        && let count @ 1.. = script.stdout.as_mut().unwrap().read(&mut chunk).unwrap()
    {
        screen += &String::from_utf8_lossy(&chunk[..count]);
    }
    script.kill().unwrap();
    script.wait().unwrap();
    assert!(screen.contains("trust"), "{screen}");
}

#[test]
fn codex_reaches_its_model_through_the_broker() {
    let (project, model) = (
        offline_project(),
        Model::start([Step::Say("Through the broker.".into())]),
    );
    stockade(&project, "run", &model)
        .args([
            "--timeout",
            "1m",
            "--provider",
            "codex",
            "--",
            "codex",
            "exec",
            "--skip-git-repo-check",
            "hello",
        ])
        .exits(0)
        .says("Through the broker.");
}
