//! A session with no task: in the checkout under a sweep, or on a private copy that is reviewed afterwards.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};
use stockade_changes::{Outcome, Stage, Status};
use stockade_envguard::Recheck;
use stockade_sandbox::{Exit, HeadStart, Sandbox};

use super::{Session, network_plan};
use crate::agent::permissions::Permits;
use crate::config::SavedConfig;
use crate::error::{Error, ErrorKind, Result, refuse};
use crate::harness::Harness;
use crate::network::NetworkReport;
use crate::report_file::{FORMAT_VERSION, ReportFile};
use crate::scope::Scope;
use crate::settings::Settings;
use crate::staging::{self, View, Watch, find};

const TIMED_OUT: u8 = 124;
const REFUSED: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A [`Session`] that belongs to no task. If it is dropped, a checkout is still swept, and a private copy is discarded.
#[derive(derive_more::Debug)]
#[must_use]
pub struct Standalone {
    // Its processes must be gone before its place is swept.
    session: Session,
    place: SessionTree,
    report_file: ReportFile,
    has_timeout: bool,
    /// `None` unless it is a pool's, and one like it can be started ahead of its use.
    pub(crate) inputs: Option<Inputs>,
    /// Is dropped once it has been swept.
    #[debug(skip)]
    pub(crate) after_end: Option<Box<dyn Send + Sync>>,
}

/// Where a session's guards and settings were read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Inputs {
    pub(crate) workspace: PathBuf,
    /// The granted paths, and the files of settings but git's. They need not exist.
    pub(crate) files: Vec<PathBuf>,
}

impl Inputs {
    /// `None` if starting early would show: time would pass, something would be taken, or another machine would be asked.
    fn of(settings: &Settings) -> Option<Self> {
        let (options, policy) = (&settings.options, &settings.sandbox);
        let shows = settings.is_staged(false)
            || policy.limits.timeout.is_some()
            || !policy.publish.is_empty()
            || settings.image.is_some()
            || options.login == Some(true)
            || options.authorizer.is_some()
            || options.report.is_some();
        let workspace = policy.workspace.clone().filter(|_| !shows)?;
        let lists = [
            &policy.read,
            &policy.write,
            &policy.socket,
            &policy.device,
            &policy.tools,
            &policy.private,
        ];
        let granted = lists
            .into_iter()
            .flatten()
            .chain(&policy.home)
            .chain(policy.rootfs.iter().map(|it| &it.path));
        let granted = granted.map(|path| settings.scope.host.current_dir().join(path));
        let files = granted.chain(settings.source_files()).collect();
        Some(Self { workspace, files })
    }
}

/// Who a session is started for.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    Caller,
    /// The caller of a pool, which may then start another like it.
    Pool,
    /// Nobody yet. Its settings must still come from here.
    Spare(&'a Inputs),
}

/// How a [`Standalone`] session ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Ended {
    /// The code that a shell would give: the command's, or 124 timed out, 125 refused, 126 not executable, 127 not found.
    pub exit_code: u8,
    /// What was enforced, reached and changed. It is redacted.
    pub report: Value,
    /// The id of the staged work and whether it passed, if the session was staged.
    pub staged: Option<(String, bool)>,
    /// Whether it was staged, and left no commit and no change, not even a withheld one.
    pub unchanged: bool,
}

impl Harness {
    /// Starts a session in the checkout itself, or on a private copy if the config says `staged`.
    pub fn open(&self) -> Result<Standalone> {
        self.open_for(Purpose::Caller)
    }

    /// As [`open`](Self::open), and notes where the session's settings came from.
    pub(crate) fn open_pooled(&self) -> Result<Standalone> {
        self.open_for(Purpose::Pool)
    }

    /// Starts a session that nobody has asked for yet, if the settings still come from `inputs`. It is not swept unless it
    /// [begins](Standalone::begin), since only the operator can have changed anything until then.
    pub(crate) fn open_early(&self, inputs: &Inputs) -> Result<Standalone> {
        self.open_for(Purpose::Spare(inputs))
    }

    /// Begins the sandbox before any file of settings is read, unless the config already shows that it would not serve.
    fn head_start(&self) -> HeadStart {
        const UNUSUAL: &[&str] = &[
            "backend", "network", "image", "rootfs", "profile", "memory", "pids", "cpus",
        ];
        let mut given = self.config.given.iter();
        match self.default_limits || given.any(|(name, _)| UNUSUAL.contains(&&**name)) {
            true => HeadStart::default(),
            false => HeadStart::begin(),
        }
    }

