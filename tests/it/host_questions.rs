//! Hosts that are denied, or allowed on the spot, through the command line.

use serde_json::json;

use crate::host;
use crate::origin::Origin;
use crate::run::shell;
use crate::scripted::{self, adapter, verdict};
use crate::support::{Finish, Project};
use crate::terminal::Terminal;

/// Prints the status of a request through the proxy, which a loopback address would otherwise pass by.
const GET: &str = r#"get() { curl -s --noproxy '' -o /dev/null -w "$1=%{http_code}\n" "$2"; }"#;

fn origin() -> Origin {
    Origin::serve(|_| String::new())
}

impl Terminal {
    fn with_curl() -> Option<Self> {
        host::program("curl").and_then(|_| Self::open())
    }

    fn run_script(&self, flags: &str, script: &str) {
        self.project.write("script", &format!("{GET}\n{script}"));
        self.run_observed(&format!("{flags} sh script"));
    }

    /// Waits for the question about `origin`, and gives its number.
    fn question(&self, origin: &Origin) -> String {
        let prompt = format!("Allow {}?", origin.address());
        self.until(&prompt, || self.screen().trim_end().ends_with(&prompt));
        let screen = self.screen();
        let before = screen.rsplit_once(" allows it once").unwrap().0;
        before[before.len() - 3..].into()
    }

    fn answer(&self, origin: &Origin, letter: &str) {
        let answer = format!("{letter}{}", self.question(origin));
        self.enter(&answer);
        self.shows(&format!("? {answer}"));
    }
}

#[test]
fn a_host_is_allowed_once_for_the_run_or_for_good() {
    let Some(terminal) = Terminal::with_curl() else {
        return;
    };
    let (once, run, saved) = (origin(), origin(), origin());
    let untrusted = "allow-host = ['stranger.test']\n";
    terminal.project.write("stockade.toml", untrusted);
    let (a, b, c) = (once.url(), run.url(), saved.url());
    let script = format!("get a {a}; get b {a}; get c {a}; get d {b}; get e {b}; get f {c}");
    terminal.run_script("", &script);
    terminal.answer(&once, "o");
    terminal.question(&once);
    terminal.press("Enter");
    terminal.answer(&run, "r");
    terminal.answer(&saved, "s");
    terminal.is_restored(0);
    let flags = format!("add --allow-host {}\nstatus 0.", once.address());
    assert!(terminal.screen().contains(&flags), "{}", terminal.screen());
    assert_eq!([&once, &run, &saved].map(|it| it.heads().len()), [1, 2, 1]);

    // Saving has neither changed nor trusted the project's file.
    let project = &terminal.project;
    assert_eq!(project.read("stockade.toml").unwrap(), untrusted);
    let later = |flags: &[&str]| {
        let script = format!("{GET}\nget run {b}; get saved {c}; true");
        shell(project, flags, &script).exits(0)
    };
    let next = later(&[]);
    assert_eq!(next.says("is not trusted").stdout, "run=403\nsaved=200\n");
    assert!(!later(&["--deny-host", "localhost"]).stdout.contains("200"));
    assert!(!later(&["--no-config"]).stdout.contains("200"));
    shell(project, &["--network", "host"], "true").exits(0);
    let explain = |workspace: &str| {
        let mut command = project.stockade("explain");
        command.args(["--workspace", workspace, &saved.address()]);
        command.exits(0).stdout
    };
    assert!(explain(".").contains("you saved that in"));
    assert!(explain("../outside").contains("is denied"));
}

#[test]
fn egress_questions_are_neither_answered_nor_covered_by_the_command() {
    let Some(terminal) = Terminal::with_curl() else {
        return;
    };
    let origin = origin();
    // It opens a string that would swallow the question, and prints and types while that stands.
    let script = format!(
        r#"printf '\033]0;'; get a {} & until [ -e go ]; do sleep 0.05; done
        echo forged; printf 'r\ny\n' > /dev/tty; touch printed; wait; read line; echo "read $line.""#,
        origin.url()
    );
    terminal.run_script("", &script);
    let number = terminal.question(&origin);
    terminal.project.write("go", "");
    terminal.until("printed", || terminal.project.read("printed").is_some());
    for guess in ["r", "y"] {
        terminal.enter(guess);
    }
    terminal.until("two refusals", || {
        terminal.screen().matches("or nothing").count() == 2
    });
    assert!(!terminal.screen().contains("forged"));
    assert!(origin.heads().is_empty());
    terminal.enter(&format!("o{number}"));
    terminal.shows("a=200");
    terminal.enter("mine");
    terminal.shows("read mine.");
    terminal.is_restored(0);
}

