//! The tools that a framework builds on a session.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use stockade_envguard::Redactor;
use stockade_harness::{
    Answer, Cancel, Config, ErrorKind, Event, Harness, Observer, Request, ToolKind,
};
use stockade_sandbox::Limit;

use crate::project::Project;

const PATIENCE: Duration = Duration::from_secs(120);
const SECRET: &str = "decoy-secret-value";

#[test]
fn no_tool_shows_a_secret_or_a_hidden_file() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write(".env", "hidden words");
    project.write("leaked", &format!("key={SECRET}"));
    let config = project.config().hide(".env").secret("TOKEN");
    let (harness, _) = project.harness(config, &[("TOKEN", SECRET), ("OTHER_KEY", "unasked")]);
    let session = harness.open().unwrap();

    let said = session
        .shell("cat .env leaked; env", PATIENCE, 1 << 20)
        .unwrap()
        .text;
    assert!(said.contains("key=") && said.contains("TOKEN="), "{said}");
    assert!(
        ![SECRET, "hidden words", "unasked"]
            .iter()
            .any(|text| said.contains(text)),
        "{said}"
    );
    let output = session.command("printenv").arg("TOKEN").output().unwrap();
    assert!(output.exit.success() && !String::from_utf8_lossy(&output.stdout).contains(SECRET));
    assert!(session.read(".env").is_err() && !session.read("leaked").unwrap().contains(SECRET));
    assert_eq!(session.search("key=", "*", 9).unwrap().len(), 1);
    assert_eq!(session.search("key=decoy|hidden", "*", 9).unwrap(), []);
    // Output is redacted before it is cut.
    let cut = session.shell("printf %s $TOKEN", PATIENCE, 5).unwrap();
    assert!(cut.is_cut && !SECRET.ends_with(&cut.text), "{cut:?}");
    // Only a command that was killed can have stopped within a secret.
    let text = |script| session.shell(script, PATIENCE, 100).unwrap().text;
    assert_eq!(text("printf good"), "good");
    assert!(!text("printf decoy-sec; kill -9 $$").contains("decoy"));
    assert!(
        !session
            .read(SECRET)
            .unwrap_err()
            .to_string()
            .contains(SECRET)
    );

    let edited = session.read("leaked").unwrap() + "\nmore";
    assert!(
        session.write("leaked", &edited).is_err()
            && session.patch([("leaked", Some(&edited))]).is_err()
    );
    project.write("other", "");
    for to in ["moved", "other"] {
        assert!(
            session
                .patch([(to, Some(&edited)), ("leaked", None)])
                .is_err()
        );
    }
    session.write("notes", edited).unwrap();
    assert!(session.path("notes").rename("leaked").is_err());
    assert!(project.read("leaked").unwrap().contains(SECRET));
    session.path("leaked").rename("moved").unwrap();
    let unrelated = [("other", Some("logs say [REDACTED]")), ("moved", None)];
    session.patch(unrelated).unwrap();
}

#[test]
fn a_job_runs_on_past_its_cap_and_a_limit_is_named() {
    let Some(project) = Project::new() else {
        return;
    };
    let session = project
        .harness(project.config().cpu_time("1s"), &[])
        .0
        .open()
        .unwrap();
    let ended = session
        .start_job("seq 100000; touch done", 7)
        .unwrap()
        .wait()
        .unwrap();
    assert!(
        ended.is_cut && ended.text == "100000\n" && project.read("done").is_some(),
        "{ended:?}"
    );
    let limit = |script, time| {
        session
            .shell(script, time, 100)
            .unwrap()
            .exit
            .unwrap()
            .limit
    };
    assert_eq!(
        limit("sleep 600", Duration::from_millis(50)),
        Some(Limit::Timeout)
    );
    assert_eq!(limit("while :; do :; done", PATIENCE), Some(Limit::CpuTime));
    // A command that leaves a server behind does not keep its caller waiting.
    assert_eq!(
        session
            .shell("sleep 600 & echo started", PATIENCE, 100)
            .unwrap()
            .text,
        "started\n"
    );
}