    fn open_for(&self, purpose: Purpose<'_>) -> Result<Standalone> {
        let head = self.head_start();
        self.run(|scope| {
            let mut settings = match self.default_limits {
                true => Settings::new(&self.config, scope)?,
                false => Settings::unlimited(&self.config, scope)?,
            };
            let inputs = match purpose {
                Purpose::Caller => None,
                _ => Inputs::of(&settings),
            };
            if matches!(purpose, Purpose::Spare(expected) if Some(expected) != inputs.as_ref()) {
                refuse!("the settings have changed");
            }
            let permits = Permits::new(&mut settings)?;
            let network_plan = network_plan(&settings, permits.secret())?;
            settings.sandbox.gateway = network_plan.has_gateway();
            // Nothing may ask a permission, but a policy that names an authorizer means that nothing starts without it.
            permits.require_authorizer()?;
            let report_file = ReportFile::create(settings.options.report.as_deref(), scope)?;
            let has_timeout = settings.sandbox.limits.timeout.is_some();
            let config = SavedConfig::of(&settings.config, &network_plan.redactor);
            let (mut place, sandbox) = SessionTree::start(head, &settings, config).map_err(
                |error| match error.cause() {
                    Some(cause) if has_timeout && has_ended(cause) => Error::new(
                        ErrorKind::TimedOut,
                        "the time was up before the sandbox had started; raise setting `timeout`",
                    ),
                    _ => error,
                },
            )?;
            place.has_begun = !matches!(purpose, Purpose::Spare(_));
            let mut session = Session::start(&settings, &permits, sandbox, network_plan)?;
            session
                .folder
                .extend(settings.image.and_then(|image| image.workdir));
            Ok(Standalone {
                session,
                place,
                report_file,
                has_timeout,
                inputs,
                after_end: None,
            })
        })
    }
}

fn has_ended(error: &stockade_sandbox::Error) -> bool {
    error.kind() == stockade_sandbox::ErrorKind::Ended
}

impl Deref for Standalone {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Standalone {
    pub(crate) fn begin(&mut self) {
        self.place.has_begun = true;
    }

    /// Ends every process, then sweeps the checkout or collects the copy's changes. No check has passed those.
    pub fn end(self) -> Result<Ended> {
        let scope = self.session.scope.clone();
        scope.redacting(|| self.finish(None))
    }

    /// As [`end`](Self::end), for a session that ran one command. A private copy passes if that succeeded.
    pub fn end_after(self, command: stockade_sandbox::Result<Exit>) -> Result<Ended> {
        let scope = self.session.scope.clone();
        let ended = scope.redacting(|| self.finish(Some(&command)))?;
        match command {
            Ok(exit) => {
                if let Some(limit) = exit.limit {
                    scope.note(format_args!(
                        "the command {exit}; raise setting `{limit}` to give it more"
                    ));
                }
            }
            Err(error) if ended.exit_code == REFUSED => {
                return scope.redacting(|| Err(error.into()));
            }
            Err(error) => scope.error(error),
        }
        Ok(ended)
    }

