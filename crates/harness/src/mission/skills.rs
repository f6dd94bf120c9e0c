//! Handing a task the skills that it names.
//!
//! They come from the operator's checkout, since a private copy lacks the folders that a preset hides or git ignores, and a worker
//! may have written there.

use std::io::Write;
use std::path::{Path, PathBuf};

use stockade_changes::Stage;
use stockade_confine::{Patterns, Root};
use stockade_envguard::Redactor;
use stockade_sandbox::Sandbox;
use stockade_verdict::Digest;

use crate::error::{Context, Result, refuse};
use crate::paths::literal;
use crate::settings::Settings;

const GUIDE: &str = "SKILL.md";
/// In the sandbox's home folder.
const DELIVERED: &str = ".stockade/skills";
const USUAL_FOLDERS: [&str; 3] = [".agents/skills", ".claude/skills", "skills"];
/// No skill of the project's is in one, and they are large.
const SKIPPED: [&str; 5] = [".git", "node_modules", "target", ".venv", "__pycache__"];
const MAX_BYTES: u64 = 16 << 20;
/// A longer guide is only named in the prompt.
const MAX_QUOTED: usize = 32 << 10;

/// Each file's path in the skill's folder, its content and its mode.
pub(super) struct Skill(Vec<(PathBuf, Vec<u8>, u32)>);

/// Reads a skill, less its links, the checks' own files, and whatever is hidden or has a name that starts with a dot.
pub(super) fn read(settings: &Settings, stage: Option<&Stage>, name: &str) -> Result<Skill> {
    let more = stage
        .iter()
        .flat_map(|it| it.hidden_links())
        .map(|it| literal(it.as_path()));
    let hidden = Patterns::builder()
        .hide(&settings.sandbox.hide)
        .hide(more)
        .build()?;
    let check_files = stage
        .map(Stage::check_files)
        .transpose()?
        .unwrap_or_default();
    let top = Root::open_ambient(settings.workspace()?)?;
    let top = top.no_follow().with_patterns(hidden);
    let folder = find(&top, name)?.with_context(|| {
        format!("the workspace has no skill {name:?}; put it in .agents/skills/NAME/{GUIDE}, and give that NAME alone")
    })?;
    let (mut walk, mut files, mut size) = (top.walk(&folder)?, Vec::new(), 0);
    while let Some(entry) = walk.next().transpose()? {
        let found = entry.metadata();
        let is_skipped = entry.name().as_encoded_bytes().starts_with(b".")
            || SKIPPED.iter().any(|name| entry.name() == *name);
        if is_skipped && found.is_dir() {
            walk.skip_folder();
        } else if !is_skipped && found.is_file() {
            let bytes = top.read(folder.join(entry.path()))?;
            size += bytes.len() as u64;
            if size > MAX_BYTES {
                refuse!(
                    "the skill {name:?} is larger than 16 MiB; move the bulk out of {}",
                    folder.display()
                );
            }
            let digest = Digest::of(&bytes);
            if bytes.is_empty() || check_files.iter().all(|(_, it)| *it != digest) {
                files.push((entry.path().to_owned(), bytes, found.mode & 0o755 | 0o600));
            }
        }
    }
    Ok(Skill(files))
}

fn find(top: &Root, name: &str) -> Result<Option<PathBuf>> {
    if Path::new(name).file_name() != Some(name.as_ref()) {
        return Ok(None);
    }
    let has_guide = |folder: &Path| {
        top.metadata(folder.join(GUIDE))
            .is_ok_and(|it| it.is_file())
    };
    let mut usual = USUAL_FOLDERS
        .iter()
        .map(|folder| Path::new(folder).join(name));
    if let Some(folder) = usual.find(|folder| has_guide(folder)) {
        return Ok(Some(folder));
    }
    let mut walk = top.walk(".")?;
    while let Some(entry) = walk.next() {
        let Some(entry) = entry.ok().filter(|entry| entry.metadata().is_dir()) else {
            continue;
        };
        if entry.name() == name && has_guide(entry.path()) {
            return Ok(Some(entry.path().to_owned()));
        }
        if SKIPPED.iter().any(|name| entry.name() == *name) {
            walk.skip_folder();
        }
    }
    Ok(None)
}

/// Puts these skills, and no other, in the sandbox's home folder, and gives what to tell the agent. A file that holds a secret stays out.
pub(super) fn deliver(
    settings: &Settings,
    stage: Option<&Stage>,
    names: &[String],
    sandbox: &Sandbox,
    secrets: &Redactor,
) -> Result<String> {
    let mut told = String::new();
    let home = match sandbox.home() {
        Some(path) => Some(Root::from_fd(sandbox.home_fd()?, path)?.no_follow()),
        None => None,
    };
    // A home that is kept has those of the last task.
    if let Some(home) = home
        .as_ref()
        .filter(|home| home.exists(DELIVERED).unwrap_or(false))
    {
        home.remove_all(DELIVERED)?;
    }
    for name in names {
        let Skill(mut files) = match read(settings, stage, name) {
            Ok(skill) => skill,
            Err(error) => {
                settings.scope.warning(error);
                continue;
            }
        };
        files.retain(|(_, bytes, _)| !secrets.finds(bytes));
        told += &format!("\n\nYour skill `{name}`");
        if let Some(home) = &home {
            let folder = Path::new(DELIVERED).join(name);
            for (path, bytes, mode) in &files {
                let path = folder.join(path);
                home.create_dir_all(path.parent().unwrap_or(&folder))?;
                home.create_new(path, *mode)?.write_all(bytes)?;
            }
            told += &format!(" is in {}", home.path().join(folder).display());
        }
        let guide = files.iter().find(|(path, ..)| path == Path::new(GUIDE));
        match guide.and_then(|(_, bytes, _)| stockade_text::read(&bytes[..], MAX_QUOTED).ok()) {
            Some(text) => told += &format!(". Its {GUIDE} says:\n\n{}", text.trim_end()),
            None => told += &format!(". Read its {GUIDE}."),
        }
    }
    Ok(told)
}
