//! `stockade diff`, `apply`, `list` and `discard`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;
use stockade_changes::{ApplyOptions, Digest, Error, Stage, StageInfo, Status, Store};
use stockade_sandbox::Host;

use super::kept::{self, sealed};
use super::signals;
use crate::mission::{self, Kept};
use crate::print;

/// Show staged work, starting with what needs a closer look
#[derive(Debug, clap::Args)]
pub(crate) struct Diff {
    /// The work's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Show one line for each file
    #[arg(long, group = "form")]
    stat: bool,
    /// Print the exact changes, for `git apply`
    #[arg(long, group = "form")]
    patch: bool,
    /// Print one JSON object
    #[arg(long, group = "form")]
    json: bool,
    /// When to use colour
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,
}

/// Write staged work to your checkout, all or nothing
#[derive(Debug, clap::Args)]
pub(crate) struct Apply {
    /// The work's id, or the start of it [default: this workspace's latest]
    id: Option<String>,
    /// Apply it although its run did not pass
    #[arg(long)]
    unpassed: bool,
    /// Refuse unless the work still has this digest, which `stockade diff --json` gives
    #[arg(long, value_name = "DIGEST")]
    reviewed: Option<Digest>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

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

/// Throw staged work away; its receipts stay
#[derive(Debug, clap::Args)]
pub(crate) struct Discard {
    /// The work's id, or the start of it [default: this workspace's latest]
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Discard all that `stockade list` shows, and whatever killed runs left
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Diff {
    pub(crate) fn main(self) -> Result<ExitCode> {
        let stage = sealed(&Host::current()?, self.id.as_deref())?;
        if self.patch {
            if io::stdout().is_terminal() {
                bail!(
                    "a patch holds the agent's exact bytes, which could drive your terminal; send it to a file or a pipe"
                );
            }
            stage.write_patch(io::stdout().lock())?;
            return Ok(ExitCode::SUCCESS);
        }
        let diff = stage.diff()?;
        // A pager may stay open for long, and other commands need the stage.
        drop(stage);
        let colour = match self.color {
            clap::ColorChoice::Auto => {
                anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never
            }
            choice => choice == clap::ColorChoice::Always,
        };
        match (self.json, self.stat) {
            (true, _) => print::json(&diff)?,
            (_, true) => page(&diff.stat(colour))?,
            _ => page(&diff.unified(colour))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Apply {
    pub(crate) fn main(self) -> Result<ExitCode> {
        signals::defer()?;
        let host = Host::current()?;
        let store = super::store(&host)?;
        store.check_writable()?;
        let mut stage =
            sealed(&host, self.id.as_deref()).map_err(|error| match error.downcast_ref() {
                Some(Error::Stopped) => anyhow!("interrupted; nothing was applied"),
                _ => error,
            })?;
        let id = stage.id().to_owned();
        let mut options = ApplyOptions::new().allow_unpassed(self.unpassed);
        if let Some(digest) = self.reviewed {
            options = options.reviewed(digest);
        }
        let applied = match stage.apply(options) {
            Ok(applied) => applied,
            Err(error) => return Err(not_applied(error, &host, &store, &stage)),
        };
        if signals::stop_flag().load(Ordering::SeqCst) {
            print::note("the signal came after the last change, so the apply was finished");
        }
        print::note(format_args!(
            "applied {} to {}",
            print::count(applied.changes.len(), "change"),
            stage.workspace().display()
        ));
        kept::show_rescued(&applied.rescued);
        super::list_withheld("withheld", &applied.withheld);
        super::list(
            "also changed since staging, which no check saw",
            &applied.unchecked,
        );
        if let Err(error) = super::view::remove_scratch(&stage) {
            print::warning(format_args!(
                "{error:#}; `stockade discard {id}` frees the space"
            ));
        }
        if self.json {
            print::json(
                &json!({"id": id, "digest": applied.digest, "changes": applied.changes, "withheld": applied.withheld, "unchecked": applied.unchecked}),
            )?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Words the reason why `stage` was not applied, with the next command.
fn not_applied(error: Error, host: &Host, store: &Store, stage: &Stage) -> anyhow::Error {
    let id = stage.id();
    match error {
        Error::SavedMeanwhile {
            cause, recovery, ..
        } => {
            let mut text = format!("{:#}", not_applied(*cause, host, store, stage));
            for path in &recovery.kept {
                text += &format!(
                    "\n  - {path:?} was being saved, so it stays as it is, and may hold part of {id}"
                );
            }
            for file in &recovery.rescued {
                text += &format!("\n  - {file}");
            }
            anyhow!(text)
        }
        Error::Stopped => anyhow!(
            "interrupted, and rolled back: nothing was applied; `stockade apply {id}` starts again"
        ),
        Error::NotPassed(status) => match mission::next_command(host, id).unwrap_or_default() {
            next if next.is_empty() => anyhow!(
                "{id} did not pass (it is {status}); review it with `stockade diff {id}`, and add --unpassed to take it as it is"
            ),
            next => anyhow!(
                "the mission {id} has not closed; go on with `{next}`, and apply it once `stockade mission close` has passed it"
            ),
        },
        Error::StageChanged => anyhow!(
            "{id} is no longer the tree that was checked or reviewed; run `stockade check {id}`, then `stockade diff {id}`"
        ),
        Error::Conflict(_) => {
            anyhow!("nothing was applied: {error} (`stockade diff {id} --patch`)")
        }
        Error::WrongStatus {
            status: Status::Applied,
            ..
        } => anyhow!("{id} has been applied already"),
        error if kept::recover(store, stage.workspace()) => {
            anyhow::Error::from(error).context("nothing was applied")
        }
        error => error.into(),
    }
}

impl List {
    pub(crate) fn main(self) -> Result<ExitCode> {
        let kept = listed(&Host::current()?, self.all)?;
        let created =
            |info: &StageInfo| humantime::format_rfc3339_seconds(info.created).to_string();
        if self.json {
            let row = |info: &StageInfo| json!({"id": info.id, "status": info.status, "changes": info.changes, "created": created(info), "workspace": info.workspace.to_string_lossy()});
            print::json(&json!({"stages": kept.iter().map(row).collect::<Vec<_>>()}))?;
        } else if kept.is_empty() {
            print::note(if self.all {
                "there is no staged work"
            } else {
                "this workspace has no staged work; --all lists that of others"
            });
        } else {
            let mut table = format!(
                "{:12}  {:12}  CHANGES  {:20}  WORKSPACE\n",
                "ID", "STATUS", "CREATED"
            );
            for info in &kept {
                let workspace =
                    stockade_text::safe_line(&info.workspace.to_string_lossy()).into_owned();
                table += &format!(
                    "{:12}  {:12}  {:7}  {:20}  {workspace}\n",
                    info.id,
                    info.status,
                    info.changes,
                    created(info)
                );
            }
            page(&table)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Discard {
    pub(crate) fn main(self) -> Result<ExitCode> {
        let host = Host::current()?;
        let store = super::store(&host)?;
        store.check_writable()?;
        let ids = if self.all {
            let staged = listed(&host, false)?.into_iter().map(|info| info.id);
            staged.chain(Kept::abandoned(&host)?).collect()
        } else if self.ids.is_empty() {
            vec![kept::identify(&store, &host, None)?]
        } else {
            let whole = |start: &String| match kept::complete(&store, &host, start)? {
                Some(id) => Ok(id),
                None => Kept::complete(&host, start)?.ok_or_else(|| kept::not_here(start)),
            };
            self.ids.iter().map(whole).collect::<Result<Vec<_>>>()?
        };
        let (all, mut discarded, mut failure) = (store.list()?, Vec::new(), None);
        for id in &ids {
            if let Some(info) = all.iter().find(|info| info.id == *id) {
                kept::recover(&store, &info.workspace);
            }
            // One that resists is no reason to keep the others.
            let error = match discard(&host, &store, id) {
                Ok(true) => {
                    print::note(format_args!("discarded {id}"));
                    discarded.push(id);
                    continue;
                }
                // Another process came first.
                Ok(false) if self.ids.is_empty() => continue,
                Ok(false) => Error::NoSuchStage(format!("with the id {id:?}")).into(),
                Err(error) => error,
            };
            if let Some(earlier) = failure.replace(error) {
                print::error(format_args!("{earlier:#}"));
            }
        }
        if self.all {
            store.remove_unfinished()?;
            Kept::remove_unfinished(&host)?;
        }
        if let Some(error) = failure {
            return Err(error);
        }
        if self.json {
            print::json(&json!({"discarded": discarded}))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Removes staged work and its run's logs, and says whether there was either.
fn discard(host: &Host, store: &Store, id: &str) -> Result<bool> {
    let rescued = match store.discard(id) {
        Ok(rescued) => rescued,
        Err(Error::NoSuchStage(_)) => return Kept::discard(host, id),
        Err(error) => return Err(error.into()),
    };
    if !rescued.is_empty() {
        print::list(
            "written to after `stockade apply` had replaced it, so kept until you remove it",
            rescued.iter().map(|path| path.display().to_string()),
        );
    }
    Kept::discard(host, id).map(|_| true)
}

fn listed(host: &Host, everywhere: bool) -> Result<Vec<StageInfo>> {
    let store = super::store(host)?;
    let mut all = kept::all(&store)?;
    let here = kept::staged_workspace(&all, host)?;
    if let Some(here) = &here {
        kept::recover(&store, here);
    }
    all.retain(|info| everywhere || Some(&info.workspace) == here.as_ref());
    Ok(all)
}

/// A reader that has seen enough, such as `head`, is no error.
fn page(text: &str) -> Result<()> {
    print::clear_status();
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