    fn finish(self, command: Option<&stockade_sandbox::Result<Exit>>) -> Result<Ended> {
        use stockade_sandbox::ErrorKind::{NotExecutable, NotFound};
        let exit_code = match command {
            None => 0,
            Some(Ok(exit)) => exit.shell_code(),
            Some(Err(error)) if error.kind() == NotFound => NOT_FOUND,
            Some(Err(error)) if error.kind() == NotExecutable => NOT_EXECUTABLE,
            Some(Err(error)) if self.has_timeout && has_ended(error) => TIMED_OUT,
            Some(Err(_)) => REFUSED,
        };
        let outcome = match command {
            None => Outcome::Inconclusive,
            Some(_) if exit_code == 0 => Outcome::Passed,
            Some(_) => Outcome::Failed,
        };
        let (scope, place) = (self.session.scope.clone(), self.place);
        let (sandbox, traffic) = self.session.stop()?;
        let (mut report, hints) = (json!(sandbox.report()), sandbox.hints());
        let Left {
            changes,
            staged,
            unchanged,
        } = place.finish(sandbox, &traffic, outcome)?;
        if let Some((id, _)) = &staged {
            staging::fold_older(&scope, id);
        }
        (report["exit_code"], report["exit"]) = (
            json!(exit_code),
            json!(command.and_then(|ended| ended.as_ref().ok())),
        );
        (report["egress"], report["login"], report["changes"]) =
            (json!(traffic.egress), json!(traffic.login), changes);
        let mut report = traffic.redacted(report)?;
        self.report_file.write(report.clone(), &scope)?;
        report["version"] = json!(FORMAT_VERSION);
        // Many tools try the network, and do well without.
        let hints = hints
            .iter()
            .filter(|hint| exit_code != 0 || hint.code != "no-network");
        let is_hinted = hints.clone().any(|hint| hint.code == "own-sandbox");
        hints.for_each(|hint| scope.note(&hint.message));
        if !is_hinted && matches!(command, Some(Ok(exit)) if exit.needs_nesting) {
            scope.note(
                "the command seems to build a sandbox of its own; setting `nested` allows that",
            );
        }
        Ok(Ended {
            exit_code,
            report,
            staged,
            unchanged,
        })
    }
}

/// What a session left in its tree.
#[derive(Default)]
struct Left {
    /// For the report.
    changes: Value,
    staged: Option<(String, bool)>,
    unchanged: bool,
}

/// Where a session works.
#[derive(Debug)]
struct SessionTree {
    scope: Scope,
    kind: Option<Kind>,
    /// Whether anyone could have run a command.
    has_begun: bool,
}

#[derive(Debug)]
enum Kind {
    Staged(Box<Stage>),
    Direct(Box<Watch>),
}

impl SessionTree {
    /// Stages the workspace, or starts to watch it, and starts a sandbox there.
    fn start(head: HeadStart, settings: &Settings, config: SavedConfig) -> Result<(Self, Sandbox)> {
        let place = |kind| Self {
            scope: settings.scope.clone(),
            kind: Some(kind),
            has_begun: false,
        };
        if !settings.is_staged(false) {
            staging::refuse_direct(settings)?;
            let (watch, sandbox) = Watch::start_during(settings, |cue| {
                settings.start_during(head, &settings.sandbox, cue)
            })?;
            return Ok((place(Kind::Direct(Box::new(watch))), sandbox?));
        }
        // A command's own status decides, so there is no check for an edit to rig.
        let stage = staging::stage(
            settings,
            staging::options(settings)?.allow_runner_edits(true),
        )?;
        let sandbox = View::for_turn(&stage, &settings.sandbox).and_then(|view| {
            let sandbox = settings.start_during(head, view.disposable().policy(), &|| ())?;
            let mut confinement = crate::facts::confinement("command", sandbox.report());
            confinement.hosts = crate::network::reachable(settings, None);
            let origin = find::CommandOrigin {
                config,
                folder: settings.folder.clone().into(),
                sandbox: confinement,
                succeeded: false,
            };
            find::record_command(&stage, settings, origin).map(|()| sandbox)
        });
        Ok((place(Kind::Staged(Box::new(stage))), sandbox?))
    }

    /// Seals or sweeps, once the sandbox has stopped.
    fn finish(
        mut self,
        stopped: Arc<Sandbox>,
        traffic: &NetworkReport,
        outcome: Outcome,
    ) -> Result<Left> {
        let mut stage = match self.kind.take() {
            Some(Kind::Staged(stage)) => stage,
            // The sandbox's temporary folders are removed meanwhile.
            Some(Kind::Direct(watch)) => {
                let changes = json!({"sweep": watch.finish()?});
                return Ok(Left {
                    changes,
                    ..Left::default()
                });
            }
            None => return Ok(Left::default()),
        };
        // Its overlays are on the stage's folders.
        drop(stopped);
        find::record_end(
            &stage,
            self.scope.hosts.allowed(),
            outcome == Outcome::Passed,
        )?;
        staging::remove_scratch(&stage)?;
        let secrets = (traffic.login != Some(Recheck::Unreadable)).then_some(&traffic.redactor);
        let candidate = staging::seal(&self.scope, &mut stage, secrets)?;
        let outcome = stage.conclude(&candidate, outcome)?;
        for objection in &candidate.objections {
            self.scope.warning(format_args!(
                "{}: {}",
                Status::from(objection.outcome),
                objection.message
            ));
        }
        let changes = json!({"id": stage.id(), "outcome": outcome, "digest": candidate.digest, "withheld": candidate.withheld});
        Ok(Left {
            changes,
            staged: Some((stage.id().to_owned(), outcome == Outcome::Passed)),
            unchanged: candidate.changes.is_empty()
                && candidate.withheld.is_empty()
                && candidate.commits == 0
                && !candidate.has_set_aside(),
        })
    }
}

impl Drop for SessionTree {
    /// A session that was refused or dropped leaves no stage, and no sweep for the next start to report.
    fn drop(&mut self) {
        let ended = match self.kind.take() {
            Some(Kind::Staged(stage)) => staging::discard(&self.scope, *stage),
            Some(Kind::Direct(watch)) if self.has_begun => watch.finish().map(drop),
            Some(Kind::Direct(watch)) => watch.abandon(),
            None => Ok(()),
        };
        if let Err(error) = ended {
            self.scope.warning(error);
        }
    }
}
