//! Credentials that expire, from the clouds' own programs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant, SystemTime};

use stockade_envguard::ParentEnv;

use super::aws_profile::Profile;
use super::credential::Credential;

/// Each of the programs hands out only what lasts five minutes more.
const FRESH: Duration = Duration::from_secs(4 * 60);
/// How long a failure stands, so that retries do not start the program again and again.
const FAILED: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(60);
const MAX_TEXT: u64 = 1 << 20;
const MAX_COMPLAINT: usize = 400;

/// A cloud's command-line program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tool {
    Aws,
    Gcloud,
    Az,
}

impl Tool {
    fn command(self) -> &'static str {
        match self {
            Self::Aws => "aws configure export-credentials",
            Self::Gcloud => "gcloud auth application-default print-access-token",
            Self::Az => {
                "az account get-access-token --resource https://cognitiveservices.azure.com --query accessToken -o tsv"
            }
        }
    }

    fn fix(self) -> &'static str {
        match self {
            Self::Aws => "run `aws sso login` or `aws configure`, with version 2 of that program",
            Self::Gcloud => "run `gcloud auth application-default login`",
            Self::Az => "run `az login`",
        }
    }

    /// Its settings, which can name commands to run: each place's variable, and its default in the home folder.
    fn settings(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Aws => &[
                ("AWS_CONFIG_FILE", ".aws/config"),
                ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
            ],
            Self::Gcloud => &[
                ("CLOUDSDK_CONFIG", ".config/gcloud"),
                ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
            ],
            Self::Az => &[("AZURE_CONFIG_DIR", ".azure")],
        }
    }

    fn read(self, printed: &str) -> Option<Credential> {
        if self != Self::Aws {
            let token = printed.trim();
            let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
            return is_token.then(|| Credential::key(token));
        }
        let json: serde_json::Value = serde_json::from_str(printed).ok()?;
        Some(Credential::aws(
            json["AccessKeyId"].as_str()?,
            json["SecretAccessKey"].as_str()?,
            json["SessionToken"].as_str(),
        ))
    }
}

/// Where a broker gets a cloud's credential when no variable holds one: from AWS's shared files, or
/// by running `aws`, `gcloud` or `az`. It asks again every four minutes, and after the cloud has
/// turned the credential down.
///
/// The program runs outside any sandbox, in `/`, for at most 60 s.
#[derive(Clone, derive_more::Debug)]
#[debug("SignIn {{ .. }}")]
pub struct SignIn {
    environment: ParentEnv,
    is_exposed: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    answers: Arc<Mutex<BTreeMap<Tool, Answer>>>,
}

/// The time is the wall clock's, which goes on while a machine sleeps.
type Answer = (SystemTime, Result<Credential, String>);

impl SignIn {
    /// The names of the variables that say who signs in to a cloud, and of those in `environment` that its program may read.
    pub fn variables(environment: &ParentEnv) -> impl Iterator<Item = &str> {
        let identity = "AWS_PROFILE AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN";
        let tools = [Tool::Aws, Tool::Gcloud, Tool::Az].into_iter();
        let places = tools.flat_map(Tool::settings).map(|(name, _)| *name);
        let set = environment.iter().filter_map(|(name, _)| name.to_str());
        let set =
            set.filter(|name| matches!(name.split('_').next(), Some("AWS" | "AZURE" | "CLOUDSDK")));
        identity
            .split(' ')
            .chain(places.map(|name| -> &str { name }))
            .chain(set)
    }

