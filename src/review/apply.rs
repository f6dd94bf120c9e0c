//! `stockade apply`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stockade_changes::{ApplyOptions, Digest};
use stockade_harness::{Mender, Merged};

use super::harness;
use crate::{console, exit, flags, next, print, signals};

/// Write staged work to your checkout, all or nothing
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 0 applied, 1 if a merge has conflicts or does not pass, 2 usage, 125 refused."
)]
pub(crate) struct Apply {
    /// The work's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Merge it with your edits since staging, and write the result only if its checks pass
    #[arg(long, group = "way")]
    merge: bool,
    /// Make it this new branch, with the agent's commits, and leave the checkout alone
    #[arg(long, value_name = "NAME", group = "way")]
    branch: Option<String>,
    /// Take only the changes here; a file's own name also takes its withheld edit
    #[arg(long, value_name = "PATH", group = "way", value_parser = flags::path(), value_hint = clap::ValueHint::AnyPath)]
    path: Vec<PathBuf>,
    /// Apply it although its run did not pass; with --merge, run no check
    #[arg(long)]
    unpassed: bool,
    /// Refuse unless the work still has this digest, which `stockade diff --json` gives
    #[arg(long, value_name = "DIGEST")]
    reviewed: Option<Digest>,
    /// The folder that its project has moved to
    #[arg(long, value_name = "DIR", value_parser = flags::path(), value_hint = clap::ValueHint::DirPath)]
    workspace: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Apply {
    pub(crate) fn main(mut self) -> Result<ExitCode> {
        signals::defer()?;
        stockade_jail::expect_large_heaps();
        let mut options = ApplyOptions::new().allow_unpassed(self.unpassed);
        if let Some(digest) = self.reviewed {
            options = options.reviewed(digest);
        }
        let harness = harness()?;
        if let Some(workspace) = &self.workspace {
            self.id = Some(harness.relocate(self.id.as_deref(), workspace)?);
        }
        let (id, mut code) = (self.id.as_deref(), exit::PASSED);
        let result = if let Some(name) = &self.branch {
            json!(harness.branch(id, name, options)?)
        } else if self.merge {
            let merged = harness.merge(id, options)?;
            show(&merged);
            code = if merged.applied.is_some() {
                code
            } else {
                exit::FAILED
            };
            serde_json::to_value(merged)?
        } else {
            json!(harness.apply_paths(id, &self.path, options)?)
        };
        if self.json {
            print::json(&result)?;
        }
        Ok(code.into())
    }
}

fn show(merged: &Merged) {
    if let Some(outcome) = merged.outcome {
        console::show_outcome(outcome, &merged.reasons);
    }
    let id = &merged.id;
    let mend = merged.mender.map(|mender| match mender {
        Mender::Task => format!("stockade agent --continue {id}"),
        Mender::Mission => format!("stockade mission advance {id}"),
    });
    let mend = mend.map(|command| {
        (
            command,
            "have the agent mend it, on your checkout as it is then",
        )
    });
    let branch = (
        format!("stockade apply {id} --branch NAME"),
        "make it a branch, and merge that yourself",
    );
    let verify = merged.verification.as_ref().and_then(next::verify);
    let commands = mend
        .into_iter()
        .chain(merged.applied.is_none().then_some(branch));
    let commands = Vec::from_iter(
        commands.chain(verify.map(|command| (command, "check the merged tree's receipt"))),
    );
    if !commands.is_empty() {
        next::show(commands);
    }
}
