//! `stockade init`: the project's settings, an example plan, and a host agent's config for `stockade mcp`.

mod hosts;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use serde_json::json;
use stockade_confine::{Root, Transaction};
use stockade_git::{Environment, Folders, Index};
use stockade_harness::{PROJECT_FILE, Proposal, forwarded_variables};
use stockade_sandbox::Host;
use stockade_verdict::Digest;

use self::hosts::HostAgent;
use crate::print;

const PLAN: &str = "stockade-plan.toml";
const EXAMPLE_CHECKS: &str = r#"["cargo test"]"#;
const SHARED_SKILLS: &str = ".agents/skills";
const SKILL: &str = "stockade-mission/SKILL.md";

/// Propose the project's stockade.toml, and write an example plan and a host agent's config for `stockade mcp`
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The host agent to configure; it can be repeated
    #[arg(long, value_name = "NAME", default_value = "claude")]
    host: Vec<HostAgent>,
    /// The answer when an agent asks to edit or run something [default: none is written]
    #[arg(long, value_name = "MODE", value_parser = ["deny", "allow-read", "allow-all"])]
    permissions: Option<String>,
    /// Also write a skill to .agents/skills, and make it appear in the host's own skills folder
    #[arg(long)]
    skill: bool,
    /// Where the host has a real skills folder, move its files to .agents/skills and leave a link
    #[arg(long, requires = "skill")]
    replace_skills_folder: bool,
    /// The folder to write in [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Print the paths as one JSON object
    #[arg(long)]
    json: bool,
}

/// Changes that happen together or not at all.
struct Changes {
    root: Root,
    transaction: Transaction,
    written: BTreeSet<String>,
    /// The files that should not be committed by accident.
    ignored: BTreeSet<String>,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let host = Host::current()?;
    let workspace = args
        .workspace
        .clone()
        .map_or_else(|| host.default_workspace(), Ok)?;
    let workspace = workspace
        .canonicalize()
        .with_context(|| format!("cannot find {}", workspace.display()))?;
    let root = Root::open_ambient(&workspace)?.no_follow();
    let transaction =
        Transaction::begin(&root, &journal(&host, &workspace)?, Duration::from_secs(60))?;
    let mut changes = Changes {
        root,
        transaction,
        written: BTreeSet::new(),
        ignored: BTreeSet::new(),
    };

    let (proposal, mode) = (Proposal::of(&workspace)?, args.permissions.as_deref());
    let is_recognised = !proposal.checks().is_empty();
    // It is the project's, and meant to be committed.
    if is_recognised && changes.root.symlink_metadata(PROJECT_FILE).is_err() {
        changes.write(PROJECT_FILE, &proposal.to_toml(mode), 0o644)?;
    }
    let checks = toml::Value::from(proposal.checks()).to_string();
    let plan = stockade_mission::EXAMPLE_PLAN.replace(EXAMPLE_CHECKS, &checks);
    changes.create(PLAN, &plan)?;
    let text = |path: &Path| {
        path.to_str()
            .map(str::to_owned)
            .context("the workspace's path is not UTF-8")
    };
    let command = [
        text(&std::env::current_exe()?)?,
        "mcp".into(),
        "--operator".into(),
        text(&workspace.join(PLAN))?,
        "--workspace".into(),
        text(&workspace)?,
    ];
    if args.skill {
        changes.create(
            &format!("{SHARED_SKILLS}/{SKILL}"),
            include_str!("SKILL.md"),
        )?;
    }
    let variables = forwarded_variables(&std::env::vars_os().collect());
    for agent in &args.host {
        let path = &*agent.files()?.mcp_config;
        let before = changes.read(path)?;
        let after = agent.with_server(
            before.as_deref().unwrap_or_default(),
            &command,
            mode,
            &variables,
        );
        match after.with_context(|| {
            format!(
                "cannot add the server to {path}, so nothing was written; add `{}` there yourself",
                hosts::with_mode(&command, mode).join(" ")
            )
        })? {
            Some(text) if before.is_some() => changes.write(path, &text, 0o600)?,
            Some(text) => changes.create(path, &text)?,
            None => {}
        }
        // It names this machine's paths.
        if !is_tracked(&workspace.join(path)) {
            changes.ignored.insert(path.to_owned());
        }
        if args.skill && agent.files()?.skills != SHARED_SKILLS {
            changes.shim(&agent.files()?.skills, args.replace_skills_folder)?;
        }
    }
    changes.ignore()?;
    changes.transaction.commit()?;

