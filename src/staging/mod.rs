//! Where a run works: on a private copy that is reviewed afterwards, or in the checkout under a sweep.

pub(crate) mod commands;
mod kept;
mod progress;
pub(crate) mod signals;
mod sweep;
mod view;

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use stockade_changes::{
    Candidate, Outcome, Stage, StageOptions, Status, Store, Withheld, WithheldReason,
};
use stockade_envguard::{Recheck, Redactor};
use stockade_sandbox::{Host, Sandbox};

pub(crate) use self::kept::{has_no_agent, is_whole_id, open};
pub(crate) use self::sweep::Watch;
pub(crate) use self::view::{View, scratch};
use crate::exit::Usage;
use crate::policy::{Settings, Traffic};
use crate::print;

/// How many paths of one kind are listed after a run. `stockade diff` has them all.
const LISTED: usize = 10;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Staging")]
pub(crate) struct Args {
    /// Work in the checkout itself, and sweep it afterwards [default for `run`]
    #[arg(long, conflicts_with = "staged")]
    direct: bool,
    /// Ignored folders that start absent, so that they can be removed
    #[arg(long, value_name = "GLOB")]
    fresh: Vec<String>,
    /// Ignored files to put in the copy, such as .env
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// Put only these paths in the copy, with no history
    #[arg(long, value_name = "GLOB")]
    capsule: Vec<String>,
}

impl Args {
    /// Whether the run works on a private copy, where the command does so `by_default` or not.
    pub(crate) fn is_staged(&self, settings: &Settings, by_default: bool) -> bool {
        !self.direct && settings.keys.staged.unwrap_or(by_default)
    }

    /// What these flags and the policy ask of a stage.
    pub(crate) fn options(&self, settings: &Settings) -> StageOptions {
        let policy = settings.guarded(&settings.sandbox);
        let options = StageOptions::new()
            .hide(&policy.hide)
            .protect(&policy.protect)
            .unprotect(sweep::exceptions(&policy))
            .fresh(&self.fresh)
            .include(&self.include);
        if self.capsule.is_empty() {
            options
        } else {
            options.capsule(&self.capsule)
        }
    }