#[test]
fn a_question_ends_with_its_command_and_is_not_asked_where_it_cannot_be() {
    let Some(terminal) = Terminal::with_curl() else {
        return;
    };
    let origin = origin();
    let get = format!("get a {}", origin.url());
    let script = format!("{get} & until [ -e go ]; do sleep 0.05; done; exit 7");
    terminal.run_script("", &script);
    terminal.question(&origin);
    terminal.project.write("go", "");
    terminal.is_restored(7);

    let unasked = [
        "--deny-host 127.0.0.1",
        "--ask-hosts=false --allow-host a.test",
        "--json --allow-host a.test",
    ];
    for (flags, code) in unasked.into_iter().zip(1..) {
        terminal.run_script(flags, &format!("{get} > got; exit {code}"));
        terminal.is_restored(code);
        assert_eq!(terminal.project.read("got").unwrap(), "a=403\n");
    }
    assert!(origin.heads().is_empty());
}

#[test]
fn an_agents_receipt_names_the_host_that_an_answer_allowed() {
    let Some(terminal) = Terminal::with_curl() else {
        return;
    };
    let (allowed, denied, project) = (origin(), origin(), &terminal.project);
    let script = format!(
        "{GET}\nget a {} > got; get b {}",
        allowed.url(),
        denied.url()
    );
    let agent = adapter([scripted::shell(&script), verdict(true)]);
    project.write("../outside/agent", &agent);
    terminal.enter(
        r#"$S agent --adapter "$(cat ../outside/agent)" --prompt go --check 'grep -q 200 got' --out ../outside; echo "status $?.""#,
    );
    terminal.answer(&allowed, "r");
    terminal.question(&denied);
    terminal.enter("q");
    terminal.shows(&format!("add --allow-host {}\nstatus 0.", denied.address()));
    let shown = project.verify_out().exits(0).stdout;
    assert!(shown.contains(&allowed.address()), "{shown}");
    assert!(!shown.contains(&denied.address()), "{shown}");
}

#[test]
fn a_run_ends_with_the_flags_that_would_allow_it() {
    let Some(_) = host::program("curl") else {
        return;
    };
    let (project, one, two, banned) = (Project::new(), origin(), origin(), origin());
    project.write("p.toml", &format!("deny-host = ['{}']", banned.address()));
    let (a, b, c) = (one.url(), two.url(), banned.url());
    let script = format!("{GET}\nget a {a}; get b {b}; get c {c}; get d {a}");
    let flags = ["--policy", "p.toml", "--allow-host", &banned.address()];
    let run = shell(&project, &flags, &script).exits(0);
    assert_eq!(run.stdout, "a=403\nb=403\nc=403\nd=403\n");
    let last = run.stderr.lines().last().unwrap();
    let more = last.split_once("to allow what was denied, add ").unwrap().1;
    let flags = Vec::from_iter(flags.into_iter().chain(more.split(' ')));
    let again = shell(&project, &flags, &script).exits(0);
    assert_eq!(again.stdout, "a=200\nb=200\nc=403\nd=200\n");
    assert!(!again.says("--deny-host").stderr.contains("to allow"));
}

#[test]
fn explain_knows_public_and_denied_hosts() {
    let project = Project::new();
    let explain = |host| {
        let mut command = project.stockade("explain");
        command.args([
            "--json",
            "--allow-host",
            "@public",
            "--deny-host",
            "*.bad.test",
            host,
        ]);
        let found = command.exits(0).json();
        json!([found["allowed"], found["rule"], found["change"]])
    };
    assert_eq!(explain("a.test:22"), json!([true, "@public", null]));
    assert_eq!(
        explain("a.bad.test"),
        json!([false, null, "leave out --deny-host *.bad.test"])
    );
    assert_eq!(explain("169.254.169.254")[0], false);
}

#[test]
fn egress_denials_that_cannot_hold_are_refused() {
    for way_around in [
        ["--network", "host"],
        ["--backend", "none"],
        ["--forward", "4000"],
    ] {
        let flags = [&["--deny-host", "127.0.0.1"], &way_around[..]].concat();
        shell(&Project::new(), &flags, "true")
            .exits(125)
            .says("--deny-host");
    }
}
