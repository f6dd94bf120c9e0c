//! Errors as the client gets them.

use std::fmt::Display;
use std::io;

use serde_json::{Value, json};
use stockade_harness::{Error, ErrorKind, Fix};
use stockade_sandbox::ErrorKind as Sandbox;

use crate::exit;

pub(super) type Result<T, E = Failure> = std::result::Result<T, E>;

const USAGE: i32 = exit::USAGE as i32;
const REFUSED: i32 = exit::REFUSED as i32;

/// Its code is the command line's exit code, or one of JSON-RPC's own.
#[derive(Debug)]
pub(super) struct Failure {
    code: i32,
    kind: &'static str,
    message: String,
    errno: Option<&'static str>,
}

impl Failure {
    fn new(code: i32, kind: &'static str, message: impl Display) -> Self {
        Self {
            code,
            kind,
            message: message.to_string(),
            errno: None,
        }
    }

    pub(super) fn usage(message: impl Display) -> Self {
        Self::new(USAGE, "usage", message)
    }

    pub(super) fn refused(message: impl Display) -> Self {
        Self::new(REFUSED, "refused", message)
    }

    pub(super) fn too_large(message: impl Display) -> Self {
        Self {
            errno: Some("EFBIG"),
            ..Self::refused(message)
        }
    }

    pub(super) fn closed() -> Self {
        Self::new(REFUSED, "closed", "it has been closed; open another")
    }

    pub(super) fn not_json(error: impl Display) -> Self {
        Self::new(-32700, "protocol", error)
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new(-32600, "protocol", message)
    }

    pub(super) fn no_method(method: &str) -> Self {
        let message = format!("there is no method {method:.64} here");
        Self::new(-32601, "protocol", message)
    }

    pub(super) fn bad_params(error: impl Display) -> Self {
        Self::new(-32602, "usage", error)
    }

    pub(super) fn to_json(&self, word: impl Fn(&str) -> String) -> Value {
        let fix = |fix: Fix<'_>| json!({"setting": fix.setting, "value": fix.value});
        let fixes = Vec::from_iter(Fix::all_in(&self.message).map(fix));
        let data = json!({"kind": self.kind, "fixes": fixes, "errno": self.errno});
        json!({"code": self.code, "message": word(&self.message), "data": data})
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let in_sandbox = error.cause().map(stockade_sandbox::Error::kind);
        let (code, kind) = match (error.kind(), in_sandbox) {
            (ErrorKind::Usage, _) => (USAGE, "usage"),
            (ErrorKind::TimedOut, _) => (124, "timed-out"),
            (ErrorKind::Cancelled, _) => (REFUSED, "cancelled"),
            (ErrorKind::DiskFull, _) => (REFUSED, "disk-full"),
            (_, Some(Sandbox::NotExecutable)) => (126, "not-executable"),
            (_, Some(Sandbox::NotFound)) => (127, "not-found"),
            _ => (REFUSED, "refused"),
        };
        Self {
            errno: error.io_kind().and_then(errno),
            ..Self::new(code, kind, error)
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Error::from(error).into()
    }
}

fn errno(kind: io::ErrorKind) -> Option<&'static str> {
    use io::ErrorKind::*;
    Some(match kind {
        NotFound => "ENOENT",
        PermissionDenied | ReadOnlyFilesystem => "EACCES",
        AlreadyExists => "EEXIST",
        IsADirectory => "EISDIR",
        NotADirectory => "ENOTDIR",
        DirectoryNotEmpty => "ENOTEMPTY",
        FileTooLarge => "EFBIG",
        BrokenPipe => "EPIPE",
        StorageFull | QuotaExceeded => "ENOSPC",
        _ => return None,
    })
}