    /// The programs get `environment`, which must be the operator's own. `is_exposed` says whether
    /// a sandbox can write a path. No program, module or settings file is taken from such a place.
    ///
    /// Clones share their credentials, so keep one for a run.
    pub fn new(
        environment: ParentEnv,
        is_exposed: impl Fn(&Path) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            environment,
            is_exposed: Arc::new(is_exposed),
            answers: Arc::default(),
        }
    }

    fn answers(&self) -> MutexGuard<'_, BTreeMap<Tool, Answer>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// This can block for as long as the program runs. The error names the fix.
    pub(super) fn credential(&self, tool: Tool) -> Result<Credential, String> {
        let mut answers = self.answers();
        let stands = |(time, answer): &&Answer| {
            let life = if answer.is_ok() { FRESH } else { FAILED };
            time.elapsed().is_ok_and(|age| age < life)
        };
        if let Some((_, answer)) = answers.get(&tool).filter(stands) {
            return answer.clone();
        }
        let answer = self.ask(tool);
        answers.insert(tool, (SystemTime::now(), answer.clone()));
        answer
    }

    /// Says that the cloud turned this credential down. If another is being fetched, nothing is left to do.
    pub(super) fn forget(&self, stale: &Credential) {
        if let Ok(mut answers) = self.answers.try_lock() {
            answers.retain(|_, (_, answer)| answer.as_ref() != Ok(stale));
        }
    }

    /// The places of a program's settings, as far as they are known.
    fn settings(&self, tool: Tool) -> impl Iterator<Item = Option<PathBuf>> {
        let home = self.environment.get("HOME").map(Path::new);
        tool.settings().iter().map(move |(variable, usual)| {
            match self.environment.get(variable).map(Path::new) {
                Some(path) if path != "" => match path.strip_prefix("~") {
                    Ok(beneath) => Some(home?.join(beneath)),
                    Err(_) => Some(Path::new("/").join(path)),
                },
                _ => Some(home?.join(usual)),
            }
        })
    }

    /// The profile that `AWS_PROFILE` names. A file that a sandbox can write counts as empty.
    pub(super) fn aws_profile(&self) -> Profile {
        let read = |path: Option<PathBuf>| {
            let path = path.filter(|path| path.is_file() && !(self.is_exposed)(path))?;
            Some(text(std::fs::File::open(path).ok()?))
        };
        let files = self.settings(Tool::Aws);
        let files = Vec::from_iter(files.map(|path| read(path).unwrap_or_default()));
        let name = self.environment.get("AWS_PROFILE").unwrap_or_default();
        let name = name.to_str().filter(|name| !name.is_empty());
        Profile::read(name.unwrap_or("default"), &files[0], &files[1])
    }

    fn ask(&self, tool: Tool) -> Result<Credential, String> {
        let mut places = self.settings(tool).flatten();
        if let Some(path) = places.find(|path| (self.is_exposed)(path)) {
            return Err(format!(
                "the sandbox can write {}, which holds the cloud's settings; move that out of the workspace and of every setting `write` path",
                path.display()
            ));
        }
        if tool == Tool::Aws {
            let profile = self.aws_profile();
            let id = profile.get("aws_access_key_id");
            let key = id.zip(profile.get("aws_secret_access_key"));
            if let Some((id, secret)) = key.filter(|_| !profile.is_indirect()) {
                return Ok(Credential::aws(
                    id,
                    secret,
                    profile.get("aws_session_token"),
                ));
            }
        }
        let answer = self.run(tool).and_then(|printed| {
            let credential = tool.read(&printed);
            credential.ok_or("printed no credential".into())
        });
        let tried = match tool {
            Tool::Aws => "your AWS profile has no key of its own, and ",
            _ => "",
        };
        answer.map_err(|why| format!("{tried}`{}` {why}; {}", tool.command(), tool.fix()))
    }

    /// A search path without the folders that a sandbox can write.
    fn safe_folders(&self, variable: &str) -> Vec<PathBuf> {
        let listed = self.environment.get(variable).unwrap_or_default();
        std::env::split_paths(listed)
            .filter(|folder| folder.is_absolute() && !(self.is_exposed)(folder))
            .collect()
    }

    fn run(&self, tool: Tool) -> Result<String, String> {
        let mut words = tool.command().split(' ');
        let name = words.next().unwrap_or_default();
        let folders = self.safe_folders("PATH");
        let program = folders
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| path.is_file() && !(self.is_exposed)(path))
            .ok_or("cannot run, since that program is not on PATH outside the workspace")?;
        let joined = |folders| -> OsString { std::env::join_paths(folders).unwrap_or_default() };
        let mut child = Command::new(program)
            .args(words)
            .env_clear()
            .envs(self.environment.iter())
            .env("PATH", joined(folders))
            .env("PYTHONPATH", joined(self.safe_folders("PYTHONPATH")))
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| format!("cannot start: {}", error.kind()))?;
        let (stdout, stderr) = (
            in_background(child.stdout.take()),
            in_background(child.stderr.take()),
        );
        let since = Instant::now();
        let status = loop {
            match child.try_wait() {
                Ok(Some(status)) => break status,
                Ok(None) if since.elapsed() < DEADLINE => {
                    std::thread::sleep(Duration::from_millis(5))
                }
                _ => {
                    let _ = child.kill().and_then(|()| child.wait());
                    return Err(format!("gave no answer in {DEADLINE:?}"));
                }
            }
        };
        // Something that it started may keep the pipes open.
        let printed = |pipe: mpsc::Receiver<String>| pipe.recv_timeout(FAILED).unwrap_or_default();
        match status.success() {
            true => Ok(printed(stdout)),
            false => Err(format!("failed{}", complaint(&printed(stderr)))),
        }
    }
}

fn in_background(pipe: Option<impl Read + Send + 'static>) -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    let _ = std::thread::Builder::new().spawn(move || pipe.map(|pipe| sender.send(text(pipe))));
    receiver
}

fn text(source: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = source.take(MAX_TEXT).read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The line of a program's stderr that says what went wrong, if it is short.
fn complaint(stderr: &str) -> String {
    let lines = || {
        stderr
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let line = lines().find(|line| line.to_ascii_lowercase().contains("error"));
    line.or(lines().next())
        .filter(|line| line.len() <= MAX_COMPLAINT)
        .map(|line| format!(" ({})", line.replace(char::is_control, " ")))
        .unwrap_or_default()
}
