//! The logins that `docker login` keeps in its settings file.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use serde::Deserialize;

use super::Variables;
use crate::error::{Error, ErrorKind, Result, fail};
use crate::source::DOCKER_HUB;

#[derive(Deserialize)]
struct Settings {
    #[serde(default)]
    auths: BTreeMap<String, Login>,
}

#[derive(Deserialize)]
struct Login {
    /// `USER:PASSWORD` in base64.
    #[serde(default)]
    auth: String,
}

/// The `Authorization` for this very host and port, if there is one.
pub(super) fn find(host: &str, variables: &Variables) -> Result<Option<String>> {
    let folder = |name: &str| {
        let value = variables.get(std::ffi::OsStr::new(name));
        value.filter(|value| !value.is_empty()).map(PathBuf::from)
    };
    let folder = folder("DOCKER_CONFIG").or_else(|| Some(folder("HOME")?.join(".docker")));
    let Some(path) = folder
        .map(|it| it.join("config.json"))
        .filter(|it| it.is_file())
    else {
        return Ok(None);
    };
    let text = File::open(&path).and_then(|file| stockade_text::read(file, 1 << 20));
    // The parser's own message can quote a password.
    let Some(Settings { auths }) = text.ok().and_then(|text| serde_json::from_str(&text).ok())
    else {
        fail!(
            Denied,
            "cannot read the logins in {}; correct that file",
            path.display()
        );
    };
    let mut logins = auths.iter();
    let login = logins.find(|(key, login)| host_of(key) == host && !login.auth.is_empty());
    Ok(login.map(|(_, login)| format!("Basic {}", login.auth)))
}

/// A key is a host or a URL.
fn host_of(key: &str) -> &str {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    match key.split('/').next().unwrap_or(key) {
        "index.docker.io" => DOCKER_HUB,
        host => host,
    }
}

pub(super) fn denied(host: &str) -> Error {
    ErrorKind::Denied.error(format_args!(
        "{host} denies it; check its name, or run `docker login {host}`. If a credential helper keeps your login, use `docker save` and give the archive"
    ))
}
