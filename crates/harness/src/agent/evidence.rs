//! The folder for the receipt, the patch, the trace and the checks' logs.

use std::fs::DirBuilder;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use stockade_changes::{Presence, Stage, StageOptions};
use stockade_confine::Root;
use stockade_envguard::Redactor;
use stockade_verdict::Digest;
use stockade_verdict::receipt::Artifact;

use super::checks::Checked;
use crate::error::{Context, Result, refuse};
use crate::paths::normalize_path;
use crate::scope::Scope;
use crate::settings::Settings;

/// The name of the receipt in the folder that the setting `out` names.
pub const RECEIPT_FILE: &str = "receipt.json";
const PATCH: &str = "changes.patch";
/// The name under which a receipt binds the trace.
pub const TRACE_FILE: &str = "trace.jsonl";
/// Where a mission's traces and logs go.
const LOGS: &str = "logs";
const FORMAT_VERSION: u32 = 1;

/// A folder that no sandbox of this run can write, opened without following a link that one made.
pub(crate) struct Out(Root, Scope);

impl Out {
    /// The one that the settings name, if any.
    pub(crate) fn named(settings: &Settings, direct: bool) -> Result<Option<Out>> {
        let open = |path: &Path| {
            Out::open(path, settings, direct)
                .with_context(|| format!("cannot use setting `out` {}", path.display()))
        };
        settings.options.out.as_deref().map(open).transpose()
    }

    fn open(path: &Path, settings: &Settings, direct: bool) -> Result<Self> {
        let (path, policy) = (spelled_out(path)?, &settings.sandbox);
        let checkout = policy
            .workspace
            .iter()
            .filter(|_| direct && !policy.read_only);
        let mut writable = policy
            .write
            .iter()
            .chain(&policy.home)
            .chain(checkout)
            .map(|folder| {
                folder
                    .canonicalize()
                    .or_else(|_| std::path::absolute(folder))
            });
        if let Some(folder) = writable.find_map(|folder| {
            folder.ok().filter(|folder| {
                path.starts_with(folder)
                    || folder.parent() == Some(&path)
                        && folder.file_name().is_some_and(is_evidence_file)
                    || folder.starts_with(path.join(LOGS))
            })
        }) {
            refuse!(
                "the agent can write {}, and could forge what is saved there; choose another folder",
                folder.display()
            );
        }
        let top = Root::open_ambient("/")?.no_follow();
        top.create_dir_all(&path).context("it must be a folder that you can write, with no link on the way, since a sandbox may have planted one")?;
        let folder = top.open_dir(&path)?.with_max_file_size(u64::MAX);
        if is_among_source(&path, settings) == Some(true) {
            settings.scope.warning_once(
                "setting `out` saves files among your source, so your tree will not match the receipt; choose a folder outside the workspace, or one that git ignores",
            );
        }
        Ok(Self(folder, settings.scope.clone()))
    }

    fn ours(&self) -> Result<Vec<String>> {
        Ok(self
            .0
            .list(".")?
            .iter()
            .filter(|entry| is_evidence_file(entry.name()))
            .map(|entry| entry.name().to_string_lossy().into_owned())
            .collect())
    }

    /// Removes what an earlier run left, which must not pass for this one's.
    pub(crate) fn clear(&self) -> Result<()> {
        self.ours()?
            .iter()
            .try_for_each(|name| Ok(self.0.remove_file(name)?))
    }

    /// Saves all but the receipt, in place of an earlier attempt's, and gives each file's hash for the receipt.
    pub(crate) fn save(
        &self,
        stage: Option<&Stage>,
        trace: &[u8],
        logs: &[(&str, Vec<&Checked>)],
        secrets: &Redactor,
    ) -> Result<Vec<Artifact>> {
        self.clear()?;
        self.write(TRACE_FILE, |file| Ok(file.write_all(&trace_file(trace))?))?;
        for (kind, ran) in logs {
            for (index, check) in ran.iter().enumerate() {
                self.write(&format!("{kind}-{}.log", index + 1), |file| {
                    Ok(write!(
                        file,
                        "$ {}\n{}",
                        secrets.redact_str(&check.name),
                        check.log
                    )?)
                })?;
            }
        }
        stage
            .map(|stage| self.save_patch(stage, secrets))
            .transpose()?;
        self.ours()?
            .into_iter()
            .map(|name| {
                Ok(Artifact::hashed(
                    &name,
                    Digest::of_reader(self.0.open(&name)?)?,
                ))
            })
            .collect()
    }

