//! An image's config, and what it asks of the commands that run in it.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::{Result, fail};
use crate::manifest::{self, Platform};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_HOME: &str = "/root";

#[derive(Deserialize)]
pub(crate) struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    rootfs: Layers,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Option<Vec<Digest>>,
}

/// What is kept beside an image's files.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) workdir: Option<PathBuf>,
    pub(crate) home: PathBuf,
}

impl Config {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self> {
        let config: Self = manifest::parse(bytes, "config")?;
        config.platform.require()?;
        Ok(config)
    }

    /// The digest of each layer's plain bytes, the lowest first.
    pub(crate) fn layers(&self) -> &[Digest] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    /// `passwd` is the image's own.
    pub(crate) fn settings(self, passwd: &str) -> Result<Settings> {
        let process = self.config.unwrap_or_default();
        let mut env = BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]);
        for variable in process.env.iter().flatten() {
            match variable.split_once('=') {
                _ if variable.contains('\0') => {
                    fail!(Invalid, "its ENV holds a NUL; build the image again")
                }
                Some((name, value)) if !name.is_empty() => {
                    env.insert(name.to_owned(), value.to_owned());
                }
                _ => {}
            }
        }
        let user = process.user.unwrap_or_default();
        let home = env.get("HOME").map(|home: &String| &**home);
        let home = home
            .or_else(|| home_of(&user, passwd))
            .and_then(beneath_top);
        Ok(Settings {
            workdir: process.working_dir.as_deref().and_then(beneath_top),
            home: home.unwrap_or_else(|| DEFAULT_HOME.into()),
            env,
        })
    }
}

/// `user` is a name or a number, perhaps with a group.
fn home_of<'a>(user: &str, passwd: &'a str) -> Option<&'a str> {
    let user = user.split(':').next().filter(|user| !user.is_empty())?;
    passwd
        .lines()
        .find_map(|line| match Vec::from_iter(line.split(':'))[..] {
            [name, _, number, _, _, home, ..] if name == user || number == user => Some(home),
            _ => None,
        })
}

/// An absolute path without `.` or `..`, unless that is the top.
fn beneath_top(text: &str) -> Option<PathBuf> {
    let mut path = PathBuf::from("/");
    for part in Path::new(text).components() {
        match part {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    (path.parent().is_some() && !text.contains('\0')).then_some(path)
}
