//! `stockade run` at a real terminal: an interactive bash, in a tmux server of the test's own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::host;
use crate::support::{Finish, Project, STOCKADE};

/// Takes the whole screen and never tidies up. Keys arrive one by one, and Ctrl-C is survived.
const FULL_SCREEN: &str = r#"
take() { stty -icanon -echo min 0 time 1; printf '\033[?1049h\033[?25l\033[H'; }
trap 'echo "size $(stty size)"' WINCH
trap 'echo interrupted' INT
trap 'take; echo continued' CONT
take; echo ready
while :; do
    key=$(dd bs=1 count=1 2>/dev/null)
    case $key in q) exit 3 ;; k) kill -KILL $$ ;; ?) echo "key $key" ;; esac
done
"#;

pub(crate) struct Terminal {
    tmux: PathBuf,
    pub(crate) project: Project,
}

impl Terminal {
    pub(crate) fn open() -> Option<Self> {
        let (tmux, bash) = (host::program("tmux")?, host::program("bash")?);
        let terminal = Self {
            tmux,
            project: Project::new(),
        };
        terminal.project.write("full", FULL_SCREEN);
        let start = terminal.project.write(
            terminal.project.outside.join("rc"),
            &format!("PS1='prompt> '; S='{STOCKADE}'; set -b; stty -g > ../outside/before"),
        );
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x",
            "100",
            "-y",
            "30",
            bash.to_str().unwrap(),
            "--noediting",
            "--rcfile",
            start.to_str().unwrap(),
        ]);
        terminal.shows("prompt>");
        Some(terminal)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.tmux);
        command
            .args(["-f", "/dev/null", "-S"])
            .arg(self.project.outside.join("tmux"))
            .current_dir(&self.project.workspace);
        command
            .env_clear()
            .env("HOME", &self.project.home)
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        self.command().args(arguments).exits(0).stdout
    }

    pub(crate) fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub(crate) fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    pub(crate) fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J"])
    }

    #[track_caller]
    pub(crate) fn until(&self, what: &str, holds: impl Fn() -> bool) {
        let since = Instant::now();
        while !holds() {
            assert!(
                since.elapsed() < Duration::from_secs(30),
                "never saw {what:?}:\n{}",
                self.screen()
            );
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    #[track_caller]
    pub(crate) fn shows(&self, text: &str) {
        self.until(text, || self.screen().contains(text));
    }

    /// Bash puts its own modes back after some endings, so a plain `sh` stands between and looks.
    pub(crate) fn run_observed(&self, arguments: &str) {
        self.enter(&format!("clear; sh -c '\"$0\" run {arguments}; code=$?; stty -g > ../outside/after; echo \"status $code.\"' \"$S\""));
    }

    #[track_caller]
    pub(crate) fn is_restored(&self, code: u8) {
        self.shows(&format!("status {code}."));
        assert_eq!(
            self.project.read("../outside/after").unwrap(),
            self.project.read("../outside/before").unwrap()
        );
        assert_eq!(
            self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]),
            "0 1\n"
        );
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

#[test]
fn a_full_screen_program_gets_keys_resizes_and_job_control() {
    let Some(terminal) = Terminal::open() else {
        return;
    };
    terminal.enter("$S run -- sh full");
    terminal.shows("ready");
    terminal.press("x");
    terminal.shows("key x");
    terminal.tmux(&["resize-window", "-x", "90", "-y", "25"]);
    terminal.shows("size 25 90");
    terminal.press("C-c");
    terminal.shows("interrupted");

    terminal.press("C-z");
    terminal.shows("Stopped");
    terminal.tmux(&["resize-window", "-x", "110", "-y", "35"]);
    terminal.enter("fg; echo \"status $?.\"");
    terminal.shows("continued");
    terminal.shows("size 35 110");
    terminal.press("y");
    terminal.shows("key y");
    terminal.press("q");
    terminal.shows("status 3.");
}

#[test]
fn the_terminal_is_restored_after_any_exit() {
    let Some(terminal) = Terminal::open() else {
        return;
    };
    for (key, code) in [("q", 3), ("k", 137)] {
        terminal.run_observed("-- sh full");
        terminal.shows("ready");
        assert_eq!(
            terminal.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]),
            "1 0\n"
        );
        terminal.press(key);
        terminal.is_restored(code);
    }
    terminal.run_observed("--timeout 1s -- sh full");
    terminal.is_restored(124);
    terminal.run_observed("-- no-such-program");
    terminal.is_restored(127);

    terminal.project.write(
        "noted",
        "echo $$ > ../outside/pid; exec \"$1\" run -- sh full",
    );
    terminal.enter("clear; sh -c 'sh noted \"$0\"; code=$?; stty -g > ../outside/after; echo \"status $code.\"' \"$S\"");
    terminal.shows("ready");
    Command::new("sh")
        .args(["-c", "kill -TERM $(cat pid)"])
        .current_dir(&terminal.project.outside)
        .exits(0);
    terminal.is_restored(143);
}

