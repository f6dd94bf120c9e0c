//! Landlock rules. The ruleset is made here and filled by the init, which can open the sandbox's paths.

use super::script::{Script, Step};
use crate::{Error, Layer, Report, Result, view::Grant};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr,
    RulesetError, Scope,
};
use std::{os::fd::OwnedFd, path::Path};

/// The versions of Landlock that brought what we depend on.
pub(super) const RENAMES: u32 = 2;
pub(super) const TRUNCATION: u32 = 3;
const PORTS: u32 = 4;
pub(super) const SCOPES: u32 = 6;
pub(super) const PATH_SOCKETS: u32 = 9;

pub(super) struct Rules {
    abi: u32,
    /// Empty if only the scopes are used.
    handled: BitFlags<AccessFs>,
    /// Whether the kernel is to refuse every TCP `bind` and `connect` that a command makes itself.
    pub(super) closes_ports: bool,
    script: Script,
}

impl Rules {
    pub(super) fn new(abi: u32, with_files: bool) -> Self {
        let handled = if with_files {
            AccessFs::from_all(ABI::from(abi as i32))
        } else {
            BitFlags::EMPTY
        };
        Self {
            abi,
            handled,
            closes_ports: false,
            script: Script::default(),
        }
    }

    pub(super) fn grant(&mut self, path: &Path, grant: Grant, dir: bool) {
        let read = AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir;
        // A socket made inside needs no right, so only a socket grant gives one.
        let never = AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::IoctlDev;
        self.allow(
            path,
            dir,
            match grant {
                Grant::Read => read,
                Grant::Write => self.handled & !never,
                Grant::Device => {
                    read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev
                }
                Grant::Socket => AccessFs::ResolveUnix.into(),
            },
        );
    }

    pub(super) fn allow(&mut self, path: &Path, dir: bool, access: BitFlags<AccessFs>) {
        let fitting = if dir {
            self.handled
        } else {
            self.handled & AccessFs::from_file(ABI::from(self.abi as i32))
        };
        if access.intersects(fitting) {
            self.script
                .push(Step::Allow(path.to_owned(), (access & fitting).bits()));
        }
    }

    /// Adds the last steps of every setup, and returns the ruleset that they need. `filter` must install one filter, or fail.
    pub(super) fn finish(
        self,
        filter: Script,
        script: &mut Script,
        report: &mut Report,
    ) -> Result<Option<OwnedFd>> {
        let ruleset = self.ruleset().map_err(|cause| {
            Error::unenforceable(format!(
                "the kernel offers Landlock but refuses a ruleset: {cause}"
            ))
        })?;
        let layers = [
            (Layer::Landlock, !self.handled.is_empty()),
            (Layer::LandlockScopes, self.abi >= SCOPES),
            (
                Layer::LandlockSockets,
                self.handled.contains(AccessFs::ResolveUnix),
            ),
        ];
        script.append(self.script);
        script.push(Step::DropPrivilege);
        report.layers.extend([
            Layer::Init,
            Layer::NoCapabilities,
            Layer::NoNewPrivileges,
            Layer::Seccomp,
        ]);
        if ruleset.is_some() {
            script.push(Step::Landlock);
            report.landlock_abi = Some(self.abi);
            report.layers.extend(
                layers
                    .into_iter()
                    .filter_map(|(layer, applied)| applied.then_some(layer)),
            );
        }
        script.append(filter);
        Ok(ruleset)
    }

    fn ruleset(&self) -> Result<Option<OwnedFd>, RulesetError> {
        if self.handled.is_empty() && self.abi < SCOPES {
            return Ok(None);
        }
        // The crate's default would quietly leave out what the kernel lacks.
        let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if !self.handled.is_empty() {
            ruleset = ruleset.handle_access(self.handled)?;
        }
        if self.closes_ports && self.abi >= PORTS {
            ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
        }
        if self.abi >= SCOPES {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal)?;
        }
        Ok(ruleset.create()?.into())
    }
}
