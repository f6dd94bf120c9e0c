//! `stockade list` and `prune`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;
use stockade_harness::Listed;

use super::{harness, page};
use crate::{print, table};

/// Characters of a label or a prompt.
const TITLE: usize = 50;

/// List this workspace's staged work, newest first
#[derive(Debug, clap::Args)]
pub(crate) struct List {
    /// List that of every workspace
    #[arg(long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Remove old work that has been applied; its receipts stay
#[derive(Debug, clap::Args)]
pub(crate) struct Prune {
    /// Remove only what is older than this, such as 7d
    #[arg(long, value_name = "TIME", value_parser = with_unit)]
    older_than: Option<String>,
    /// Remove the oldest until the rest takes at most this much, such as 2G
    #[arg(long, value_name = "SIZE")]
    max_size: Option<String>,
    /// Also remove work that was never applied, which is then lost
    #[arg(long)]
    unapplied: bool,
    /// Prune the work of every workspace
    #[arg(long)]
    all: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

/// Elsewhere a bare number is seconds. Whoever means days by one here would lose work.
fn with_unit(age: &str) -> Result<String, String> {
    match age.trim().parse::<f64>() {
        Ok(number) if number.is_normal() => {
            Err(format!("add a unit, as in {number}d or {number}h"))
        }
        _ => Ok(age.into()),
    }
}

impl List {
    pub(crate) fn main(self) -> Result<ExitCode> {
        let kept = harness()?.list(self.all)?;
        if self.json {
            print::json(&json!({"stages": kept}))?;
        } else if kept.is_empty() {
            print::note(match self.all {
                true => "there is no staged work",
                false => "this workspace has no staged work; --all lists that of others",
            });
        } else {
            let last = if self.all { "WORKSPACE" } else { "" };
            let heads = ["ID", "STATUS", "CHANGES", "AGE", "SIZE", "TASK", last].map(String::from);
            let rows = kept.iter().map(|work| row(work, self.all));
            page(&table::columns(&Vec::from_iter(
                [heads].into_iter().chain(rows),
            )))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn row(work: &Listed, with_workspace: bool) -> [String; 7] {
    let mut status = work.state();
    if let Some(outcome) = work.outcome.filter(|outcome| outcome.to_string() != status) {
        status += &format!(" ({outcome})");
    }
    if let Some(branch) = &work.branch {
        status += &format!(", on {branch}");
    }
    let title = work.label.as_ref().or(work.prompt.as_ref());
    let untitled = if work.is_command {
        "(a command)"
    } else {
        "(cannot be read)"
    };
    let words = title.map_or(untitled, |it| it).split_whitespace();
    let mut title = Vec::from_iter(words).join(" ");
    if let Some((end, _)) = title.char_indices().nth(TITLE) {
        title.replace_range(end.., "...");
    }
    let seconds = work.created.elapsed().unwrap_or_default().as_secs();
    let (unit, name) = [(86_400, 'd'), (3_600, 'h'), (60, 'm')]
        .into_iter()
        .find(|(unit, _)| seconds >= *unit)
        .unwrap_or((1, 's'));
    let workspace = with_workspace.then(|| work.workspace.display().to_string());
    let age = format!("{}{name}", seconds / unit);
    [
        work.id.clone(),
        status,
        work.changes.to_string(),
        age,
        size(work.size),
        title,
        workspace.unwrap_or_default(),
    ]
}

fn size(bytes: u64) -> String {
    match [(30, 'G'), (20, 'M')]
        .into_iter()
        .find(|(bits, _)| bytes >> bits > 0)
    {
        Some((bits, unit)) => format!("{:.1}{unit}", bytes as f64 / (1_u64 << bits) as f64),
        None => format!("{}K", bytes.div_ceil(1024)),
    }
}

impl Prune {
    pub(crate) fn main(self) -> Result<ExitCode> {
        let mut which = stockade_harness::Prune::new()
            .unapplied(self.unapplied)
            .everywhere(self.all)
            .dry_run(self.dry_run);
        if let Some(age) = &self.older_than {
            which = which.older_than(age)?;
        }
        if let Some(size) = &self.max_size {
            which = which.max_size(size)?;
        }
        let mut pruned = harness()?.prune(&which)?;
        for (title, ids, is_shown) in [
            ("would be removed", &pruned.removed, self.dry_run),
            (
                "kept, as not all of it has landed; --unapplied removes it",
                &pruned.unapplied,
                true,
            ),
            ("kept, as it is running", &pruned.running, true),
        ] {
            if is_shown && !ids.is_empty() {
                print::note(format_args!("{title}: {}", ids.join(", ")));
            }
        }
        let freed = if self.dry_run { "would free" } else { "freed" };
        print::note(format_args!(
            "{freed} {}; the rest takes {}",
            size(pruned.freed),
            size(pruned.size)
        ));
        if let Some(last) = pruned.failures.pop() {
            pruned.failures.iter().for_each(print::error);
            return Err(last.into());
        }
        if self.json {
            print::json(&pruned)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
