//! `file/*`: the files that a session's commands see.

use std::ffi::OsStr;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};
use stockade_harness::{Match, Session};

use crate::serve::call::{Call, Reply};
use crate::serve::failure::{Failure, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct At {
    path: PathBuf,
    most: Option<usize>,
    #[serde(default)]
    parents: bool,
    to: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Glob {
    pattern: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    expression: String,
    pattern: String,
    most: usize,
}

/// The call's bytes are the files' contents, one after another. A file with no size is removed.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    files: Vec<(PathBuf, Option<usize>)>,
}

pub(super) fn answer(session: &Session, action: &str, call: &Call) -> Result<Reply> {
    match action {
        "glob" => Ok(names(&session.glob(&call.params::<Glob>()?.pattern)?).into()),
        "search" => {
            let search: Search = call.params()?;
            let found = session.search(&search.expression, &search.pattern, search.most)?;
            let row = |it: &Match| json!({"path": it.path.to_string_lossy(), "line": it.line, "text": it.text});
            Ok(Value::from_iter(found.iter().map(row)).into())
        }
        "patch" => patch(session, call).map(Reply::from),
        _ => at_path(session, action, call),
    }
}

fn at_path(session: &Session, action: &str, call: &Call) -> Result<Reply> {
    let at: At = call.params()?;
    let path = session.path(at.path).cancelled_by(&call.ticket.cancel);
    match action {
        "read" => {
            let bytes = path.read(at.most.unwrap_or(usize::MAX))?;
            return Ok(Reply::default().with("data", bytes));
        }
        "stat" => {
            let it = path.status()?;
            return Ok(json!({"mode": it.mode, "size": it.size, "modified": it.modified}).into());
        }
        "list" => return Ok(names(&path.list()?).into()),
        "write" => path.write(&call.bytes)?,
        "mkdir" => path.create_dir(at.parents)?,
        "unlink" => path.remove_file()?,
        "rmdir" => path.remove_dir()?,
        "rename" => path.rename(at.to.ok_or(Failure::bad_params("missing field `to`"))?)?,
        _ => return Err(Failure::no_method(&call.method)),
    }
    Ok(().into())
}

fn patch(session: &Session, call: &Call) -> Result<()> {
    let (Patch { files }, mut rest) = (call.params()?, &call.bytes[..]);
    let uneven = || Failure::bad_params("the files' sizes must add up to the call's bytes");
    let mut changes = Vec::new();
    for (path, size) in files {
        let content = size.map(|size| rest.split_off(..size).ok_or_else(uneven));
        changes.push((session.folder().join(path), content.transpose()?));
    }
    if !rest.is_empty() {
        return Err(uneven());
    }
    Ok(session.patch_unless(&call.ticket.cancel, changes)?)
}

fn names(names: &[impl AsRef<OsStr>]) -> Value {
    let text = names.iter().map(|name| name.as_ref().to_string_lossy());
    text.collect()
}
