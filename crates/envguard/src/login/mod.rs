mod format;
mod lent;

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, OFlags};

use crate::{Error, ParentEnv, Provider, Secret};
use format::Format;
pub use lent::{LentLogin, Recheck};

/// A token with less time left would expire while the agent starts.
const MARGIN: Duration = Duration::from_secs(60);

/// The access token of a subscription login, without its refresh token.
///
/// Unlike a brokered key, a lent token can be read by the agent. Say so in the run's report.
///
/// ```no_run
/// use stockade_envguard::{Grants, Login, ParentEnv, Provider, Recheck};
///
/// # let throwaway_home = std::fs::File::open("home")?;
/// let login = Login::read(Provider::Claude, &ParentEnv::ambient())?;
/// let lent = login.lend(&throwaway_home)?;
/// // Run the agent and end its processes. Before keeping any of its text:
/// let mut grants = Grants::new();
/// let recheck = lent.recheck(&mut grants);
/// let (inconclusive, keep_text) = (recheck != Recheck::Unchanged, recheck != Recheck::Unreadable);
/// let redactor = grants.redactor()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Login {
    provider: Provider,
    format: &'static Format,
    token: Secret,
    copy: Secret,
}

impl Login {
    /// Reads the login of claude, codex or gemini from the parent's `HOME`, `CLAUDE_CONFIG_DIR` or
    /// `CODEX_HOME`. A login kept in a system keyring is not found.
    ///
    /// # Errors
    /// [`Error::Login`], with the fix, when it is missing, malformed or expires within a minute.
    pub fn read(provider: Provider, parent: &ParentEnv) -> Result<Self, Error> {
        let format = format::of(provider).ok_or(Error::Login {
            provider,
            problem: "only claude, codex and gemini logins can be lent",
            fix: "export an API key",
        })?;
        let refuse = |problem| Error::Login {
            provider,
            problem,
            fix: format.fix,
        };
        let absolute = |name| {
            parent
                .get(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let folder = format
            .folder_variable
            .and_then(absolute)
            .or_else(|| Some(absolute("HOME")?.join(format.folder)))
            .ok_or_else(|| refuse("HOME is not set"))?;
        let text = match lent::read_small(CWD, &folder.join(format.file), OFlags::empty()) {
            Ok(text) => text,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Err(refuse("there is no login file"));
            }
            Err(cause) => {
                return Err(Error::Io {
                    action: "read the login file",
                    cause,
                });
            }
        };
        let json =
            serde_json::from_str(text.expose().trim_start_matches('\u{feff}')).unwrap_or_default();
        let malformed = || refuse("its file has no access token with an expiry");
        let reduced = (format.reduce)(&json)
            .filter(|login| !login.token.is_empty())
            .ok_or_else(malformed)?;
        let expires = SystemTime::UNIX_EPOCH
            .checked_add(reduced.expires)
            .ok_or_else(malformed)?;
        if expires < SystemTime::now() + MARGIN {
            return Err(refuse("it has expired"));
        }
        let (token, copy) = (
            Secret::new(reduced.token),
            Secret::new(reduced.copy.to_string()),
        );
        Ok(Self {
            provider,
            format,
            token,
            copy,
        })
    }

    /// Whose login it is.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// The access token, to redact.
    pub fn token(&self) -> &Secret {
        &self.token
    }

    /// The inference hosts to allow, as `HOST:PORT`.
    pub fn hosts(&self) -> &'static [&'static str] {
        self.format.hosts
    }

    /// Where [`lend`](Self::lend) puts the copy, relative to the home folder.
    pub fn path(&self) -> PathBuf {
        Path::new(self.format.folder).join(self.format.file)
    }

    /// Writes the copy, with mode 0600, into the open folder that the agent has as its home.
    ///
    /// # Errors
    /// When that home already has a login, or a link on the way to one. Nothing is overwritten.
    pub fn lend(&self, home: impl AsFd) -> Result<LentLogin, Error> {
        LentLogin::create(self.clone(), home.as_fd()).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => Error::Login {
                provider: self.provider,
                problem: "the agent's home already has one",
                fix: "use a throwaway home",
            },
            _ => Error::Io {
                action: "copy the login",
                cause,
            },
        })
    }
}