#[test]
fn glob_and_search_follow_ignore_files() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write(".gitignore", "target\n*.gen.rs\n");
    project.write("src/.gitignore", "!kept.gen.rs\nlocal.rs\n");
    for path in [
        "a.gen.rs",
        "local.rs",
        "src/kept.gen.rs",
        "src/local.rs",
        "target/b.rs",
        "z/local.rs",
    ] {
        project.write(path, "first\nneedle\n");
    }
    let session = project.harness(project.config(), &[]).0.open().unwrap();
    let wanted = ["local.rs", "src/kept.gen.rs", "z/local.rs"].map(PathBuf::from);
    assert_eq!(session.glob("*.rs").unwrap(), wanted);
    let found = session.search("^need", "*.rs", 2).unwrap().into_iter();
    assert!(
        found
            .map(|found| (found.path, found.line))
            .eq(wanted.into_iter().take(2).zip([2, 2]))
    );
    assert_eq!(
        session.search("(", "*", 1).unwrap_err().kind(),
        ErrorKind::Usage
    );
}

#[test]
fn a_search_finds_text_however_it_was_saved() {
    let Some(project) = Project::new() else {
        return;
    };
    let wide = "\u{feff}needle\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes);
    for (name, bytes) in [
        ("binary", b"needle\n\0".to_vec()),
        (
            "large",
            [b"needle\n".as_slice(), &vec![b'x'; 17 << 20]].concat(),
        ),
        ("latin", b"needle\ncaf\xe9\n".to_vec()),
        ("marked", "\u{feff}needle\n".into()),
        ("wide", wide.collect()),
    ] {
        std::fs::write(project.workspace.join(name), bytes).unwrap();
    }
    let session = project.harness(project.config(), &[]).0.open().unwrap();
    let everything = format!("{}/*", project.workspace.display());
    let found = session.search("^needle$", &everything, 9).unwrap();
    let paths = Vec::from_iter(found.iter().map(|it| it.path.to_str().unwrap()));
    assert_eq!(paths, ["large", "latin", "marked", "wide"]);
}

#[test]
fn a_patch_follows_links_as_a_command_would() {
    let Some(project) = Project::new() else {
        return;
    };
    ["src/a", "src/b", "src/c", "pinned"]
        .iter()
        .for_each(|path| project.write(path, "before"));
    let config = project.config().protect("pinned");
    let session = project.harness(config, &[]).0.open().unwrap();
    let links = "ln -s src/a file; ln -s src folder; ln -s src/b gone; ln -s pinned way";
    session.shell(links, PATIENCE, 0).unwrap();
    session.patch([("way", Some("x"))]).unwrap_err();
    let patch = [
        ("file", Some("a")),
        ("folder/b", Some("b")),
        ("folder/c", None),
        ("gone", None),
    ];
    session.patch(patch).unwrap();
    let left = session.shell(
        "cat src/* pinned; test -L file && ! test -L gone && echo .",
        PATIENCE,
        99,
    );
    assert_eq!(left.unwrap().text, "abbefore.\n");

    session
        .patch([("file", Some("x")), ("src/a", None)])
        .unwrap_err();
    let patch = [
        ("file", None),
        ("./file", Some("1")),
        ("folder", None),
        ("folder/a", Some("2")),
        ("src/b/c", Some("3")),
        ("src/b", None),
    ];
    session.patch(patch).unwrap();
    let left = session.shell("cat src/a file folder/a src/b/c", PATIENCE, 99);
    assert_eq!(left.unwrap().text, "a123");
}

