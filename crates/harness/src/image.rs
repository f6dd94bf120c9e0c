//! The setting `image`: from its text to a sandbox's root and variables.

use std::path::PathBuf;

use stockade_envguard::{EnvPolicy, Environment, ParentEnv};
use stockade_image::{Event, Limits, Source, Store};
use stockade_sandbox::{Layered, Policy, Rootfs};

use crate::config::{Options, expand_home};
use crate::error::{Error, ErrorKind, Result, misuse, refuse};
use crate::scope::Scope;

/// In the state folder.
const FOLDER: &str = "images";
/// Variables that describe the sandbox itself, whatever an image says.
const OWN: [&str; 6] = [
    "HOME",
    "TMPDIR",
    "USER",
    "LOGNAME",
    "SHELL",
    "GIT_CONFIG_SYSTEM",
];

/// An image that is in the store.
#[derive(Clone, Debug)]
pub(crate) struct Fetched {
    /// Pinned, and with a full path if it has one.
    pub(crate) source: Source,
    was_pinned: bool,
    /// Where a session with no task starts its commands. Agents and checks start in the workspace, since that is what is judged.
    pub(crate) workdir: Option<PathBuf>,
}

impl Fetched {
    /// A file with which an agent could choose the system of a later run's checks.
    pub(crate) fn unpinned_file(&self) -> Option<PathBuf> {
        Some(self.source.path().filter(|_| !self.was_pinned)?.to_owned())
    }
}

/// Gets the image that `options` name, if any, and makes it their `rootfs`.
pub(crate) fn fetch(options: &mut Options, scope: &Scope) -> Result<Option<Fetched>> {
    let Some(given) = &options.image else {
        return Ok(None);
    };
    if options.rootfs.is_some() {
        misuse!("setting `image` and setting `rootfs` both name the system; leave one out");
    }
    let source = located(given, scope)?;
    let store = store(&source, options, scope)?;
    let image = scope
        .stoppable(|| store.get(&source))
        .map_err(|error| match error.kind() {
            stockade_image::ErrorKind::Stopped => Error::new(ErrorKind::Cancelled, error),
            _ => error.into(),
        })?;
    let (was_pinned, source) = (source.pin().is_some(), source.pinned(image.digest));
    if options.profile.is_some() && !was_pinned {
        refuse!(
            "generated tests need a pinned image; if you trust it as it is, use setting `image = {source}`"
        );
    }
    let (mut env, home) = (image.env, image.home);
    env.retain(|name, _| !OWN.contains(&&**name));
    let digest = image.digest.to_string();
    options.rootfs = Some(Rootfs::layered(image.root, digest, Layered { env, home }));
    Ok(Some(Fetched {
        source,
        was_pinned,
        workdir: image.workdir,
    }))
}

/// The same source, for use in any folder.
fn located(source: &Source, scope: &Scope) -> Result<Source> {
    let here = scope.host.current_dir();
    // A slip here would run a stranger's image.
    if let Some(name) = source.bare_name().filter(|name| here.join(name).exists()) {
        misuse!(
            "`{name}` could be a path or a registry's image; use setting `image = ./{name}` or setting `image = {name}:latest`"
        );
    }
    let Some(path) = source.path() else {
        return Ok(source.clone());
    };
    let path = expand_home(path.as_os_str())
        .map_err(|why| Error::usage(format_args!("setting `image`: {why}")))?;
    Ok(Source::at(PathBuf::from_iter(here.join(path).components())).pinned(source.pin()))
}

fn store(source: &Source, options: &Options, scope: &Scope) -> Result<Store> {
    let mut limits = Limits::default();
    limits.size = options.image_size.unwrap_or(limits.size);
    let (name, listener) = (source.clone().pinned(None), scope.clone());
    let tell = move |event| match event {
        Event::Layer { number, of } => {
            listener.note(format_args!("unpacking layer {number} of {of} of {name}"));
        }
        Event::Offline(digest) => listener.warning_once(format_args!(
            "the registry cannot be reached, so {name} is taken to be {digest}, as it was last time"
        )),
        _ => {}
    };
    Ok(Store::new(scope.state_folder()?.join(FOLDER))
        .limits(limits)
        .variables(scope.environment.iter())
        .stopped_by(scope.stop_flag().clone())
        .observer(tell))
}

fn is_named(name: &str, options: &Options) -> bool {
    options.env.iter().any(|it| it.name() == name)
        || options.secret.iter().any(|it| it.as_str() == name)
}

/// Keeps out the variables that pass unasked, where the image has its own or they name a path of the host.
pub(crate) fn without_hosts(
    mut env: EnvPolicy,
    policy: &Policy,
    options: &Options,
    parent: &ParentEnv,
) -> Result<EnvPolicy> {
    let Some(image) = policy.layered() else {
        return Ok(env);
    };
    for (name, value) in EnvPolicy::new().build(parent)?.iter() {
        let name = name.to_string_lossy();
        let is_unfit = image.env.contains_key(&*name) || value.as_encoded_bytes().starts_with(b"/");
        if is_unfit && !is_named(&name, options) {
            env = env.never(name.parse()?);
        }
    }
    Ok(env)
}

/// Gives a check its image's variables in the open. A test runner is asked for its report by adding to them.
pub(crate) fn add_variables(environment: &mut Environment, policy: &Policy, options: &Options) {
    for (name, value) in policy.layered().iter().flat_map(|image| &image.env) {
        if !is_named(name, options) {
            environment.set(name, value);
        }
    }
}
