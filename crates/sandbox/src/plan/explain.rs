//! Puts a plan's entry into words.

use super::{
    Plan,
    pattern::Patterns,
    protect::is_protected_name,
    view::{Entry, Grant, Kind, Rule},
};
use crate::{Access, Explanation, Policy, Result, files::resolve_through};
use std::{os::unix::fs::FileTypeExt, path::Path};

impl Plan {
    pub(crate) fn explain(&self, policy: &Policy, path: &Path) -> Result<Explanation> {
        // The host's /proc and /dev have links that mean something else inside.
        let own = self
            .view
            .governing(path)
            .is_some_and(|(_, entry)| matches!(entry.kind, Kind::Proc | Kind::Mask));
        let resolved = resolve_through(path, |part| match self.view.source(part) {
            _ if own => Path::new("/").to_owned(),
            Some(source) if !part.starts_with(&self.home) || policy.home.is_none() => source,
            _ => part.to_owned(),
        });
        let path = resolved.path;
        let quoted = |path: &Path| {
            shlex::try_quote(&path.to_string_lossy())
                .map_or_else(|_| format!("{path:?}"), String::from)
        };
        let relative = self
            .workspace
            .as_ref()
            .and_then(|workspace| path.strip_prefix(workspace).ok());
        let pattern = relative
            .map(|relative| quoted(&Path::new("/").join(relative)))
            .unwrap_or_default();
        let kind = resolved.found.map(|found| found.file_type());
        let whole = quoted(&path);
        let grant = match kind {
            Some(kind) if kind.is_socket() => format!("--socket {whole} lets it connect"),
            Some(kind) if kind.is_char_device() || kind.is_block_device() => {
                format!("--device {whole} brings it in")
            }
            _ => format!("--read {whole} shows the host's; --write {whole} makes it writable"),
        };
        let Some((top, entry)) = self.view.governing(&path) else {
            let leads_in = self.view.beneath(&path).next().is_some();
            let (access, rule) = if leads_in {
                (Access::Hidden, "it holds only what is granted beneath it")
            } else {
                (Access::Absent, "nothing grants it")
            };
            return Ok(Explanation {
                path,
                access,
                rule: rule.into(),
                change: Some(grant),
            });
        };
        let mut access = access(entry);
        let writable = Some(format!("--write {whole} makes it writable"));
        let top = top.display();
        let (mut rule, mut change) = match &entry.rule {
            Rule::System => (format!("{top} is a system tree"), writable),
            Rule::Image => (
                format!("{top} comes from the --rootfs image"),
                Some(grant.clone()),
            ),
            Rule::Own if path.starts_with("/proc") => {
                ("the sandbox has its own /proc".into(), None)
            }
            Rule::Own => (
                format!("the sandbox has its own {top}"),
                Some(grant.clone()),
            ),
            Rule::RootOnly => (
                format!("only root can use {top}, and root starts this sandbox"),
                (!path.starts_with("/proc")).then(|| grant.clone()),
            ),
            Rule::Credential => (
                format!("{top} is shown without the lines that may be credentials"),
                Some(grant.clone()),
            ),
            Rule::Home => (
                "the home folder is an empty one".into(),
                Some(format!("{grant}; --home DIR keeps the sandbox's")),
            ),
            Rule::KeptHome => (
                "the home folder is the one that --home names".into(),
                Some(grant.clone()),
            ),
            Rule::Toolchain if access == Access::Throwaway => (
                format!("{top} is replaced, to leave its credentials out"),
                Some(grant.clone()),
            ),
            Rule::Toolchain => (format!("{top} belongs to a toolchain"), writable),
            Rule::Cache => (
                format!("{top} is a package cache"),
                Some(format!("--write {whole} keeps the writes")),
            ),
            Rule::Workspace | Rule::GitFolder if policy.read_only => {
                ("--read-only covers the workspace".into(), writable)
            }
            Rule::Workspace if relative.is_some_and(|relative| relative.as_os_str().is_empty()) => {
                (
                    "it is the workspace".into(),
                    Some("--read-only makes it read-only".into()),
                )
            }
            Rule::Workspace => (
                format!("it is in the workspace, {top}"),
                Some(format!(
                    "--protect {pattern} makes it read-only; --hide {pattern} hides it"
                )),
            ),
            Rule::GitFolder => (
                format!("{top} is the workspace's git folder"),
                Some("--read-only makes it read-only".into()),
            ),
            Rule::Overlay => (format!("{top} is borrowed from the checkout"), None),
            Rule::Granted(flag) => (
                format!("{flag} {top}"),
                if access == Access::Read {
                    writable
                } else {
                    Some("leave that grant out".into())
                },
            ),
            Rule::Protected(by) => (
                by.as_ref().map_or_else(
                    || format!("{top} is protected by default: the host would run or obey it"),
                    |by| format!("--protect {by}"),
                ),
                relative.map(|_| format!("--unprotect {pattern} makes it writable")),
            ),
            Rule::Unprotected => (
                "--unprotect lifts its protection".into(),
                Some("leave that pattern out".into()),
            ),
            Rule::Hidden(by) => (
                format!("--hide {by}"),
                Some("leave that pattern out".into()),
            ),
            Rule::Private => (
                format!("{top} is Stockade's own, which no grant uncovers"),
                None,
            ),
            Rule::HostSocket => ("it is a socket of the host".into(), Some(grant.clone())),
        };
        let from_host = matches!(entry.kind, Kind::Host { .. });
        if kind.is_some_and(|kind| kind.is_socket()) && from_host && access != Access::Use {
            (access, rule, change) = (
                Access::Hidden,
                "it is a socket of the host".into(),
                Some(grant),
            );
        } else if let Some(relative) =
            relative.filter(|_| kind.is_none() && access == Access::Write)
        {
            let named = [("--hide", &policy.hide), ("--protect", &policy.protect)]
                .map(|(flag, texts)| Patterns::new(flag, texts));
            let mut guarded = policy.default_protections && relative.iter().any(is_protected_name);
            for patterns in named {
                guarded |= patterns?.covering(relative).is_some();
            }
            if guarded {
                rule += "; the kernel guards only paths that exist when the sandbox starts, and this one does not";
                change = Some("create it first, or work on a staged copy".into());
            }
        }
        Ok(Explanation {
            path,
            access,
            rule,
            change,
        })
    }
}

fn access(entry: &Entry) -> Access {
    match (&entry.kind, &entry.rule) {
        (_, Rule::Hidden(_) | Rule::Credential) | (Kind::Mask | Kind::Blank, _) => Access::Hidden,
        (
            Kind::Host {
                grant: Grant::Write,
                ..
            },
            _,
        ) => Access::Write,
        (
            Kind::Host {
                grant: Grant::Device | Grant::Socket,
                ..
            }
            | Kind::Terminals,
            _,
        ) => Access::Use,
        (Kind::Scratch | Kind::Overlay { .. }, _)
        | (Kind::File(_), Rule::Home | Rule::Toolchain) => Access::Throwaway,
        (
            Kind::Host {
                grant: Grant::Read, ..
            }
            | Kind::File(_)
            | Kind::Link(_)
            | Kind::Proc
            | Kind::ProcReadOnly,
            _,
        ) => Access::Read,
    }
}
