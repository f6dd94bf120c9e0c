//! What a model can do in a session.

use std::path::{Path, PathBuf};
use std::time::Duration;

use stockade_acp::permission::{Decision, Permissions, Request};
use stockade_acp::schema::ToolKind;
use stockade_confine::Root;

use super::{Job, JobOutput, Match, Session, search};
use crate::error::{Error, ErrorKind, Result, refuse};

/// The most that [`Session::fetch`] takes, in bytes and in time.
const FETCH_LIMITS: (usize, Duration) = (16 << 20, Duration::from_secs(120));

impl Session {
    /// Starts a shell script in the background. Its log keeps the last `keep` bytes, and it runs on however much it prints.
    pub fn start_job(&self, script: &str, keep: usize) -> Result<Job> {
        self.job(script, None, keep)
    }

    /// Runs a shell script to its end or its `timeout`, and gives the last `keep` bytes of its output.
    pub fn shell(&self, script: &str, timeout: Duration, keep: usize) -> Result<JobOutput> {
        self.job(script, Some(timeout), keep)?.wait()
    }

    fn job(&self, script: &str, timeout: Option<Duration>, keep: usize) -> Result<Job> {
        self.tool(
            Request::new(ToolKind::Execute, script).with_command(script),
            || {
                let mut shell = self.bare_command("sh");
                if let Some(timeout) = timeout {
                    shell.timeout(timeout);
                }
                Job::start(shell.args(["-c", script]), &self.connection.redactor, keep)
            },
        )
    }

    /// The workspace as commands see it, with the same hidden and protected paths. It asks no permission, and redacts nothing.
    pub fn files(&self) -> Result<Root> {
        self.require_live()?;
        Ok(crate::workspace_root(&self.sandbox)?)
    }

    /// The text of a file in the workspace.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        self.tool(self.about(ToolKind::Read, [path.as_ref()]), || {
            Ok(self.redact(&self.files()?.read_to_string(&path)?))
        })
    }

    /// Writes a file in the workspace, with its folders.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        let (path, content) = (path.as_ref(), content.as_ref());
        self.tool(self.about(ToolKind::Edit, [path]), || {
            let root = self.files()?;
            self.admit(path, content, || root.read(path).unwrap_or_default())?;
            Ok(root.write_with_parents(path, content)?)
        })
    }

    /// Refuses content that is over the limit, or that would put the mark of a secret in that secret's place.
    pub(super) fn admit(
        &self,
        path: &Path,
        content: &[u8],
        old: impl FnOnce() -> Vec<u8>,
    ) -> Result<()> {
        if self
            .sandbox
            .report()
            .limits
            .file_size
            .is_some_and(|most| content.len() as u64 > most)
        {
            refuse!("{path:?} would be too large; raise setting `file-size`");
        }
        let secrets = &self.connection.redactor;
        let marks = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes)
                .matches(secrets.marker())
                .count()
        };
        let new_marks = if self.connection.has_secrets() {
            marks(content)
        } else {
            0
        };
        let old = if new_marks > 0 { old() } else { Vec::new() };
        if secrets.finds(&old) && new_marks > marks(&old) {
            refuse!(
                "{path:?} holds a secret, which {} would overwrite; change only the other lines, with a command such as sed",
                secrets.marker()
            );
        }
        Ok(())
    }

    /// The files that match a pattern, such as `*.rs` or `src/**`, less links and those that the workspace's ignore files leave out.
    pub fn glob(&self, pattern: &str) -> Result<Vec<PathBuf>> {
        self.tool(Request::new(ToolKind::Search, pattern), || {
            let mut found = search::files(&self.files()?, pattern)?;
            found.retain(|path| {
                !self
                    .connection
                    .redactor
                    .finds(path.as_os_str().as_encoded_bytes())
            });
            Ok(found)
        })
    }

    /// The first `most` lines that match a regular expression, in the text files that [`glob`](Self::glob) gives for `pattern`.
    pub fn search(&self, expression: &str, pattern: &str, most: usize) -> Result<Vec<Match>> {
        let (root, files) = (self.files()?, self.glob(pattern)?);
        // Secrets go first, or a search could spell one out a letter at a time.
        let read = |path: &Path| Some(self.redact(&search::text(&root, path)?));
        let may_show = |path: &Path| {
            self.tool(self.about(ToolKind::Read, [path]), || Ok(()))
                .is_ok()
        };
        self.scope
            .redacting(|| search::lines(files, expression, most, read, may_show))
    }

    /// The text at an `http` or `https` URL, up to 16 MiB. The sandbox's own `curl` gets it, so the host rules hold through every redirect.
    pub fn fetch(&self, url: &str) -> Result<String> {
        self.tool(Request::new(ToolKind::Fetch, url), || {
            let ((most, time), mut curl) = (FETCH_LIMITS, self.bare_command("curl"));
            curl.args(["-qfsSLg", "--proto", "=http,https", "--url", url])
                .timeout(time);
            let got = Job::start(&mut curl, &self.connection.redactor, most)?.wait()?;
            let why = got.text.lines().last().unwrap_or_default();
            match got.exit.and_then(|exit| exit.code) {
                _ if got.is_cut => refuse!(
                    "the answer is over the limit of {most} bytes; download it with a command"
                ),
                Some(0) => Ok(got.text),
                // The server answered. The proxy's own refusal is a 403.
                Some(22) if !why.contains("403") => refuse!("cannot fetch it: {why}"),
                _ => refuse!(
                    "cannot fetch it; if its host is not allowed, add setting `allow-host`: {why}"
                ),
            }
        })
    }

    /// Whether a tool of your own may go ahead, by the permission rules, the authorizer or else the [observer](crate::Observer::ask).
    ///
    /// If none of those is there and no mode is set, it may, as the session's own calls do.
    pub fn is_allowed(&self, request: &Request) -> Result<bool> {
        self.require_live()?;
        if !self.permits.has_a_say() {
            return Ok(true);
        }
        let policy = match self.permissions.get() {
            Some(policy) => policy,
            None => {
                let (permits, report) = (self.permits.reading_freely(), self.sandbox.report());
                let policy =
                    permits.policy(&self.files()?, report, true, &self.connection.redactor)?;
                self.permissions.get_or_init(|| policy)
            }
        };
        Ok(policy.decide(request) != Decision::Deny)
    }

    /// Does a tool's work, if the session is live and the request is allowed.
    pub(super) fn tool<T>(&self, request: Request, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.scope.redacting(|| {
            if !self.is_allowed(&request)? {
                refuse!(
                    "permission was denied; see setting `permissions` and setting `permission-rule`"
                );
            }
            work()
        })
    }

    pub(super) fn about<'p>(
        &self,
        kind: ToolKind,
        paths: impl IntoIterator<Item = &'p Path>,
    ) -> Request {
        let top = self.sandbox.workspace().unwrap_or(Path::new("/"));
        let paths = paths.into_iter().map(|path| top.join(path));
        paths.fold(Request::new(kind, format!("{kind:?}")), Request::with_path)
    }

    fn require_live(&self) -> Result<()> {
        if self.is_cancelled() {
            Err(Error::new(ErrorKind::Cancelled, "the run was cancelled"))
        } else if self.sandbox.timed_out() {
            Err(Error::new(
                ErrorKind::TimedOut,
                "the time is up; raise setting `timeout`",
            ))
        } else {
            Ok(())
        }
    }
}
