//! A stage's trees as a sandbox's policy.

use std::path::Path;

use stockade_changes::{Mounts, Stage};
use stockade_confine::Root;
use stockade_sandbox::{Downloads, ErrorKind, Layer, Overlay, Policy, Sandbox};

use crate::error::{Result, refuse};
use crate::settings::Settings;

const SCRATCH: &str = "scratch";
/// In that, where the agent's overlays keep their writes.
const TURN: &str = "turn";

/// A policy that shows one of a stage's trees at the workspace's path.
pub(crate) struct View {
    policy: Policy,
    /// The folder that takes the overlays' writes, if it goes with this view.
    throwaway: Option<(Root, String)>,
}

impl View {
    /// The agent's own tree. What it writes to borrowed folders is there for its next turn.
    pub(crate) fn for_turn(stage: &Stage, policy: &Policy) -> Result<Self> {
        Ok(Self {
            policy: showing(stage, policy, &stage.mounts()?, &scratch(stage)?, TURN)?,
            throwaway: None,
        })
    }

    /// A copy for one check or one set-up. Stop its sandbox before dropping this.
    pub(crate) fn throwaway(stage: &Stage, mounts: &Mounts, policy: &Policy) -> Result<Self> {
        let (scratch, name) = (scratch(stage)?, format!("{:016x}", getrandom::u64()?));
        let view = Self {
            policy: showing(stage, policy, mounts, &scratch, &name)?,
            throwaway: Some((scratch, name)),
        };
        Ok(view.disposable())
    }

    /// Says that no later command of Stockade's takes up what is written to borrowed folders.
    pub(crate) fn disposable(mut self) -> Self {
        for overlay in &mut self.policy.overlays {
            overlay.disposable = true;
        }
        self
    }

    /// A copy for a set-up. What that downloads is kept, in place of what an earlier one on the same tree did.
    pub(crate) fn for_setup(
        stage: &Stage,
        mounts: &Mounts,
        policy: &Policy,
        on_candidate: bool,
    ) -> Result<Self> {
        let (mut view, scratch, name) = (
            Self::throwaway(stage, mounts, policy)?,
            scratch(stage)?,
            downloads(on_candidate),
        );
        scratch.create_dir_all(name)?;
        scratch.remove_all(name)?;
        view.policy.downloads = Some(Downloads::Keep(scratch.path().join(name)));
        Ok(view)
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // Whatever stays goes with the stage.
        let _ = self
            .throwaway
            .as_ref()
            .map(|(scratch, name)| scratch.remove_all(name));
    }
}

/// A set-up on the candidate may run the agent's code, so only that candidate's checks see its downloads.
fn downloads(on_candidate: bool) -> &'static str {
    if on_candidate {
        "candidate-downloads"
    } else {
        "downloads"
    }
}

/// A folder of the stage for what sandboxes write outside its trees.
pub(crate) fn scratch(stage: &Stage) -> Result<Root> {
    let records = Root::open_ambient(stage.records_folder()?)?.no_follow();
    records.create_dir_all(SCRATCH)?;
    Ok(records.open_dir(SCRATCH)?)
}

/// Frees that space, once no further turn can follow.
pub(crate) fn remove_scratch(stage: &Stage) -> Result<()> {
    scratch(stage)?;
    Ok(Root::open_ambient(stage.records_folder()?)?.remove_all(SCRATCH)?)
}

/// Drops what the agent wrote to its overlays.
pub(super) fn forget_overlays(stage: &Stage) -> Result<()> {
    let scratch = scratch(stage)?;
    scratch.create_dir_all(TURN)?;
    Ok(scratch.remove_all(TURN)?)
}

/// Removes the folders of a stage's records that hold nothing. The next turn makes them again.
pub(super) fn remove_empty(stage: &Stage) -> Result<()> {
    let scratch = scratch(stage)?;
    let lent = stage
        .candidate()?
        .borrowed
        .into_iter()
        .map(|path| path.as_path().to_owned());
    for store in lent.chain([".git/borrowed-objects", ".git/lfs"].map(Into::into)) {
        let store = Path::new(TURN).join(store);
        if scratch.remove_dir(store.join("upper")).is_ok() {
            scratch.remove_all(&store)?;
            let _ = store
                .ancestors()
                .skip(1)
                .try_for_each(|above| scratch.remove_dir(above));
        }
    }
    let _ = std::fs::remove_dir(scratch.path());
    let _ = std::fs::remove_dir(stage.records_folder()?);
    Ok(())
}