    if args.json {
        print::json(&json!({"workspace": workspace, "written": changes.written}))?;
    }
    let trust = changes.written.contains(PROJECT_FILE).then(|| {
        (
            "stockade trust".to_owned(),
            "read the proposed settings, and put them in force",
        )
    });
    if !is_recognised && !workspace.join(PROJECT_FILE).exists() {
        print::note(format_args!(
            "no manifest here says how to run the tests; write check = [\"COMMAND\"] in {PROJECT_FILE} and run `stockade trust`, or no mission starts"
        ));
    }
    if changes.written.is_empty() {
        print::note("everything is in place already");
    } else {
        print::list("wrote", changes.written);
    }
    print::note(format_args!(
        "the checks of {PROJECT_FILE} and of {PLAN} bind every mission that a host agent starts"
    ));
    let hosts = args.host.iter().filter_map(|host| host.to_possible_value());
    let hosts: String = hosts
        .map(|host| format!(" --host {}", host.get_name()))
        .collect();
    let choose = (
        format!("stockade init{hosts} --permissions allow-all"),
        "let the agents of a host's missions edit and run, inside the sandbox; until you choose, none starts",
    );
    let start = (
        format!("stockade mission start {PLAN}"),
        "run that plan yourself",
    );
    crate::next::show(
        trust
            .into_iter()
            .chain([start])
            .chain(mode.is_none().then_some(choose)),
    );
    Ok(ExitCode::SUCCESS)
}

/// Whether git is known to track a file. To ignore one that it does track is needless, and harmless.
fn is_tracked(file: &Path) -> bool {
    let tracked = || {
        let top = stockade_git::discover(file.parent()?, &Environment::current())?;
        let index = Index::read(&Folders::of(&top).ok()??).ok()?;
        Some(index.tracks(file.strip_prefix(top).ok()?.as_os_str().as_encoded_bytes()))
    };
    tracked().unwrap_or(false)
}

fn journal(host: &Host, workspace: &Path) -> Result<Root> {
    let state = host
        .state_dir()
        .context("there is no folder for stockade's state; set STOCKADE_HOME")?;
    let folder = state
        .join("init")
        .join(Digest::of(workspace.as_os_str().as_encoded_bytes()).to_string());
    stockade_jail::files::make_private_folder(&folder)?;
    Ok(Root::open_ambient(folder)?)
}

impl Changes {
    fn read(&self, path: &str) -> Result<Option<String>> {
        Ok(self
            .root
            .exists(path)?
            .then(|| self.root.read_to_string(path))
            .transpose()?)
    }

    fn write(&mut self, path: &str, text: &str, mode: u32) -> Result<()> {
        self.written.insert(path.to_owned());
        Ok(self.transaction.write(path, text.as_bytes(), mode)?)
    }

    /// A file that is there already is the operator's, and stays.
    fn create(&mut self, path: &str, text: &str) -> Result<()> {
        if self.root.exists(path)? {
            return Ok(());
        }
        self.ignored.insert(path.to_owned());
        self.write(path, text, 0o600)
    }

    /// Makes the skill appear in a host's folder: by a link if there is no folder, else by a copy in it.
    fn shim(&mut self, folder: &str, replace: bool) -> Result<()> {
        let target = Path::new("..").join(SHARED_SKILLS);
        match self.root.symlink_metadata(folder) {
            Err(error) if error.kind() == stockade_confine::ErrorKind::NotFound => {
                _ = self.ignored.insert(folder.to_owned())
            }
            Err(error) => return Err(error.into()),
            Ok(found) if found.is_symlink() => {
                if self.root.read_link(folder)? != target {
                    print::warning(format_args!(
                        "{folder} is a link of yours, so the skill is only in {SHARED_SKILLS}"
                    ));
                }
                return Ok(());
            }
            Ok(_) if replace => self.move_skills(folder)?,
            Ok(_) => return self.create(&format!("{folder}/{SKILL}"), include_str!("SKILL.md")),
        }
        self.written.insert(folder.to_owned());
        Ok(self.transaction.symlink_unchecked(target, folder)?)
    }

    fn move_skills(&mut self, folder: &str) -> Result<()> {
        for entry in self.root.walk(folder)? {
            let entry = entry?;
            let (from, found) = (&Path::new(folder).join(entry.path()), entry.metadata());
            if found.is_dir() {
                self.transaction.remove_dir_if_empty(from)?;
                continue;
            }
            let to = Path::new(SHARED_SKILLS).join(entry.path());
            let bytes = self.root.read(from).with_context(|| {
                format!("cannot move {folder}; leave out --replace-skills-folder")
            })?;
            let name = to.to_string_lossy().into_owned();
            let taken = if self.root.exists(&to)? {
                self.root.read(&to)? != bytes
            } else {
                self.written.contains(&name) && !to.ends_with(SKILL)
            };
            if taken {
                bail!(
                    "{} and {name} would collide, so nothing was written; keep one of them",
                    from.display()
                );
            }
            self.transaction.write(&to, &bytes[..], found.mode)?;
            self.transaction.remove_file(from)?;
            self.written.insert(name);
        }
        Ok(self.transaction.remove_dir_if_empty(folder)?)
    }

    fn ignore(&mut self) -> Result<()> {
        let mut text = self.read(".gitignore")?.unwrap_or_default();
        let lines: Vec<String> = self
            .ignored
            .iter()
            .map(|path| format!("/{path}"))
            .filter(|line| !text.lines().any(|there| there == line))
            .collect();
        if lines.is_empty() {
            return Ok(());
        }
        let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
        if !text.is_empty() && !text.ends_with('\n') {
            text += end;
        }
        let mode = self
            .root
            .metadata(".gitignore")
            .map_or(0o644, |found| found.mode);
        self.write(".gitignore", &(text + &lines.join(end) + end), mode)
    }
}
