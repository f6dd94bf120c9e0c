//! The sweep around a run in the checkout itself.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use stockade_changes::{Guard, Store, Sweep, SweepOptions, SweepReport};
use stockade_confine::DEFAULT_PROTECTED;
use stockade_sandbox::{Backend, HeldReadOnly, Policy};

use crate::error::{Context, Result};
use crate::join::join_on_cue;
use crate::scope::Scope;
use crate::settings::Settings;

/// The workspace's protected bytes, as they were before a run.
#[derive(Debug)]
#[must_use = "nothing is swept before `finish`"]
pub(crate) struct Watch {
    scope: Scope,
    sweep: Option<Sweep>,
    /// Every sandbox that can write the workspace meanwhile must be in this list.
    held: Arc<Mutex<Vec<(Backend, HeldReadOnly)>>>,
    /// How many in it had ended before the watch began.
    earlier: usize,
}

impl Watch {
    pub(crate) fn start(settings: &Settings) -> Result<Self> {
        Self::start_during(settings, |_| ()).map(|(watch, ())| watch)
    }

    /// Records them while `work` is done, which must leave the workspace alone. It gives the cue to begin.
    pub(crate) fn start_during<T>(
        settings: &Settings,
        work: impl FnOnce(&dyn Fn()) -> T,
    ) -> Result<(Self, T)> {
        let policy = settings.guarded(&settings.sandbox);
        let workspace = settings.workspace()?;
        let earlier = settings
            .held
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .len();
        let watching = |sweep| Self {
            scope: settings.scope.clone(),
            sweep,
            held: settings.held.clone(),
            earlier,
        };
        // The sandbox has the better words for a workspace that it will refuse.
        if policy.read_only
            || !workspace.is_dir()
            || settings.scope.host.home().is_some_and(|home| {
                workspace
                    .canonicalize()
                    .is_ok_and(|real| home.starts_with(real))
            })
        {
            return Ok((watching(None), work(&|| ())));
        }
        let store = super::store(&settings.scope)
            .context("what a run plants in the workspace could not be swept, so none starts")?;
        super::find::recover(&settings.scope, &store, workspace);
        let options = SweepOptions::new()
            .hide(&policy.hide)
            .protect(&policy.protect)
            .unprotect(exceptions(&policy));
        let watch = || {
            let interrupted = store.interrupted_sweeps(workspace);
            interrupted.map(|reports| (reports, store.watch(workspace, options)))
        };
        let (watched, done) = join_on_cue(watch, work);
        let (interrupted, watched) = watched?;
        interrupted
            .iter()
            .for_each(|report| show(&settings.scope, report));
        let sweep = watched.context("cannot record the protected files for the sweep")?;
        Ok((watching(Some(sweep)), done))
    }

    /// Takes in the sandboxes of other settings, which share the workspace.
    pub(crate) fn cover(&self, settings: &mut Settings) {
        settings.held = self.held.clone();
    }

    /// Forgets them, when nothing was run.
    pub(crate) fn abandon(self) -> Result<()> {
        Ok(self.sweep.map_or(Ok(()), Sweep::abandon)?)
    }

    /// Sweeps, once the run's processes are gone, and says what was found.
    pub(crate) fn finish(self) -> Result<Option<SweepReport>> {
        let held =
            self.held.lock().unwrap_or_else(PoisonError::into_inner)[self.earlier..].to_vec();
        let guard = |path: &Path| {
            if held
                .iter()
                .any(|(backend, _)| *backend == Backend::Landlock)
            {
                Guard::Absent
            } else if !held.is_empty() && held.iter().all(|(_, paths)| paths.contains(path)) {
                Guard::Held
            } else {
                Guard::Unknown
            }
        };
        let report = self
            .sweep
            .map(|sweep| sweep.finish_with(guard))
            .transpose()
            .context("the sweep failed, so look for what the run may have planted")?;
        report.iter().for_each(|report| show(&self.scope, report));
        Ok(report)
    }
}

/// The patterns that the operator has taken the protection off.
pub(super) fn exceptions(policy: &Policy) -> impl Iterator<Item = &str> {
    let lifted = DEFAULT_PROTECTED.iter().copied().filter(|pattern| {
        !policy.default_protections && !policy.protect.iter().any(|kept| kept == pattern)
    });
    policy.unprotect.iter().map(String::as_str).chain(lifted)
}

pub(super) fn report_interrupted(scope: &Scope, store: &Store, workspace: &Path) -> Result<()> {
    store
        .interrupted_sweeps(workspace)?
        .iter()
        .for_each(|report| show(scope, report));
    Ok(())
}

fn show(scope: &Scope, report: &SweepReport) {
    // A line that is indented belongs to the one before it.
    let text = report.to_string();
    for finding in Vec::from_iter(text.lines()).chunk_by(|_, next| next.starts_with(' ')) {
        scope.warning(finding.join("\n"));
    }
}
