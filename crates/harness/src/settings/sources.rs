//! Where settings come from: the config folder, the project's file, each named file, then what is given directly.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use stockade_git::Route;
use stockade_sandbox::Host;

use super::project::{self, PROJECT_FILE};
use super::task;
use crate::config::file::{self, PolicyFile};
use crate::config::{Config, FromFiles, Options, refuse_settled};
use crate::error::{Context, Result, refuse};
use crate::paths::literal;
use crate::scope::Scope;

pub(super) const CONFIG_FILE: &str = "policy.toml";

pub(super) struct Sources {
    pub(super) workspace: PathBuf,
    /// The config, with what the files say of its task.
    pub(super) config: Config,
    /// What the config and the named files say of the sandbox.
    pub(super) named: Options,
    /// The config folder's hidden, protected and fresh patterns.
    pub(super) standing: Vec<String>,
    /// What every source says.
    pub(super) all: Options,
    /// A pattern for each file of these that lies in the workspace.
    pub(super) in_workspace: Vec<String>,
}

/// A config and the files that it names, read once however many sandboxes follow: a file may
/// change meanwhile, and a pipe is empty the second time.
pub(crate) struct Named {
    config: Config,
    files: Vec<PolicyFile>,
    options: Options,
}

impl Named {
    pub(crate) fn read(config: &Config) -> Result<Self> {
        let (given, mut options) = (config.options()?, Options::default());
        let files = given.policy.iter().map(|path| file::read(path));
        let files = files.collect::<Result<Vec<_>>>()?;
        for file in &files {
            options.add(file.options.clone());
        }
        options.add(given);
        Ok(Self {
            config: config.clone(),
            files,
            options,
        })
    }

    /// The workspace that they name, if any.
    pub(crate) fn workspace(&self, host: &Host) -> Option<PathBuf> {
        Some(host.current_dir().join(self.options.workspace.as_ref()?))
    }

    /// Whether one of the named files is the file at this path.
    fn names(&self, path: &Path) -> bool {
        let end = |path: &Path| Route::of(path).ok().map(|route| route.end);
        let mut named = self.options.policy.iter();
        named.any(|named| end(named).is_some_and(|it| Some(it) == end(path)))
    }

    /// What files say of the task. Work that goes on takes nothing new from those that it began with.
    fn of_task(&self, user: &PolicyFile, project: Option<&PolicyFile>) -> Result<FromFiles> {
        let is_wanted =
            |name: &str| self.config.takes_agent || !["agent", "adapter"].contains(&name);
        let wanted = |file: &PolicyFile| {
            Vec::from_iter(file.task.iter().filter(|it| is_wanted(&it.0)).cloned())
        };
        let Some(mut kept) = self.config.from_files.clone() else {
            let mut given = Vec::new();
            for file in [user].into_iter().chain(project).chain(&self.files) {
                task::extend(&mut given, &wanted(file));
            }
            return Ok(FromFiles {
                given,
                policies: self.files.len(),
                had_project: project.is_some(),
                starts_at_top: project.is_some_and(|file| task::has_commands(&file.task)),
            });
        };
        let paths = &self.options.policy;
        let whole = |path: &PathBuf| std::path::absolute(path).ok();
        for (path, file) in paths.iter().zip(&self.files).skip(kept.policies) {
            if paths[..kept.policies]
                .iter()
                .all(|old| whole(old) != whole(path))
            {
                refuse_settled(&wanted(file)).with_context(|| path.display())?;
                task::extend(&mut kept.given, &wanted(file));
            }
        }
        kept.policies = self.files.len();
        Ok(kept)
    }
}

impl Sources {
    pub(super) fn read(
        given: &Named,
        workspace: PathBuf,
        scope: &Scope,
        has_checks: bool,
    ) -> Result<Self> {
        let named = given.options.clone();
        let real = route(&workspace)?.end;
        let (own, is_wanted) = (real.join(PROJECT_FILE), named.no_config != Some(true));

        let user = match config_file(&scope.host).filter(|path| is_wanted && !given.names(path)) {
            Some(path) => config(&path, &real)?,
            None => PolicyFile::default(),
        };
        let mut project = None;
        if is_wanted && !given.names(&own) {
            project = project::in_force(scope, &real)?;
            let kept = given.config.from_files.as_ref();
            if project.is_none() && kept.is_some_and(|kept| kept.had_project) {
                refuse!(
                    "this work began under {}, whose limits would lapse; restore that file, or accept it again with `stockade trust`",
                    own.display()
                );
            }
        }
        let mut in_workspace = Vec::new();
        for path in named.policy.iter().chain(project.as_ref().map(|_| &own)) {
            in_workspace.extend(route(path)?.within(&real).map(literal));
        }

        let from_files = given.of_task(&user, project.as_ref())?;
        let mut all = Options::default();
        for file in [&user].into_iter().chain(&project).chain(&given.files) {
            all.add(file.options.clone());
        }
        let is_staged =
            named.direct != Some(true) && named.staged.or(all.staged).unwrap_or(has_checks);
        let mut rest = task::taken(&from_files.given, has_checks, is_staged, scope);
        task::extend(&mut rest, &given.config.given);
        all.add(task::options(rest)?);
        let patterns = user
            .listed
            .into_iter()
            .filter(|(setting, _)| ["hide", "protect", "fresh"].contains(&setting.name));
        let standing = patterns.map(|(_, pattern)| pattern).collect();
        let mut config = given.config.clone();
        config.from_files = Some(from_files);
        Ok(Self {
            workspace,
            config,
            named,
            standing,
            all,
            in_workspace,
        })
    }
}

/// The operator's standing policy, if there may be one. A dangling link and a folder that cannot be
/// searched count, so that restrictions are never dropped in silence.
pub(crate) fn config_file(host: &Host) -> Option<PathBuf> {
    let folder = host.config_dir()?;
    let path = folder.join(CONFIG_FILE);
    let possible = match path.symlink_metadata() {
        Ok(_) => true,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            folder.is_symlink() && !folder.exists()
        }
        Err(_) => folder.is_dir(),
    };
    possible.then_some(path)
}

/// Reads the standing policy, which cannot choose the workspace that it is judged against.
pub(crate) fn read_config(path: &Path) -> Result<Options> {
    read_standing(path).map(|file| file.options)
}

fn read_standing(path: &Path) -> Result<PolicyFile> {
    let file = file::read(path)?;
    if file.options.workspace.is_some() {
        refuse!(
            "{} applies to every project, so it cannot set `workspace`; give setting `workspace`, or use a setting `policy` file",
            path.display()
        );
    }
    Ok(file)
}

fn config(path: &Path, workspace: &Path) -> Result<PolicyFile> {
    if route(path)?.within(workspace).next().is_some() {
        let path = path.display();
        refuse!(
            "{path} cannot be trusted, since the workspace holds it or a link to it; add setting `policy` {path} to apply it, or setting `no-config` to run without it"
        );
    }
    read_standing(path)
}

fn route(path: &Path) -> Result<Route> {
    Route::of(path).with_context(|| format!("cannot find {}", path.display()))
}
