//! Puts a plan's entry into words.

use super::{
    Plan,
    pattern::Patterns,
    view::{Entry, Grant, Hiding, Kind, Rule},
};
use crate::{Access, Explanation, Policy, Result, files::resolve_through};
use std::{
    fs::FileType,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

/// What can be done, the rule, and what changes it.
type Verdict = (Access, String, Option<String>);

/// The path being explained.
struct Subject {
    path: PathBuf,
    /// What the host has there.
    kind: Option<FileType>,
    /// What to make writable: a file is often saved by renaming another over it.
    to_write: PathBuf,
}

fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).map_or_else(|_| format!("{path:?}"), String::from)
}

impl Subject {
    /// The setting that would bring the host's own in.
    fn grant(&self) -> Option<String> {
        let whole = quoted(&self.path);
        Some(match self.kind {
            Some(kind) if kind.is_socket() => format!("setting `socket = {whole}` lets it connect"),
            Some(kind) if kind.is_char_device() || kind.is_block_device() => {
                format!("setting `device = {whole}` brings it in")
            }
            _ => format!(
                "setting `read = {whole}` shows the host's; setting `write = {}` makes it writable",
                quoted(&self.to_write)
            ),
        })
    }
}

impl Plan {
    /// Explains a path, for a backend with mounts or for one without.
    pub(crate) fn explain(
        &self,
        policy: &Policy,
        path: &Path,
        mounts: bool,
    ) -> Result<Explanation> {
        // The host's /proc and /dev have links that mean something else inside.
        let own = self
            .view
            .governing(path)
            .is_some_and(|(_, entry)| matches!(entry.kind, Kind::Proc | Kind::Mask));
        // A generated file stands where the host may have a link.
        let is_generated = |part: &Path| {
            let found = self.view.governing(part).filter(|_| mounts);
            found.is_some_and(|(top, entry)| top == part && matches!(entry.kind, Kind::File(_)))
        };
        // A kept home has its own folder where the operator's has a link, unless a link in the view leads on.
        let is_linked =
            (self.view.governing(path)).is_some_and(|(_, it)| matches!(it.kind, Kind::Link(_)));
        let is_kept_folder =
            |part: &Path| mounts && !is_linked && self.view.in_kept_home(part) && part.is_symlink();
        let resolved = resolve_through(path, |part| match self.view.source(part) {
            _ if own => Path::new("/").to_owned(),
            _ if is_generated(part) || is_kept_folder(part) => Path::new("/").to_owned(),
            Some(source) if !self.view.in_kept_home(part) => source,
            _ => part.to_owned(),
        });
        // One file is no reason to open the whole home.
        let folder = (resolved.path.parent())
            .filter(|parent| !resolved.is_dir() && !self.home.starts_with(parent));
        let subject = Subject {
            to_write: folder.unwrap_or(&resolved.path).to_owned(),
            path: resolved.path,
            kind: resolved.found.map(|found| found.file_type()),
        };
        let (access, rule, change) = self.judge(policy, &subject, mounts)?;
        Ok(Explanation {
            path: subject.path,
            access,
            rule,
            change,
        })
    }

    fn judge(&self, policy: &Policy, subject: &Subject, mounts: bool) -> Result<Verdict> {
        let path = &subject.path;
        let absent = if mounts {
            Access::Absent
        } else {
            Access::Hidden
        };
        let leads_in = self.view.beneath(path).next().is_some();
        if let Some(private) = self
            .private
            .iter()
            .find(|private| path.starts_with(private))
        {
            return Ok((
                Access::Hidden,
                format!("{} is private, and no grant uncovers it", private.display()),
                None,
            ));
        }
        let Some((top, entry)) = self.view.governing(path) else {
            return Ok(match leads_in && mounts {
                true => (
                    Access::Hidden,
                    "it holds only what is granted beneath it".into(),
                    subject.grant(),
                ),
                false => (absent, "nothing grants it".into(), subject.grant()),
            });
        };
        let (access, (rule, change)) = (access(entry), self.reason(policy, subject, top, entry));
        let from_host = matches!(entry.kind, Kind::Host { .. });
        Ok(match (&entry.kind, &entry.rule) {
            _ if from_host && access != Access::Use && subject.kind.is_some_and(|kind| kind.is_socket()) => {
                (Access::Hidden, "it is a socket of the host".into(), subject.grant())
            }
            (_, Rule::Protected(_)) if !mounts => {
                (Access::Write, "the landlock backend cannot protect it; a change is only swept afterwards".into(), Some("setting `staged` keeps the checkout out of reach".into()))
            }
            (Kind::Overlay { .. }, Rule::Image) if subject.kind.is_none() && !leads_in => (absent, "the image lacks it; if it is made, it is thrown away".into(), change),
            (Kind::Overlay { .. }, _) if !mounts => (Access::Read, format!("{rule}, which the landlock backend shows in part, and only offline"), change),
            (Kind::Host { .. } | Kind::Proc | Kind::ProcReadOnly, _) if access != Access::Write || subject.kind.is_some() => (access, rule, change),
            (Kind::File(_), Rule::Own) if !mounts => (access, "it is a system file".into(), None),
            _ if !mounts && !from_host => (absent, "the landlock backend denies it; $HOME and $TMPDIR name folders of the sandbox's own".into(), subject.grant()),
            (Kind::Scratch, _) if subject.kind.is_some() && path != top && !leads_in => (absent, rule, change),
            (Kind::Host { .. }, _) if subject.kind.is_none() && self.hiding.iter().any(|hiding| path.ancestors().any(|above| hiding.hides(above))) => {
                (Access::Hidden, "a hidden pattern covers it, so it is masked when it is created".into(), Some("leave that pattern out".into()))
            }
            _ if access == Access::Write && self.would_guard(policy, path)? => {
                let rule = format!("{rule}; the kernel guards only paths that exist when the sandbox starts, and this one does not");
                (access, rule, Some("create it first, or work on a staged copy".into()))
            }
            _ => (access, rule, change),
        })
    }

