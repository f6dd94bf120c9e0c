//! The explicit opt-out, which has no view to work out.

use crate::{During, Error, Host, Note, Policy, Result};
use std::{collections::BTreeMap, env, fs::File, path::Path};
use stockade_jail::{Folder, Jail, Workspace, files::make_private_folder};

pub(crate) fn start(policy: &Policy, host: &Host) -> Result<Jail> {
    let limits = &policy.limits;
    let asked = [
        ("setting `read-only`", policy.read_only),
        (
            "setting `hide`",
            !policy.hide.is_empty() && policy.source.is_none(),
        ),
        ("setting `protect`", !policy.protect.is_empty()),
        ("setting `image`", policy.layered().is_some()),
        ("setting `rootfs`", policy.rootfs.is_some()),
        ("overlays", !policy.overlays.is_empty()),
        (
            "setting `memory`, setting `pids` and setting `cpus`",
            limits.memory.or(limits.pids).is_some() || limits.cpus.is_some(),
        ),
        ("setting `scratch`", policy.limits.scratch.is_some()),
    ];
    if let Some((what, _)) = asked.iter().find(|(_, asked)| *asked) {
        return Err(Error::unenforceable(format!(
            "the `none` backend cannot enforce {what}; leave that out, or use another backend"
        )));
    }
    let open = |path: &Path| -> Result<Folder> {
        let step = format_args!("open {}", path.display());
        let path = host.current_dir().join(path).canonicalize().during(step)?;
        let fd = File::open(path.join(".")).during(step)?.into();
        Ok(Folder { fd, path })
    };
    let mut workspace = None;
    if let Some(path) = &policy.workspace {
        let named = open(path)?.path;
        host.check_workspace(&named)?;
        workspace = Some(Workspace {
            folder: open(policy.source.as_ref().unwrap_or(&named))?,
            named,
        });
    }
    let mut env = BTreeMap::from([(
        "PATH".into(),
        env::join_paths(host.search_path()).unwrap_or_default(),
    )]);
    for name in [
        "HOME",
        "USER",
        "LOGNAME",
        "SHELL",
        "TMPDIR",
        "CARGO_HOME",
        "RUSTUP_HOME",
        "RUSTUP_TOOLCHAIN",
        "PYENV_ROOT",
        "JAVA_HOME",
    ] {
        env.extend(
            host.variable(name)
                .map(|value| (name.into(), value.to_owned())),
        );
    }
    #[cfg(target_os = "linux")]
    env.extend(crate::tools::unconfined_variables(host));
    // The operator's own home is never handed out as a place for settings.
    let mut home = None;
    if let Some(kept) = &policy.home {
        make_private_folder(&host.current_dir().join(kept))?;
        env.insert("HOME".into(), home.insert(open(kept)?).path.clone().into());
    }
    let mut jail = Jail {
        env,
        workspace,
        home,
        ..stockade_jail::unconfined(policy.limits)
    };
    if !policy.default_limits.is_empty() {
        let why = "the `none` backend enforces no default limit";
        jail.report.notes.push(Note::new("no-default-limits", why));
    }
    Ok(jail)
}
