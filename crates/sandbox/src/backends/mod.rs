//! Chooses a backend, makes the plan for it, and hands the plan to a jail.

mod refusals;

use crate::{
    Backend, Error, ErrorKind, Explanation, Host, Network, Note, Policy, Result,
    plan::{Draft, Given, Plan, Settings},
    shared::Shared,
};
use std::path::Path;
use stockade_jail::{Spec, Starting, Support, files::make_private_folder};

pub(crate) use stockade_jail::Groundwork;

pub(crate) fn explain(policy: &Policy, host: &Host, path: &Path) -> Result<Explanation> {
    let works = |&backend: &Backend| start_bare(backend, policy, host);
    let mounts = match policy.backend {
        Backend::Auto => [Backend::Native, Backend::Bwrap].iter().any(works),
        backend => backend != Backend::Landlock,
    };
    if !mounts {
        refusals::check_landlock(policy, Support::of_kernel())?;
    }
    let disowning = mounts
        && policy.backend != Backend::Bwrap
        && policy.rootfs.is_none()
        && Support::may_disown();
    let given = Given {
        sockets_scoped: true,
        settings: if disowning {
            Settings::Either
        } else {
            Settings::Masked
        },
        proc: false,
        mounts,
    };
    let plan = Plan::new(policy, host, given, &mut |_, _| ())?;
    check_plan(policy, &plan, mounts)?;
    plan.explain(policy, path, mounts)
}

fn check_plan(policy: &Policy, plan: &Plan, mounts: bool) -> Result<()> {
    if mounts {
        plan.refuse_planted_links()
    } else {
        refusals::check_landlock_plan(policy, plan)
    }
}

fn spec<'a>(backend: Backend, policy: &Policy, host: &'a Host) -> Spec<'a> {
    Spec {
        backend,
        network: policy.network,
        limits: policy.limits,
        default_limits: policy.default_limits,
        nested: policy.nested,
        gateway: policy.gateway,
        shows_host_settings: policy.rootfs.is_none(),
        workspace: policy
            .workspace
            .as_ref()
            .map(|path| host.current_dir().join(path)),
        variables: host.variables(),
    }
}

fn start_with(
    groundwork: &mut Option<Groundwork>,
    backend: Backend,
    policy: &Policy,
    host: &Host,
    under_way: &mut dyn FnMut(),
) -> Result<Shared> {
    let spec = spec(backend, policy, host);
    let support = Support::of_kernel();
    match backend {
        Backend::Bwrap => refusals::check_bwrap(&spec)?,
        Backend::Landlock => refusals::check_landlock(policy, support)?,
        _ => {}
    }
    let mut starting = Starting::on(groundwork, spec)?;
    let mounts = backend != Backend::Landlock;
    let mut given = Given {
        sockets_scoped: !mounts || support.landlock_sockets && !policy.nested,
        settings: if starting.has_ownerless_settings() {
            Settings::Ownerless
        } else {
            Settings::Masked
        },
        proc: backend == Backend::Native,
        mounts,
    };
    let mut plan = Plan::new(policy, host, given, &mut |draft, stage| {
        if draft.missing_folders.is_empty() {
            starting.prepare(&draft.view);
        }
        if stage == Draft::Unguarded {
            under_way();
        }
    })?;
    if given.settings == Settings::Ownerless && !plan.fits_ownerless_settings() {
        given.settings = Settings::Masked;
        plan = Plan::new(policy, host, given, &mut |_, _| ())?;
    }
    check_plan(policy, &plan, mounts)?;
    for folder in &plan.missing_folders {
        make_private_folder(folder)?;
    }
    plan.remove_stale_links()?;
    let mut hints = plan.hints(mounts);
    hints.home = host.home().map(Into::into);
    hints.is_cut_off = policy.network == Network::None && !policy.gateway;
    let warnings = std::mem::take(&mut plan.warnings);
    let notes = std::mem::take(&mut plan.notes);
    let rootfs_digest = plan.rootfs_digest.take();
    let offline = std::mem::take(&mut plan.offline);
    let mut jail = starting.enforce(plan.into_resolved())?;
    jail.report.warnings.extend(warnings);
    jail.report.notes.extend(notes);
    jail.report.rootfs_digest = rootfs_digest;
    Ok(Shared {
        hints,
        offline,
        ..Shared::new(jail, policy, host)
    })
}