    pub(super) fn in_workspace<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(self.workspace.as_ref()?).ok()
    }

    fn would_guard(&self, policy: &Policy, path: &Path) -> Result<bool> {
        let Some(relative) = self.in_workspace(path) else {
            return Ok(false);
        };
        Ok(
            policy.default_protections && relative.iter().any(stockade_git::is_protected_name)
                || Patterns::new("hide", &policy.hide)?
                    .covering(relative)
                    .is_some()
                || Patterns::new("protect", &policy.protect)?
                    .covering(relative)
                    .is_some(),
        )
    }

    /// An entry's rule, and what changes it.
    fn reason(
        &self,
        policy: &Policy,
        subject: &Subject,
        top: &Path,
        entry: &Entry,
    ) -> (String, Option<String>) {
        let path = &subject.path;
        let pattern = |path| {
            self.in_workspace(path)
                .map(|relative| quoted(&Path::new("/").join(relative)))
        };
        let writable = Some(format!(
            "setting `write = {}` makes it writable",
            quoted(&subject.to_write)
        ));
        let at = top.display();
        let in_proc = path.starts_with("/proc");
        let leave_out = Some("leave that out".to_owned());
        match &entry.rule {
            Rule::System | Rule::Ownerless => (format!("{at} is a system tree"), writable),
            Rule::Image if policy.layered().is_some() => {
                ("it comes from the image".into(), subject.grant())
            }
            Rule::Image => (
                format!("{at} comes from the setting `rootfs` image"),
                subject.grant(),
            ),
            Rule::Own => (
                format!("the sandbox has its own {at}"),
                subject.grant().filter(|_| !in_proc),
            ),
            Rule::RootOnly => (
                format!("only root can use {at}, and root starts this sandbox"),
                (!in_proc).then(|| format!("setting `read = {}` shows it", quoted(top))),
            ),
            Rule::Credential => (
                format!("{at} is shown without the lines that may be credentials"),
                Some(format!("setting `read = {}` shows it whole", quoted(top))),
            ),
            Rule::Home if matches!(entry.kind, Kind::File(_)) => (
                format!("{at} is a copy with only the settings that are known to be harmless"),
                subject.grant().map(|grant| grant + ", with any credential in it"),
            ),
            Rule::Home => (
                "the home folder is an empty one".into(),
                subject
                    .grant()
                    .map(|grant| grant + "; setting `home = DIR` keeps the sandbox's"),
            ),
            Rule::KeptHome => (
                "the home folder is the one that setting `home` names".into(),
                subject.grant(),
            ),
            Rule::Toolchain if access(entry) == Access::Throwaway => (
                format!("{at} is replaced, to leave its credentials out"),
                subject.grant(),
            ),
            Rule::Toolchain => (format!("{at} belongs to a toolchain"), writable),
            Rule::Cache => (
                format!("{at} is a package cache"),
                Some(format!("setting `write = {}` keeps the writes", quoted(top))),
            ),
            Rule::Workspace | Rule::GitFolder if policy.read_only => {
                ("setting `read-only` covers the workspace".into(), writable)
            }
            Rule::Workspace if path == top => (
                "it is the workspace".into(),
                Some("setting `read-only` makes it read-only".into()),
            ),
            Rule::Workspace => (
                format!("it is in the workspace, {at}"),
                pattern(path)
                    .map(|it| format!("setting `protect = {it}` makes it read-only; setting `hide = {it}` hides it")),
            ),
            Rule::GitFolder => (
                format!("{at} is the workspace's git folder"),
                Some("setting `read-only` makes it read-only".into()),
            ),
            Rule::Overlay => (format!("{at} is borrowed from the checkout"), None),
            Rule::Granted(grant) => (
                format!("setting `{} = {at}`", grant.setting()),
                if access(entry) == Access::Read {
                    writable
                } else {
                    leave_out
                },
            ),
            Rule::Protected(by) => (
                by.as_ref().map_or_else(
                    || format!("{at} is protected by default: the host would run or obey it"),
                    |by| format!("setting `protect = {by}`"),
                ),
                // A new file needs its folder.
                self.in_workspace(if subject.kind.is_some() { path } else { top })
                    .map(|it| format!("{} makes it writable", self.aliases.unprotect(it, quoted))),
            ),
            Rule::Unprotected => ("setting `unprotect` lifts its protection".into(), leave_out),
            Rule::Hidden(by) => (format!("setting `hide = {by}`"), leave_out),
            Rule::Private => (format!("{at} is private, and no grant uncovers it"), None),
            Rule::HostSocket => ("it is a socket of the host".into(), subject.grant()),
        }
    }
}

fn access(entry: &Entry) -> Access {
    match (&entry.kind, &entry.rule) {
        (_, Rule::Hidden(_) | Rule::Credential) | (Kind::Mask | Kind::Blank, _) => Access::Hidden,
        (Kind::Host { grant, .. }, _) => match grant {
            Grant::Read => Access::Read,
            Grant::Write => Access::Write,
            Grant::Device | Grant::Socket => Access::Use,
        },
        (Kind::Terminals, _) => Access::Use,
        (Kind::Scratch | Kind::Overlay { .. }, _)
        | (Kind::File(_), Rule::Home | Rule::Toolchain) => Access::Throwaway,
        (Kind::File(_) | Kind::Link(_) | Kind::Proc | Kind::ProcReadOnly, _) => Access::Read,
    }
}
