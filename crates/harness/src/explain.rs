//! What the config means for one path or host. Nothing is started, and no name is looked up.

use std::path::Path;

use serde::Serialize;
use stockade_acp::permission::Authorizer;
use stockade_changes::Presence;
use stockade_egress::{Egress, Target};
use stockade_envguard::Secret;
use stockade_sandbox::{Access, Explanation};

use crate::agent::permissions;
use crate::error::{Context, Result};
use crate::harness::Harness;
use crate::hosts::saved;
use crate::settings::{Settings, config_file, read_config, shares_network};

/// Whether a sandbox can reach a host.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HostAccess {
    /// The host and its port.
    pub target: String,
    /// Whether it can be reached.
    pub allowed: bool,
    /// What allows it.
    pub rule: Option<String>,
    /// What would allow it.
    pub change: Option<String>,
    /// All that in a sentence.
    #[serde(skip)]
    pub text: String,
}

impl Harness {
    /// What a command may do at a path, and why.
    pub fn explain_path(&self, path: &Path) -> Result<Explanation> {
        self.run(|scope| {
            let settings = Settings::new(&self.config, scope)?;
            let found = settings
                .guarded(&settings.sandbox)
                .explain(&scope.host, path)?;
            match settings.is_staged(false) {
                true => in_stage(&settings, found),
                false => Ok(found),
            }
        })
    }

    /// Whether a command may reach a host, and why.
    pub fn explain_host(&self, target: &Target) -> Result<HostAccess> {
        self.run(|scope| host_access(&Settings::new(&self.config, scope)?, target))
    }

    /// Tries the state folder, without which no run starts. It creates one that is missing.
    pub fn check_state_folder(&self) -> Result<()> {
        self.run(|scope| {
            let store = crate::staging::store(scope)?;
            store.list()?;
            (store.check_writable()).context("set STOCKADE_HOME to a folder that you can write")
        })
    }

    /// Tries the user's standing policy, and the authorizer that it names. Each that there is comes with its name.
    pub fn check_user_config(&self) -> Result<Vec<(String, Result<()>)>> {
        self.run(|scope| {
            let Some(file) = config_file(&scope.host) else {
                return Ok(Vec::new());
            };
            let read = read_config(&file);
            let health = read.as_ref().ok().and_then(|given| {
                let value = |name: &str| Some(Secret::new(scope.environment.get(name)?.to_str()?));
                let token = given
                    .authorizer_token
                    .as_ref()
                    .map(|name| (name.clone(), value(name.as_str())));
                let authorizer =
                    permissions::authorizer(given.authorizer.as_ref()?, token.as_ref(), scope);
                Some((
                    "authorizer".to_owned(),
                    authorizer.and_then(|authorizer| Ok(authorizer.check_health()?)),
                ))
            });
            Ok([(file.display().to_string(), read.map(drop))]
                .into_iter()
                .chain(health)
                .collect())
        })
    }
}

/// Corrects what holds in the checkout for a private copy of it.
fn in_stage(settings: &Settings, mut found: Explanation) -> Result<Explanation> {
    let workspace = settings.workspace()?.canonicalize()?;
    let Ok(inside) = found.path.strip_prefix(&workspace) else {
        return Ok(found);
    };
    let pattern = crate::paths::literal(inside);
    let pattern = shlex::try_quote(&pattern).unwrap_or_default();
    let mut unguarded = settings.sandbox.clone();
    unguarded.default_protections = false;
    let mounted = unguarded.explain(&settings.scope.host, &found.path)?;
    let (access, rule, change) = match crate::staging::options(settings)?
        .presence(&workspace, inside)?
    {
        Presence::Hidden => (
            Access::Absent,
            "a stage leaves out what is hidden",
            Some("leave it out of setting `hide`".into()),
        ),
        Presence::OutsideCapsule => (
            Access::Absent,
            "the capsule does not name it",
            Some(format!("setting `capsule = {pattern}` adds it")),
        ),
        Presence::Ignored => (
            Access::Absent,
            "git ignores it, so a stage has no copy, and one that is made there is never applied",
            found
                .path
                .exists()
                .then(|| format!("setting `include = {pattern}` copies it in")),
        ),
        Presence::Fresh => (
            Access::Absent,
            "its ignored folder starts absent",
            Some("leave it out of setting `fresh`".into()),
        ),
        _ if mounted.access != Access::Write => return Ok(mounted),
        Presence::Included => (
            Access::Throwaway,
            "git ignores it, and setting `include` copies it in",
            None,
        ),
        Presence::Borrowed => (
            Access::Throwaway,
            "a stage borrows the folders that git ignores",
            None,
        ),
        Presence::Git => (
            Access::Throwaway,
            "a stage has a git folder of its own",
            None,
        ),
        Presence::Protected => (
            Access::Throwaway,
            "it is protected, so a change to it is withheld",
            Some(format!(
                "setting `unprotect = {pattern}` lets it be applied"
            )),
        ),
        _ => (
            Access::Write,
            "it is in the private copy, whose changes `stockade apply` writes to your checkout",
            None,
        ),
    };
    (found.access, found.rule, found.change) = (access, rule.to_owned(), change);
    Ok(found)
}

fn host_access(settings: &Settings, target: &Target) -> Result<HostAccess> {
    let (given, shared) = (&settings.options, shares_network(&settings.sandbox));
    let mut rules = settings.host_rules()?;
    Egress::new(rules.clone()).host_network(shared).check()?;
    let login = settings.login(given.provider)?;
    rules.extend(
        login
            .iter()
            .flat_map(|login| login.hosts())
            .filter_map(|host| host.parse().ok()),
    );

    let is_forwarded = |port: &&u16| {
        ["127.0.0.1", "localhost"]
            .iter()
            .any(|host| target.to_string() == format!("{host}:{port}"))
    };
    let direct = match settings.sandbox.forward.iter().find(is_forwarded) {
        _ if shared => Some("the host's network".to_owned()),
        port => port.map(|port| format!("setting `forward = {port}`")),
    };
    let found = rules.explain(target);
    let change = match &found.denial {
        Some(denial) => format!("leave out setting `deny-host = {denial}`"),
        None => target.fix(),
    };
    let (text, rule) = match direct {
        Some(rule) => (format!("{target} is allowed by {rule}"), Some(rule)),
        None => {
            let (scope, workspace) = (&settings.scope, settings.workspace()?);
            let mut text = found.to_string();
            if let Some(rule) = &found.rule
                && saved::read(scope, workspace).is_ok_and(|saved| saved.contains(rule))
            {
                let file = saved::file(scope, workspace)?;
                text += &format!("; you saved that in {}", file.display());
            }
            (text, found.rule.map(String::from))
        }
    };
    Ok(HostAccess {
        target: target.to_string(),
        allowed: rule.is_some(),
        change: rule.is_none().then_some(change),
        rule,
        text,
    })
}