/// Whether a backend starts with nothing granted, when only the host can keep it from that.
fn start_bare(backend: Backend, policy: &Policy, host: &Host) -> bool {
    let bare = Policy {
        network: policy.network,
        toolchains: false,
        caches: false,
        ..Policy::default()
    };
    start_with(&mut None, backend, &bare, host, &mut || ()).is_ok()
}

pub(crate) fn start(
    mut groundwork: Option<Groundwork>,
    policy: &Policy,
    host: &Host,
    under_way: &mut dyn FnMut(),
) -> Result<Shared> {
    let candidates = match policy.backend {
        Backend::Auto => &[Backend::Native, Backend::Bwrap, Backend::Landlock],
        _ => std::slice::from_ref(&policy.backend),
    };
    let mut unavailable: Vec<(Backend, Error)> = Vec::new();
    for &backend in candidates {
        let error = match start_with(&mut groundwork, backend, policy, host, under_way) {
            Ok(mut shared) => {
                if let Some((_, why)) = unavailable.first() {
                    let message = format!(
                        "using the {backend} backend, because native {why}. {}",
                        namespace_advice(why)
                    );
                    shared
                        .jail
                        .report
                        .warnings
                        .insert(0, Note::new("fallback", message));
                }
                return Ok(shared);
            }
            Err(error) => error,
        };
        // A workspace can make a mount fail, and must not get a weaker backend that way. Only a
        // backend that cannot start with nothing granted is passed over.
        match error.kind() {
            ErrorKind::Io | ErrorKind::Unenforceable if !start_bare(backend, policy, host) => {
                unavailable.push((backend, error))
            }
            ErrorKind::Unenforceable if !unavailable.is_empty() => {
                return Err(Error::unenforceable(format!(
                    "{error}. The native backend {}. {}",
                    unavailable[0].1,
                    namespace_advice(&unavailable[0].1)
                )));
            }
            _ => return Err(error),
        }
    }
    let reasons: Vec<_> = unavailable
        .iter()
        .map(|(backend, why)| format!("the {backend} backend {why}"))
        .collect();
    let advice = match policy.backend {
        Backend::Landlock => "Use Linux 5.15 or later with `landlock` in the kernel's lsm= list",
        Backend::Bwrap if !Support::has_bwrap(&spec(policy.backend, policy, host)) => {
            "Install the bubblewrap package"
        }
        _ => namespace_advice(&unavailable[0].1),
    };
    Err(Error::unenforceable(format!(
        "nothing was run: {}. {advice}",
        reasons.join("; ")
    )))
}

/// What would let this host make namespaces, after the first backend failed for this reason.
fn namespace_advice(why: &Error) -> &'static str {
    let setting = |name: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(name))
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    if why.to_string().contains("uid_map") && Support::is_root_without_setfcap() {
        "Root can have a user namespace only with the capability SETFCAP: add that to the container, or run Stockade as an ordinary user"
    } else if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" {
        "AppArmor restricts user namespaces here: load Stockade's profile (packaging/apparmor), or install bubblewrap with its own"
    } else if setting("kernel/unprivileged_userns_clone") == "0" {
        "Allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`"
    } else if setting("user/max_user_namespaces") == "0" {
        "Allow user namespaces with `sysctl user.max_user_namespaces=15000`"
    } else {
        "For namespaces in Docker, add `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`; inside another Stockade sandbox, give that one setting `nested`"
    }
}
