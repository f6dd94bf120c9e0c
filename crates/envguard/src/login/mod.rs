mod format;
mod lent;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, OFlags};

use crate::{Environment, Error, LoginSpec, ParentEnv, ProviderSpec, Secret};
pub use lent::{LentLogin, Recheck};

/// A token with less time left would expire while the agent starts.
const MARGIN: Duration = Duration::from_secs(60);

/// The access token of a subscription login, without its refresh token.
///
/// Unlike a brokered key, a lent token can be read by the agent. Say so in the run's report.
///
/// ```no_run
/// use stockade_envguard::{Grants, Login, ParentEnv, Recheck};
///
/// # let throwaway_home = std::fs::File::open("home")?;
/// # let provider = stockade_envguard::ProviderSpec::default();
/// let login = Login::read(provider, &ParentEnv::ambient())?;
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
    provider: ProviderSpec,
    format: LoginSpec,
    token: Secret,
    copy: Secret,
    variables: Vec<(String, OsString)>,
}

impl Login {
    /// Reads the provider's login from the parent's `HOME`, or from [`LoginSpec::folder_variable`].
    /// A login kept in a system keyring is not found.
    ///
    /// # Errors
    /// [`Error::Login`], with the fix, when it is missing, malformed or expires within a minute.
    pub fn read(provider: impl AsRef<ProviderSpec>, parent: &ParentEnv) -> Result<Self, Error> {
        let provider = provider.as_ref();
        let failure = |problem, fix: &str| Error::Login {
            provider: provider.name.clone(),
            problem,
            fix: fix.into(),
        };
        let format = provider
            .login
            .as_ref()
            .ok_or_else(|| failure("this agent's login cannot be lent", "export an API key"))?;
        if let Some(cloud) = provider.cloud(parent).filter(|cloud| !cloud.fallback) {
            return Err(failure(
                "a cloud is chosen, which takes no login",
                &format!(
                    "leave out setting `login`, or unset {}",
                    cloud.when.join(" and ")
                ),
            ));
        }
        let refuse = |problem| failure(problem, &format.fix);
        let absolute = |name| {
            parent
                .get(name)
                .map(PathBuf::from)
                .filter(|path| path.is_absolute())
        };
        let folder = format
            .folder_variable
            .as_deref()
            .and_then(absolute)
            .or_else(|| Some(absolute("HOME")?.join(&format.folder)))
            .ok_or_else(|| refuse("HOME is not set"))?;
        let text = match lent::read_small(CWD, &folder.join(&format.file), OFlags::empty()) {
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
        let (token, expires) = format::token(format, &json).ok_or_else(malformed)?;
        let expires = SystemTime::UNIX_EPOCH
            .checked_add(expires)
            .ok_or_else(malformed)?;
        if expires < SystemTime::now() + MARGIN {
            return Err(refuse("it has expired"));
        }
        let passed = |name: &String| Some((name.clone(), parent.get(name)?.into()));
        Ok(Self {
            variables: format.variables.iter().filter_map(passed).collect(),
            provider: provider.clone(),
            format: format.clone(),
            token: Secret::new(token),
            copy: Secret::new(format::copy(&format.copy, &json).to_string()),
        })
    }

    /// Whose login it is.
    pub fn provider(&self) -> &ProviderSpec {
        &self.provider
    }

    /// The access token, to redact.
    pub fn token(&self) -> &Secret {
        &self.token
    }

    /// The inference hosts to allow, as `HOST:PORT`.
    pub fn hosts(&self) -> &[String] {
        &self.format.hosts
    }

    /// Sets the variables that the agent needs to use the login.
    pub fn set_variables(&self, env: &mut Environment) {
        for (name, value) in &self.variables {
            env.set(name, value);
        }
        for (name, value) in &self.format.env {
            env.set(name, value);
        }
        if let Some(name) = &self.format.token_variable {
            env.set_secret(name, &self.token);
        }
    }

    /// Where [`lend`](Self::lend) puts the copy, relative to the home folder.
    pub fn path(&self) -> PathBuf {
        Path::new(&self.format.folder).join(&self.format.file)
    }

    /// Writes the copy, with mode 0600, into the open folder that the agent has as its home.
    ///
    /// # Errors
    /// When that home already has a login, or a link on the way to one. Nothing is overwritten.
    pub fn lend(&self, home: impl AsFd) -> Result<LentLogin, Error> {
        LentLogin::create(self.clone(), home.as_fd()).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => Error::Login {
                provider: self.provider.name.clone(),
                problem: "the agent's home already has one",
                fix: "use a throwaway home".into(),
            },
            _ => Error::Io {
                action: "copy the login",
                cause,
            },
        })
    }
}