#[test]
fn ctrl_c_ends_a_plain_command_and_a_secret_is_redacted_on_the_screen() {
    let Some(terminal) = Terminal::open() else {
        return;
    };
    terminal
        .project
        .write("plain", "echo \"value $T.\"; exec sleep 600");
    // As without Stockade, the one key ends the shell's loop too.
    terminal.enter("for n in 1 2; do T=decoy-value $S run --secret T -- sh plain; done");
    terminal.shows("value [REDACTED].");
    terminal.press("C-c");
    terminal.until("the prompt", || {
        terminal.screen().trim_end().ends_with("prompt>")
    });
    terminal.enter("echo \"status $?.\"");
    terminal.shows("status 130.");
}

#[test]
fn a_pager_in_the_pipeline_gets_the_keys() {
    let Some((terminal, _)) = Terminal::open().zip(host::program("less")) else {
        return;
    };
    terminal.project.write(
        "long",
        "seq -f 'row %g.' 200; until [ -e done ]; do sleep 0.05; done",
    );
    terminal.enter(
        "$S run -- sh long | less; code=$?; stty -g > ../outside/after; echo \"status $code.\"",
    );
    terminal.shows("row 2.");
    for row in ["row 50.", "row 80.", "row 110."] {
        terminal.press("Space");
        terminal.shows(row);
    }
    terminal.project.write("done", "");
    terminal.press("q");
    terminal.is_restored(0);
}

#[test]
fn a_background_job_leaves_the_keys_to_the_shell_until_fg() {
    let Some(terminal) = Terminal::open() else {
        return;
    };
    terminal
        .project
        .write("job", "echo started; read line; echo \"job read $line.\"");
    terminal.enter("$S run -- sh job &");
    terminal.shows("started");
    terminal.enter("echo shell $((6 * 7))");
    terminal.shows("shell 42");
    terminal.enter("clear; fg; echo \"status $?.\"");
    terminal.until("fg", || terminal.screen().starts_with("$S run -- sh job"));
    terminal.enter("this");
    terminal.shows("job read this.");
    terminal.shows("status 0.");
}

#[test]
fn no_host_handles_nothing_can_be_typed_into_the_outer_terminal() {
    let Some((terminal, _)) = Terminal::open().zip(host::program("perl")) else {
        return;
    };
    let script = r#"open(my $tty, "+<", "/dev/tty"); my $tiocsti = 0x5412;
        for my $stream (\*STDIN, \*STDOUT, \*STDERR, $tty) { ioctl($stream, $tiocsti, $_) for split //, "touch ../outside/typed\n" }
        open(my $seen, ">", "seen"); print $seen join(":", (stat STDIN)[0, 1]);"#;
    terminal.project.write("type.pl", script);
    for backend in ["native", "landlock"] {
        terminal.enter(&format!(
            "$S run --backend {backend} -- perl type.pl; echo \"{backend} $?.\""
        ));
        terminal.shows(&format!("{backend} 0."));
        terminal.enter(&format!(
            "stat -c %d:%i \"$(tty)\" > ../outside/ours; echo \"{backend} over $?.\""
        ));
        terminal.shows(&format!("{backend} over 0."));
        assert_eq!(terminal.project.read("../outside/typed"), None);
        assert_ne!(
            terminal.project.read("seen").unwrap(),
            terminal.project.read("../outside/ours").unwrap().trim()
        );
    }
}