/// Refuses a grant through which a stage with only the history of `HEAD` would show the rest.
fn refuse_whole_history(stage: &Stage, policy: &Policy, is_mounted: bool) -> Result<()> {
    let workspace = stage.workspace();
    for (name, grants) in [
        ("read", &policy.read[..]),
        ("write", &policy.write),
        ("home", policy.home.as_slice()),
    ] {
        for grant in grants.iter().filter_map(|grant| grant.canonicalize().ok()) {
            // The copy lies over whatever a wider grant has at the workspace's path.
            let is_covered = |folder: &Path| {
                is_mounted && folder.starts_with(workspace) && workspace.starts_with(&grant)
            };
            let mut shown = stage
                .whole_history()
                .filter(|folder| folder.starts_with(&grant) && folder.exists());
            if let Some(folder) = shown.find(|folder| !is_covered(folder)) {
                refuse!(
                    "setting `{name}` {} would show {}, which has more than setting `history = head` allows; grant a narrower path",
                    grant.display(),
                    folder.display()
                );
            }
        }
    }
    Ok(())
}

fn showing(
    stage: &Stage,
    policy: &Policy,
    mounts: &Mounts,
    scratch: &Root,
    name: &str,
) -> Result<Policy> {
    refuse_whole_history(stage, policy, !mounts.overlays.is_empty())?;
    let mut policy = policy.clone().staged(&mounts.source);
    policy.hide.extend_from_slice(&mounts.hidden);
    let kept = scratch.path().join(downloads(mounts.is_set_up_anew));
    policy.downloads = kept.is_dir().then_some(Downloads::Show(kept));
    for lent in &mounts.overlays {
        let mut overlay = Overlay::new(&lent.source, &lent.path);
        overlay.removable = mounts.ignored.contains(&lent.path);
        // Build output is often too large for memory, but only there does --scratch bound it.
        if policy.limits.scratch.is_none() {
            let store = Path::new(name).join(&lent.path);
            scratch.create_dir_all(&store)?;
            overlay.store = Some(scratch.path().join(store));
        }
        policy.overlays.push(overlay);
    }
    Ok(policy)
}

/// Whether this backend can lay an overlay whose writes go to the state folder.
pub(super) fn overlays_work(settings: &Settings) -> Result<bool> {
    super::store(&settings.scope)?.with_temporary_folder(|folder| {
        for name in ["tree/at", "lower", "store"] {
            std::fs::create_dir_all(folder.join(name))?;
        }
        let mut overlay = Overlay::new(folder.join("lower"), "at");
        (overlay.store, overlay.disposable) = (Some(folder.join("store")), true);
        let mut policy = bare(settings)?.staged(folder.join("tree"));
        policy.overlays.push(overlay);
        can_mount_overlays(settings, policy)
    })?
}

/// Whether it shows a copy at the workspace's path.
pub(super) fn can_mount(settings: &Settings) -> Result<bool> {
    let mut policy = bare(settings)?;
    policy.workspace = None;
    let sandbox = Sandbox::start_on(&policy, &settings.scope.host)?;
    Ok(sandbox.report().has(Layer::MountNamespace))
}

/// Whether it can lay the overlays of this very stage.
pub(super) fn can_show(settings: &Settings, stage: &Stage) -> Result<bool> {
    let view = View::throwaway(stage, &stage.mounts()?, &bare(settings)?)?;
    Ok(view.policy.overlays.is_empty() || can_mount_overlays(settings, view.policy.clone())?)
}

fn bare(settings: &Settings) -> Result<Policy> {
    let mut policy = Policy::new(settings.workspace()?);
    (policy.backend, policy.toolchains, policy.caches) = (settings.sandbox.backend, false, false);
    Ok(policy)
}

/// An error means that the sandbox does not start without the overlays either.
fn can_mount_overlays(settings: &Settings, mut policy: Policy) -> Result<bool> {
    match Sandbox::start_on(&policy, &settings.scope.host) {
        Err(error) if error.kind() == ErrorKind::Unenforceable => {
            policy.overlays.clear();
            Sandbox::start_on(&policy, &settings.scope.host)?;
            Ok(false)
        }
        started => Ok(started.map(|_| true)?),
    }
}
