use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use stockade_acp::permission::{Mode, Policy};
use stockade_acp::schema::StopReason;
use stockade_acp::{Client, ClientBuilder, Files, ServiceError, SessionConfig, message_text};
use stockade_acp_proxy::{Agent, LaunchError, Launcher, Notifier, Profile, Proxy, Site};

/// The agent here is this package's own, so its paths need no check.
struct HostFiles;

impl Files for HostFiles {
    fn read(&self, path: &Path) -> Result<String, ServiceError> {
        std::fs::read_to_string(path).map_err(|error| ServiceError::Failed(error.to_string()))
    }

    fn write(&self, path: &Path, content: &str) -> Result<(), ServiceError> {
        std::fs::write(path, content).map_err(|error| ServiceError::Failed(error.to_string()))
    }
}

fn start(
    folder: &Path,
) -> (
    impl Read + Send + use<>,
    impl Write + Send + use<>,
    impl FnOnce() + use<>,
) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stockade-acp-interop"));
    let mut child: Child = command
        .current_dir(folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    (
        child.stdout.take().unwrap(),
        child.stdin.take().unwrap(),
        move || {
            child.kill().unwrap();
            child.wait().unwrap();
        },
    )
}

fn turn(
    builder: ClientBuilder,
    workspace: &Path,
    from_agent: impl Read + Send + 'static,
    to_agent: impl Write + Send + 'static,
) -> (StopReason, String) {
    let (says, said) = std::sync::mpsc::channel();
    let builder = builder.on_update(move |note| {
        says.send(message_text(&note.update).unwrap().to_owned())
            .unwrap()
    });
    let client = builder.connect(from_agent, to_agent).unwrap();
    let session = client
        .open_session(&SessionConfig::new(workspace).mode("careful"))
        .unwrap();
    (
        client.prompt(&session, "héllo\n").unwrap(),
        said.try_iter().collect(),
    )
}

#[test]
fn an_agent_on_the_official_sdk_works_with_our_client() {
    let folder = tempfile::tempdir().unwrap();
    for (mode, reason, text) in [
        (Mode::Deny, StopReason::Refusal, ""),
        (Mode::AllowAll, StopReason::EndTurn, "héllo\n"),
    ] {
        let builder = Client::builder()
            .files(HostFiles)
            .permissions(Policy::new(mode));
        let (stdout, stdin, end) = start(folder.path());
        assert_eq!(
            turn(builder, folder.path(), stdout, stdin),
            (reason, text.to_owned())
        );
        assert_eq!(
            std::fs::read_to_string(folder.path().join("note.txt")).unwrap_or_default(),
            text
        );
        end();
    }
}

struct Fixed(PathBuf);

impl Launcher for Fixed {
    fn workspace(&self, _: &Path) -> Result<PathBuf, LaunchError> {
        Ok(self.0.clone())
    }

    fn launch(&self, _: &Site, _: Notifier) -> Result<Agent, LaunchError> {
        let (stdout, stdin, end) = start(&self.0);
        Ok(Agent::new(stdout, stdin, Profile::new().files(HostFiles)).on_end(end))
    }
}

#[test]
fn an_agent_on_the_official_sdk_works_through_our_proxy() {
    let folder = tempfile::tempdir().unwrap();
    let ((from_editor, to_proxy), (from_proxy, to_editor)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let proxy = Proxy::new(Fixed(folder.path().canonicalize().unwrap()));
    let proxy = std::thread::spawn(|| proxy.serve(from_editor, to_editor));
    let editor = Client::builder().permissions(Policy::new(Mode::AllowAll));
    assert_eq!(
        turn(editor, folder.path(), from_proxy, to_proxy),
        (StopReason::EndTurn, "héllo\n".to_owned())
    );
    proxy.join().unwrap().unwrap();
}