    /// The flags that only a staged run can honour, and whether each was given.
    pub(crate) fn staged_only(&self) -> [(&'static str, bool); 3] {
        [
            ("fresh", !self.fresh.is_empty()),
            ("include", !self.include.is_empty()),
            ("capsule", !self.capsule.is_empty()),
        ]
    }
}

/// Refuses a direct run that was given one of these flags.
pub(crate) fn refuse_direct(
    staged_only: impl IntoIterator<Item = (&'static str, bool)>,
) -> Result<()> {
    match staged_only.into_iter().find(|(_, given)| *given) {
        Some((flag, _)) => bail!(Usage(format!(
            "--{flag} needs a private copy; use --staged in place of a direct run"
        ))),
        None => Ok(()),
    }
}

/// The state folder's staged work. Long operations on it show their progress.
pub(crate) fn store(host: &Host) -> Result<Store> {
    let folder = host
        .state_dir()
        .context("there is no folder for stockade's state; set STOCKADE_HOME")?;
    let store = Store::open(folder)
        .context("cannot use the state folder; set STOCKADE_HOME to one that you can write")?;
    Ok(store
        .with_progress(progress::shown())
        .with_stop(signals::stop_flag()))
}

/// Makes a private copy of the workspace. Where the sandbox cannot lay overlays, it holds copies instead.
pub(crate) fn stage(settings: &Settings, options: StageOptions) -> Result<Stage> {
    signals::after_cleanup(
        || copy_workspace(settings, options),
        |stage| discard(&settings.host, stage),
    )
}

fn copy_workspace(settings: &Settings, options: StageOptions) -> Result<Stage> {
    let (store, workspace) = (store(&settings.host)?, workspace(settings)?);
    store.check_writable()?;
    let overlays = view::overlays_work(settings)?;
    kept::recover(&store, workspace);
    sweep::report_interrupted(&store, workspace)?;
    let mut stage = store.stage(workspace, options.clone().without_overlays(!overlays))?;
    // The kernel also refuses some folders in particular, such as one with a mount beneath it.
    if overlays && !view::can_show(settings, &stage)? {
        discard(&settings.host, stage)?;
        stage = store.stage(workspace, options.without_overlays(true))?;
    }
    stage.notes().iter().for_each(print::note);
    Ok(stage)
}

pub(crate) fn discard(host: &Host, stage: Stage) -> Result<()> {
    let id = stage.id().to_owned();
    drop(stage);
    store(host)?.discard(&id)?;
    Ok(())
}

/// Whether git takes this folder for the top of a work tree.
pub(crate) fn is_work_tree(folder: &Path) -> bool {
    stockade_git::Folders::of(folder).is_ok_and(|found| found.is_some())
}

pub(crate) fn workspace(settings: &Settings) -> Result<&Path> {
    settings
        .sandbox
        .workspace
        .as_deref()
        .context("there is no workspace")
}

/// Builds the candidate, less what holds a secret, and says what is in it. End the run's processes first.
/// Without `secrets` there is no telling what one is, and every change is withheld.
pub(crate) fn seal(stage: &mut Stage, secrets: Option<&Redactor>) -> Result<Candidate> {
    let candidate = stage.seal(&|bytes: &mut dyn Read| {
        let mut scanner = secrets.ok_or(io::ErrorKind::Unsupported)?.scanner();
        io::copy(bytes, &mut scanner).map(|_| scanner.found())
    })?;
    print::note(format_args!(
        "{} staged as {}",
        print::count(candidate.changes.len(), "change"),
        stage.id()
    ));
    list("edits to tests", &candidate.test_edits);
    list("edits to what runs the tests", &candidate.runner_edits);
    list("ignored, so not staged", &candidate.ignored);
    list_withheld("withheld, and never applied", &candidate.withheld);
    if candidate
        .withheld
        .iter()
        .any(|item| item.reason == WithheldReason::Secret)
    {
        print::note(
            "a secret is a key, a login, or the value of --secret or of an --env that looks like a credential",
        );
    }
    Ok(candidate)
}

/// Gives a repository one line, so that its many files do not push the rest out of the list.
fn list_withheld(title: &str, withheld: &[Withheld]) {
    fn in_repository(item: &Withheld) -> Option<&Path> {
        let path = item.path.as_ref()?.as_path();
        (item.reason == WithheldReason::Repository).then_some(path)
    }
    let marks: HashSet<_> = withheld
        .iter()
        .filter_map(in_repository)
        .filter(|path| path.ends_with("HEAD") || path.ends_with(".git"))
        .collect();
    let tops: HashSet<_> = marks
        .iter()
        .filter_map(|mark| mark.parent())
        .filter(|top| *top != Path::new(""))
        .collect();
    let mut seen = HashSet::new();
    let line = |item: &Withheld| match in_repository(item)
        .and_then(|path| path.ancestors().filter(|above| tops.contains(above)).last())
    {
        Some(top) => seen.insert(top.to_owned()).then(|| {
            format!(
                "{}/: a nested or embedded repository",
                stockade_text::safe_line(&top.to_string_lossy())
            )
        }),
        None => Some(item.to_string()),
    };
    list(title, &withheld.iter().filter_map(line).collect::<Vec<_>>());
}

pub(crate) fn list(title: &str, items: &[impl std::fmt::Display]) {
    if !items.is_empty() {
        let more = (items.len() > LISTED).then(|| format!("and {} more", items.len() - LISTED));
        print::list(
            title,
            items
                .iter()
                .take(LISTED)
                .map(ToString::to_string)
                .chain(more),
        );
    }
}

/// The commands that review a candidate, and then take it or leave it.
pub(crate) fn next_commands(id: &str, passed: bool) -> [(String, &'static str); 3] {
    let apply = if passed {
        (
            format!("stockade apply {id}"),
            "write them to your checkout",
        )
    } else {
        (
            format!("stockade apply {id} --unpassed"),
            "take them as they are",
        )
    };
    [
        (format!("stockade diff {id}"), "review the changes"),
        apply,
        (format!("stockade discard {id}"), "throw them away"),
    ]
}

/// Where `stockade run` works.
pub(crate) struct Place {
    host: Host,
    kind: Option<Kind>,
}

enum Kind {
    Staged(Box<Stage>),
    Direct(Box<Watch>),
}

impl Place {
    /// Stages the workspace, or starts to watch it, and starts a sandbox there.
    pub(crate) fn start(args: &Args, settings: &Settings) -> Result<(Self, Sandbox)> {
        let place = |kind| Self {
            host: settings.host.clone(),
            kind: Some(kind),
        };
        if !args.is_staged(settings, false) {
            refuse_direct(args.staged_only())?;
            let (watch, sandbox) =
                Watch::start_during(settings, || settings.start(&settings.sandbox))?;
            return Ok((place(Kind::Direct(Box::new(watch))), sandbox?));
        }
        // The command's own status decides, so there is no check for an edit to rig.
        let stage = stage(settings, args.options(settings).allow_runner_edits(true))?;
        let sandbox = kept::record_command(&stage, settings)
            .and_then(|()| View::for_turn(&stage, &settings.sandbox))
            .and_then(|view| settings.start(view.policy()));
        Ok((place(Kind::Staged(Box::new(stage))), sandbox?))
    }

    /// Seals or sweeps, once the sandbox has stopped, and says what it found. The value is for the run's report.
    pub(crate) fn finish(mut self, traffic: &Traffic, passed: bool) -> Result<Value> {
        print::redact_with(&traffic.redactor);
        match self.kind.take() {
            Some(Kind::Staged(mut stage)) => {
                view::remove_scratch(&stage)?;
                let candidate = seal(
                    &mut stage,
                    (traffic.login != Some(Recheck::Unreadable)).then_some(&traffic.redactor),
                )?;
                let outcome = stage.conclude(
                    &candidate,
                    if passed {
                        Outcome::Passed
                    } else {
                        Outcome::Failed
                    },
                )?;
                for objection in &candidate.objections {
                    print::warning(format_args!(
                        "{}: {}",
                        Status::from(objection.outcome),
                        objection.message
                    ));
                }
                print::next(next_commands(stage.id(), outcome == Outcome::Passed));
                Ok(
                    json!({"id": stage.id(), "outcome": outcome, "digest": candidate.digest, "withheld": candidate.withheld}),
                )
            }
            Some(Kind::Direct(watch)) => Ok(json!({"sweep": watch.finish()?})),
            None => Ok(Value::Null),
        }
    }
}

impl Drop for Place {
    /// A run that was refused leaves no stage, and no sweep for the next start to report.
    fn drop(&mut self) {
        let ended = match self.kind.take() {
            Some(Kind::Staged(stage)) => discard(&self.host, *stage),
            Some(Kind::Direct(watch)) => watch.finish().map(drop),
            None => Ok(()),
        };
        if let Err(error) = ended {
            print::warning(format_args!("{error:#}"));
        }
    }
}
