//! `stockade trust`: reading a project's settings, and accepting them.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use rustix::termios::{QueueSelector, tcflush};
use serde_json::json;
use stockade_harness::{Config, ProjectFile};
use stockade_text::safe_line;

use crate::{console, exit, flags, print};

/// Show what the project's stockade.toml grants, and put those exact bytes in force
#[derive(Debug, clap::Args)]
#[command(after_help = "Exits 0 trusted, 1 declined, 2 usage, 125 refused.")]
pub(crate) struct Args {
    /// Accept it without being asked
    #[arg(long, short)]
    yes: bool,
    /// Take the trust back
    #[arg(long, conflicts_with = "yes")]
    revoke: bool,
    /// The project's folder [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR", value_parser = flags::path(), value_hint = clap::ValueHint::DirPath)]
    workspace: Option<PathBuf>,
    /// Print the file's settings, and whether it is trusted, as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let harness = console::harness(args.workspace.map(Config::new).unwrap_or_default())?;
    if args.revoke {
        let revoked = harness.distrust()?;
        print::note(match revoked {
            true => "the project's settings no longer have any effect",
            false => "no settings of this project were trusted",
        });
        if args.json {
            print::json(&json!({"trusted": false, "revoked": revoked}))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut file = harness.project_file()?;
    let is_asked = !args.yes && !file.is_trusted();
    // Whoever is asked must see it, wherever stdout goes.
    if args.json || is_asked {
        print::styled(print::PLAIN, described(&file));
    } else {
        print::out(described(&file))?;
    }
    if !file.is_trusted() && (args.yes || is_accepted()?) {
        harness.trust(&mut file)?;
    }
    print::note(match file.is_trusted() {
        true => "trusted, until the file changes",
        false => "not trusted, so it has no effect",
    });
    if args.json {
        print::json(&file)?;
    }
    Ok(if file.is_trusted() {
        exit::PASSED
    } else {
        exit::FAILED
    }
    .into())
}

fn described(file: &ProjectFile) -> String {
    let mut text = format!(
        "{} says this to every command here:\n",
        safe_line(file.path())
    );
    for same in file.settings().chunk_by(|one, next| one.name == next.name) {
        text += &format!("\n  # {}\n", print::worded(same[0].help));
        for setting in same {
            text += &format!("  {} = {}\n", setting.name, safe_line(&setting.value));
        }
    }
    // A long file must not scroll a grant out of sight.
    let names = BTreeSet::from_iter(file.settings().iter().map(|setting| setting.name));
    let names = match names.is_empty() {
        true => "nothing".into(),
        false => Vec::from_iter(names).join(", "),
    };
    format!("{text}\nIn all, it sets: {names}\n")
}

fn is_accepted() -> Result<bool> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        bail!(
            "there is no terminal to ask at; read the settings above, and add --yes to accept them"
        );
    }
    // What was typed before the question is no answer to it.
    tcflush(io::stdin(), QueueSelector::IFlush)?;
    print::styled(print::BOLD, "Trust these settings? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