    /// Saves a mission's traces and logs, in place of an earlier one's.
    pub(crate) fn save_logs(
        &self,
        logs: &[Artifact],
        read: impl Fn(&str) -> Result<Vec<u8>>,
    ) -> Result<()> {
        self.0.create_dir_all(LOGS)?;
        for entry in self.0.list(LOGS)? {
            let name = entry.name().to_string_lossy();
            if is_evidence_file(entry.name())
                || name.starts_with("turn-") && name.ends_with(".jsonl")
            {
                self.0.remove_file(Path::new(LOGS).join(entry.name()))?;
            }
        }
        logs.iter().try_for_each(|log| {
            self.write(&format!("{LOGS}/{}", log.name), |file| {
                Ok(file.write_all(&read(&log.name)?)?)
            })
        })
    }

    /// No new line holds a secret, but one that the agent removed may.
    fn save_patch(&self, stage: &Stage, secrets: &Redactor) -> Result<()> {
        let mut scanner = secrets.scanner();
        stage.write_patch(&mut scanner)?;
        if !scanner.found() {
            return self.write(PATCH, |file| Ok(stage.write_patch(file)?));
        }
        self.1.warning(format_args!(
            "{PATCH} is redacted and will not apply; the staged work's own patch is the exact one"
        ));
        self.write(PATCH, |file| {
            let mut clean = secrets.writer(file);
            stage.write_patch(&mut clean)?;
            Ok(clean.finish().map(drop)?)
        })
    }

    pub(crate) fn save_receipt(&self, receipt: &Path) -> Result<PathBuf> {
        self.write(RECEIPT_FILE, |file| {
            Ok(io::copy(&mut std::fs::File::open(receipt)?, file).map(drop)?)
        })?;
        Ok(self.0.path().join(RECEIPT_FILE))
    }

    fn write(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let write = || -> Result<()> {
            let mut file = BufWriter::new(self.0.create_new(name, 0o666)?);
            fill(&mut file)?;
            Ok(file.flush()?)
        };
        write().with_context(|| format!("cannot write {}", self.0.path().join(name).display()))
    }
}

fn trace_file(events: &[u8]) -> Vec<u8> {
    let header = json!({"type": "trace", "data": {"version": FORMAT_VERSION}});
    [format!("{header}\n").as_bytes(), events].concat()
}

/// Where the trace is of a receipt in the state folder, if its run had no folder for its evidence.
pub fn kept_trace(receipt: &Path) -> Option<PathBuf> {
    let folder = receipt
        .parent()
        .filter(|folder| folder.ends_with("receipts"))?;
    Some(
        folder
            .with_file_name("traces")
            .join(receipt.file_name()?)
            .with_extension("jsonl"),
    )
}

/// Saves the trace there, and gives its hash for the receipt.
pub(crate) fn keep_trace(receipt: &Path, events: &[u8]) -> Result<Artifact> {
    let path = kept_trace(receipt).context("the receipt is not in the state folder")?;
    let (folder, trace) = (path.parent().unwrap_or(&path), trace_file(events));
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| std::fs::write(&path, &trace))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Artifact::new(TRACE_FILE, trace))
}

/// An absolute path with no `..`. Only a link in `/`, which no sandbox can have made, is followed.
fn spelled_out(path: &Path) -> Result<PathBuf> {
    let path = normalize_path(&std::path::absolute(path)?);
    let top: PathBuf = path.iter().take(2).collect();
    Ok(top
        .canonicalize()
        .unwrap_or(top)
        .iter()
        .chain(path.iter().skip(2))
        .collect())
}

/// Whether the files that are saved in `folder` become part of the workspace's tree. `None` if it is not in the workspace.
fn is_among_source(folder: &Path, settings: &Settings) -> Option<bool> {
    let workspace = settings.workspace().ok()?.canonicalize().ok()?;
    let inside = folder.strip_prefix(&workspace).ok()?;
    let is_source = |name| {
        let presence = StageOptions::new().presence(&workspace, inside.join(name));
        matches!(presence, Ok(Presence::Source | Presence::Protected))
    };
    Some(
        [RECEIPT_FILE, PATCH, TRACE_FILE, "check-1.log"]
            .into_iter()
            .any(is_source),
    )
}

/// Whether a run saves a file of this name in the folder that the setting `out` names.
pub fn is_evidence_file(name: &std::ffi::OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_log = |kind| {
        name.strip_prefix(kind)
            .and_then(|rest| rest.strip_suffix(".log"))
            .is_some_and(|number| number.parse::<u32>().is_ok())
    };
    [RECEIPT_FILE, PATCH, TRACE_FILE].contains(&&*name)
        || ["setup-", "check-", "before-", "after-"]
            .into_iter()
            .any(is_log)
}