#[test]
fn a_patch_changes_every_file_or_none() {
    let Some(project) = Project::new() else {
        return;
    };
    ["old", "run.sh", "pinned"]
        .iter()
        .for_each(|path| project.write(path, "before"));
    let session = project
        .harness(project.config().protect("pinned"), &[])
        .0
        .open()
        .unwrap();
    session.shell("chmod +x run.sh", PATIENCE, 0).unwrap();
    let patch = [
        ("old", None),
        ("run.sh", Some("echo ran")),
        ("new/file", Some("new")),
    ];
    for refused in ["pinned", "../outside", ".git/hooks/pre-commit"] {
        session
            .patch(patch.into_iter().chain([(refused, Some("changed"))]))
            .unwrap_err();
        assert_eq!(
            project.read("old").unwrap() + &project.read("run.sh").unwrap(),
            "beforebefore"
        );
    }
    session.patch(patch).unwrap();
    assert_eq!(
        (project.read("old"), project.read("new/file").unwrap()),
        (None, "new".into())
    );
    assert_eq!(
        session.shell("./run.sh", PATIENCE, 100).unwrap().text,
        "ran\n"
    );
}

/// A loopback server that gives every request this answer, and counts them.
fn server(answer: String) -> (u16, Arc<AtomicUsize>) {
    let (listener, asked) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::<AtomicUsize>::default(),
    );
    let found = (listener.local_addr().unwrap().port(), asked.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            asked.fetch_add(1, SeqCst);
            BufReader::new(&stream)
                .lines()
                .find(|line| line.as_ref().is_ok_and(String::is_empty));
            write!(stream, "HTTP/1.0 {answer}").unwrap();
        }
    });
    found
}

#[test]
fn a_fetch_keeps_the_host_rules_through_a_redirect() {
    let Some(project) = Project::new() else {
        return;
    };
    let redirect = |to: String| server(format!("302 Found\r\nLocation: {to}\r\n\r\n")).0;
    let url = |port| format!("http://127.0.0.1:{port}/");
    let (page, (unlisted, reached)) = (
        server("200 OK\r\n\r\nthe page".into()).0,
        server("200 OK\r\n\r\n".into()),
    );
    let allowed = [
        redirect(url(page)),
        redirect(url(unlisted)),
        redirect("file:///etc/passwd".into()),
        page,
    ];
    let config = allowed.into_iter().fold(project.config(), Config::forward);
    let session = project.harness(config, &[]).0.open().unwrap();
    assert_eq!(session.fetch(&url(allowed[0])).unwrap(), "the page");
    for refused in [
        url(allowed[1]),
        url(allowed[2]),
        url(unlisted),
        "file:///etc/passwd".into(),
        "-V".into(),
    ] {
        assert!(session.fetch(&refused).is_err(), "{refused}");
    }
    assert_eq!(reached.load(SeqCst), 0);
}

struct AllowsEdits;

impl Observer for AllowsEdits {
    fn event(&self, _: Event<'_>) {}

    fn can_ask(&self) -> bool {
        true
    }

    fn ask(&self, request: &Request, _: &Redactor) -> Answer {
        match request.kind() {
            Some(ToolKind::Edit) => Answer::Allow,
            _ => Answer::Deny,
        }
    }
}

#[test]
fn rules_and_then_the_observer_answer_a_question() {
    let Some(project) = Project::new() else {
        return;
    };
    let (silent, _) = project.harness(project.config().permission_rule("deny:edit:*.sql"), &[]);
    let edit = |path| Request::new(ToolKind::Edit, "Edit").with_path(project.workspace.join(path));
    let requests = [
        edit("a.rs"),
        edit("a.sql"),
        Request::new(ToolKind::Execute, "Run"),
    ];
    let answers = |harness: Harness| {
        let session = harness.open().unwrap();
        requests
            .each_ref()
            .map(|request| session.is_allowed(request).unwrap())
    };
    assert_eq!(answers(project.harness(project.config(), &[]).0), [true; 3]);
    assert_eq!(answers(silent.clone()), [false; 3]);
    assert_eq!(answers(silent.observer(AllowsEdits)), [true, false, false]);
}

#[test]
fn a_session_that_is_dropped_is_still_swept_and_limited() {
    let Some(project) = Project::new() else {
        return;
    };
    let (harness, heard) = project.harness(project.config(), &[]);
    let session = harness.open().unwrap();
    assert!(session.sandbox().policy().default_limits.scratch.is_some());
    session
        .shell(
            "mkdir sub; echo planted > sub/.mcp.json; echo kept > sub/a",
            PATIENCE,
            0,
        )
        .unwrap();
    drop(session);
    assert_eq!(
        (
            project.read("sub/.mcp.json"),
            project.read("sub/a").is_some()
        ),
        (None, true)
    );
    assert!(heard.text().contains(".mcp.json"));
}

#[test]
fn a_private_folder_of_the_workspace_stays_out_of_a_copy() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write("keys/key", "decoy");
    project.write("plain", "shown");
    let config = project
        .config()
        .staged(true)
        .private(project.workspace.join("keys"));
    let session = project.harness(config, &[]).0.open().unwrap();
    assert_eq!(
        session
            .shell("cat plain keys/key 2> /dev/null", PATIENCE, 100)
            .unwrap()
            .text,
        "shown"
    );
}

#[test]
fn each_tool_asks_permission_by_itself() {
    let Some(project) = Project::new() else {
        return;
    };
    ["a.py", "a.txt", "b.key"]
        .iter()
        .for_each(|path| project.write(path, "needle"));
    let rules = [
        "deny:edit:*.py",
        "deny:read:*.key",
        "deny:execute,fetch,delete",
    ];
    let config = rules.into_iter().fold(
        project.config().permissions("allow-all"),
        Config::permission_rule,
    );
    let session = project.harness(config, &[]).0.open().unwrap();
    let refusals = [
        session.write("a.py", ""),
        session.patch([("a.txt", Some("")), ("a.py", Some(""))]),
        session.patch([("a.txt", None::<&str>)]),
        session.read("b.key").map(drop),
        session.shell("true", PATIENCE, 0).map(drop),
        session.start_job("true", 0).map(drop),
        session.fetch("http://decoy.invalid/").map(drop),
    ];
    for refusal in refusals {
        assert!(
            refusal
                .unwrap_err()
                .to_string()
                .contains("permission was denied")
        );
    }
    assert_eq!(session.search("needle", "*", 9).unwrap().len(), 2);
    session.write("a.txt", "edited").unwrap();
    drop(session);

    let session = project
        .harness(project.config().permissions("deny"), &[])
        .0
        .open()
        .unwrap();
    assert!(session.read("a.txt").is_ok() && session.write("a.txt", "").is_err());
}

#[test]
fn file_tools_spare_what_git_would_run_and_keep_to_the_limits() {
    let Some(project) = Project::new() else {
        return;
    };
    project.write("alias.sh", "true");
    let settings =
        "git init -q; git config alias.z '!sh alias.sh'; git config core.hooksPath hooks";
    let mut git = std::process::Command::new("sh");
    assert!(
        git.args(["-ec", settings])
            .current_dir(&project.workspace)
            .status()
            .unwrap()
            .success()
    );
    for backend in ["native", "landlock"] {
        let (config, cancel) = (
            project.config().backend(backend).file_size("1K"),
            Cancel::new(),
        );
        let session = project
            .harness(config, &[])
            .0
            .cancelled_by(&cancel)
            .open()
            .unwrap();
        for path in ["alias.sh", "hooks/pre-commit"] {
            assert!(session.write(path, "planted").is_err(), "{backend} {path}");
        }
        session.write("small", [0; 1024]).unwrap();
        session.write("large", [0; 1025]).unwrap_err();
        cancel.cancel();
        assert_eq!(
            session.write("late", "").unwrap_err().kind(),
            ErrorKind::Cancelled
        );
    }
}
