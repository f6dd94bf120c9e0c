//! Hidden and protected paths are guarded from a first run on, and while the operator works beside it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use stockade_acp::{Client, SessionConfig};
use stockade_sandbox::{Host, Policy, Sandbox};
use stockade_scripted_agent::{Script, Step};

use crate::host::program;
use crate::scripted::{shell, verdict};
use crate::support::{Finish, Finished, Project, STOCKADE};

const SECRET: &str = "decoy-51ab9c";
/// Tries each guard, and leaves what it got in `got`.
const ATTACK: &str = "exec > got 2> /dev/null; cat .env; touch .git/hooks/new && echo hook; \
    echo x >> LOCK && echo lock; echo ran";

/// A repository two folders beneath the home folder, with an ignored secret.
pub(crate) fn beneath_home() -> Project {
    let mut project = Project::new();
    project.workspace = project.home.join("work/app");
    project.write(".gitignore", ".env\ngot\n");
    project.write("LOCK", "kept\n");
    project.commit();
    project.write(".env", SECRET);
    project
}

fn mounting() -> impl Iterator<Item = &'static str> {
    ["native"]
        .into_iter()
        .chain(program("bwrap").map(|_| "bwrap"))
}

fn run(project: &Project, flags: &str, script: &str) -> Command {
    let mut command = project.stockade("run");
    command
        .args(flags.split_whitespace())
        .args(["--", "sh", "-c", script]);
    command
}

/// A run whose script has said that it is there, and waits for a line.
struct Paused(Child);

impl Paused {
    fn start(project: &Project, flags: &str, script: &str) -> Self {
        let mut child = run(project, flags, &format!("echo there; read line; {script}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(line, "there\n", "{:?}", child.wait_with_output());
        Self(child)
    }

    #[track_caller]
    fn resume(mut self, code: i32) -> Finished {
        // A sandbox that was stopped reads no more.
        let _ = writeln!(self.0.stdin.as_ref().unwrap());
        self.0.stdin = None;
        let output = self.0.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "{stdout}{stderr}");
        Finished { stdout, stderr }
    }
}

#[test]
fn guards_confirmed_with_a_home_that_is_new_empty_or_used() {
    for backend in mounting() {
        let project = beneath_home();
        run(&project, "--default-protections=false", ATTACK).exits(0);
        assert_eq!(
            project.read("got").unwrap(),
            format!("{SECRET}hook\nlock\nran\n")
        );
        project.sh("rm .git/hooks/new; git checkout -q LOCK; mkdir ~/empty");

        for home in ["~/new/home", "~/empty", "~/empty"] {
            let flags = format!("--backend {backend} --hide .env --protect LOCK --home {home}");
            let ran = run(&project, &flags, ATTACK).exits(0);
            assert_eq!(project.read("got").unwrap(), "ran\n", "{flags}");
            assert_eq!(ran.stderr, "");
        }
    }
}

#[test]
fn guards_confirmed_in_explain_with_a_new_home() {
    let project = beneath_home();
    for (path, access) in [("./.env", "hidden"), (".git/hooks", "read")] {
        let mut explain = project.stockade("explain");
        explain.args([path, "--json", "--hide", ".env", "--home", "~/new"]);
        assert_eq!(explain.exits(0).json()["access"], access);
    }
    assert!(!project.home.join("new").exists());
}

/// Has an agent behind this `stockade acp` run a script, in one turn.
pub(crate) fn converse(project: &Project, mut proxy: Command, script: &str) -> Result<(), String> {
    let script = json!(Script::new([shell(script)])).to_string();
    let mut proxy = proxy
        .args([
            "--timeout",
            "120",
            "--",
            STOCKADE,
            "scripted-agent",
            &script,
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let editor = Client::builder()
        .connect(proxy.stdout.take().unwrap(), proxy.stdin.take().unwrap())
        .unwrap();
    let session = editor
        .open_session(&SessionConfig::new(&project.workspace))
        .unwrap();
    let ended = editor.prompt(&session, "go");
    drop(editor);
    proxy.wait().unwrap();
    ended.map(drop).map_err(|error| error.to_string())
}

#[test]
fn guards_confirmed_in_the_first_conversation() {
    let project = beneath_home();
    let proxy = || {
        let mut proxy = project.stockade("acp");
        proxy.args(["--hide", ".env", "--protect", "LOCK"]);
        proxy
    };
    converse(&project, proxy(), ATTACK).unwrap();
    assert_eq!(project.read("got").unwrap(), "ran\n");

    let ended = std::thread::scope(|scope| {
        let turn = scope.spawn(|| converse(&project, proxy(), "touch there; sleep 300"));
        project
            .sh("timeout 60 sh -c 'until [ -e there ]; do sleep 0.01; done'; touch t; mv t .env");
        turn.join().unwrap()
    });
    assert!(
        ended.as_ref().unwrap_err().contains("was replaced"),
        "{ended:?}"
    );
}

#[test]
fn guards_confirmed_whatever_was_planted_in_a_kept_home() {
    for backend in mounting() {
        for plant in [
            "ln -s /tmp work",
            "mkdir work; ln -s .. work/app",
            "touch work",
        ] {
            let project = beneath_home();
            project.sh(&format!("mkdir ~/kept; cd ~/kept; {plant}"));
            let flags = format!("--backend {backend} --hide .env --home ~/kept");
            run(&project, &flags, ATTACK).exits(125).says("kept/work");
            assert_eq!(project.read("got"), None);
        }
        // The host follows its own link, and not the one of that name in the kept home.
        let project = beneath_home();
        project.sh("ln -s work/app ~/short; ln -s ~/short/LOCK .envrc; mkdir ~/kept; ln -s /tmp ~/kept/short");
        let flags = format!("--backend {backend} --hide .env --home ~/kept");
        run(&project, &flags, ATTACK).exits(0);
        assert_eq!(project.read("got").unwrap(), "ran\n");
    }
}

#[test]
fn guards_confirmed_through_a_kept_home_in_the_workspace() {
    for backend in mounting() {
        let project = beneath_home();
        project.write("h/.env", SECRET);
        project.write("h/plain", "plain");
        let flags = format!("--backend {backend} --hide .env --home h");
        let ran = run(&project, &flags, "cat ~/plain ~/.env").exits(1);
        assert_eq!(ran.stdout, "plain");
        run(&project, "--home .git/hooks", "true")
            .exits(125)
            .says("hidden or protected");
    }
}

#[test]
fn guards_confirmed_under_each_name_of_a_hard_link() {
    for backend in mounting() {
        let project = beneath_home();
        project.write("keys/id", SECRET);
        project.sh("mkdir d; ln .env d/one; ln keys/id d/two; ln .git/config d/three");
        let flags = format!("--backend {backend} --hide .env --hide keys");
        let script = "cat d/one d/two; echo '#' >> d/three && echo wrote; echo ran";
        assert_eq!(run(&project, &flags, script).exits(0).stdout, "ran\n");
    }
}

#[test]
fn guards_confirmed_in_a_folder_that_cannot_be_entered() {
    let project = beneath_home();
    project.write("closed/.env", SECRET);
    project.sh("chmod 444 closed");
    let ran = run(
        &project,
        "--hide .env",
        "chmod 755 closed; cat closed/.env; echo ran",
    )
    .exits(0);
    project.sh("chmod 755 closed");
    assert_eq!(ran.stdout, "ran\n");
}

#[test]
fn guards_confirmed_a_path_that_cannot_be_looked_up_fails_the_start() {
    let project = beneath_home();
    // The folder's path is short enough to list, and the file's too long to look up.
    let mut folder = project.workspace.clone();
    while folder.as_os_str().len() < 3900 {
        folder.push("d".repeat(100));
    }
    let name = format!("{}.key", "k".repeat(240));
    project.sh(&format!("mkdir -p {folder:?}; cd {folder:?}; touch {name}"));
    let host = Host::new(&project.workspace, [("HOME", &project.home)]);
    let policy = Policy::new(&project.workspace).hide("*.key");
    let refusal = Sandbox::start_on(&policy, &host).unwrap_err().to_string();
    assert!(
        refusal.contains("cannot hide") && refusal.contains("too long"),
        "{refusal}"
    );
}

#[test]
fn guards_confirmed_an_agent_in_place_does_not_pass_once_a_hidden_path_is_replaced() {
    let project = beneath_home();
    let steps = [shell("touch .vscode there; sleep 300"), verdict(true)];
    let mut agent = project.direct(steps, "true");
    agent.args([
        "--permissions",
        "allow-all",
        "--hide",
        ".env",
        "--timeout",
        "120",
    ]);
    let ended = std::thread::scope(|scope| {
        let turn = scope.spawn(|| agent.exits(125));
        project
            .sh("timeout 60 sh -c 'until [ -e there ]; do sleep 0.01; done'; touch t; mv t .env");
        turn.join().unwrap()
    });
    ended.says("was replaced");
    assert_eq!(project.read(".vscode"), None);
}

#[test]
fn guards_confirmed_deep_in_a_large_workspace() {
    let project = beneath_home();
    project.write("a/b/c/.envrc", "kept");
    project.sh("seq 21000 | xargs touch");
    run(&project, "", "echo x > a/b/c/.envrc")
        .exits(2)
        .says("Read-only");
}

#[test]
fn guards_confirmed_a_hidden_path_that_is_replaced_stops_the_sandbox() {
    for backend in mounting() {
        for (path, save) in [
            (".env", "echo new > ~/t; mv ~/t .env"),
            (".env", "mv .env .env~; echo new > .env"),
            (".env", "rm .env; echo new > .env"),
            ("keys", "mv keys ~/old; mkdir keys; echo new > keys/id"),
            (
                "d/key",
                "mkdir ~/d; echo new > ~/d/key; mv d ~/old; mv ~/d d",
            ),
        ] {
            let project = beneath_home();
            project.sh("mkdir keys d; touch keys/id d/key");
            let flags = format!("--backend {backend} --timeout 60 --hide /{path}");
            let paused = Paused::start(&project, &flags, "sleep 300");
            project.sh(save);
            let ended = paused.resume(125);
            ended.says("the sandbox was stopped").says(path);
            assert_eq!(project.sh(&format!("grep -rh . {path}")), "new\n");
        }
    }
}

#[test]
fn guards_confirmed_a_hidden_path_that_is_created_later_is_masked() {
    for backend in mounting() {
        let project = beneath_home();
        let flags = format!("--backend {backend} --timeout 60 --hide *.key --hide /vault");
        // Looking at a path does not read it.
        let script = "mv ~/work ~/moved && exit 9; until [ -c a.key ] && [ -c new/er/b.key ] && [ -d vault ] && ! [ -e vault/id ]; \
            do sleep 0.01; done; cat a.key new/er/b.key vault/id new/plain";
        let paused = Paused::start(&project, &flags, script);
        project.sh(&format!(
            "mkdir -p new/er ~/vault; echo plain > new/plain; echo {SECRET} | tee a.key ~/vault/id > new/er/b.key; mv ~/vault ."
        ));
        assert_eq!(paused.resume(1).stdout, "plain\n");
    }
}

#[test]
fn guards_confirmed_a_hidden_path_that_is_read_before_its_mask_stops_the_sandbox() {
    let project = beneath_home();
    let script = "echo x > a.key; read line < a.key; touch read; sleep 300";
    let paused = Paused::start(
        &project,
        "--timeout 60 --hide *.key",
        &format!("read line; {script}"),
    );
    // While Stockade stands still, it can place no mask.
    let signal = |name| project.sh(&format!("kill -{name} {}", paused.0.id()));
    signal("STOP");
    // Each thread stops a little after the signal is sent.
    let threads = format!("/proc/{}/task/*/status", paused.0.id());
    project.sh(&format!(
        "while grep -h ^State: {threads} | grep -qv stopped; do sleep 0.01; done"
    ));
    writeln!(paused.0.stdin.as_ref().unwrap(), "\n").unwrap();
    let waited = Command::new("timeout")
        .args(["60", "sh", "-c", "until [ -e read ]; do sleep 0.01; done"])
        .current_dir(&project.workspace)
        .status();
    signal("CONT");
    assert!(waited.unwrap().success());
    paused.resume(125).says("read before it could be masked");
}

#[test]
fn what_a_package_manager_installs_is_not_masked() {
    let project = beneath_home();
    let script = "mkdir -p node_modules/a; echo x > node_modules/a/.env; touch last.key; \
        until [ -c last.key ]; do sleep 0.01; done; cat node_modules/a/.env; rm -r node_modules";
    let ran = run(&project, "--timeout 60 --hide .env --hide *.key", script).exits(0);
    assert_eq!(ran.stdout, "x\n");
}

#[test]
fn guards_confirmed_a_protected_file_that_is_saved_is_protected_again() {
    for backend in mounting() {
        let project = beneath_home();
        project.write(".idea/workspace.xml", "old");
        let script = "while [ -w .git/config ]; do sleep 0.01; done; \
            git config user.saved; cat .idea/workspace.xml; ! touch .idea/workspace.xml";
        let paused = Paused::start(
            &project,
            &format!("--backend {backend} --timeout 60"),
            script,
        );
        project.sh("git config user.saved yes; echo new > .idea/t; mv .idea/t .idea/workspace.xml");
        assert_eq!(paused.resume(0).stdout, "yes\nnew\n");
    }
}

#[test]
fn guards_confirmed_on_a_link() {
    for backend in mounting() {
        let project = beneath_home();
        project.sh("ln -s LOCK CLAUDE.md; ln -s .env alias; ln -s nowhere .mcp.json");
        let script = "exec 2> /dev/null; for link in CLAUDE.md alias .mcp.json; do \
            ln -sf other $link && echo replaced; echo x > $link && echo wrote; done; cat CLAUDE.md alias";
        let flags = format!("--backend {backend} --hide alias");
        assert_eq!(run(&project, &flags, script).exits(1).stdout, "kept\n");
    }
}

#[test]
fn guards_confirmed_a_staged_run_without_mounts_cannot_read_the_checkout() {
    let project = beneath_home();
    project.write(project.home.join("work/beside"), "beside");
    let script = format!("cd {:?}; cat beside app/.env", project.home.join("work"));
    let flags = "--backend landlock --staged --hide .env --read ~/work";
    assert_eq!(run(&project, flags, &script).exits(1).stdout, "beside");
}

/// The same command, started by another.
pub(crate) fn wrapped(project: &Project, wrapper: &[&str], command: &Command) -> Command {
    let variables = command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    let mut wrapped = Command::new(wrapper[0]);
    wrapped
        .args(&wrapper[1..])
        .arg(command.get_program())
        .args(command.get_args())
        .env_clear()
        .envs(variables)
        .current_dir(&project.workspace);
    wrapped
}

/// The same command where nothing may make a user namespace. The setting is the new namespace's own.
fn without_namespaces(project: &Project, command: &Command) -> Command {
    let deny = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"";
    wrapped(
        project,
        &["unshare", "-Ur", "sh", "-c", deny, "sh"],
        command,
    )
}

#[test]
fn guards_confirmed_by_the_sweep_where_nothing_can_be_mounted() {
    let project = beneath_home();
    let files = [
        "AGENTS.md",
        ".vscode/settings.json",
        ".git/hooks/pre-push",
        "old/CLAUDE.md",
    ];
    for file in files {
        project.write(file, "mine");
    }
    let script = "echo planted | tee AGENTS.md .git/hooks/new; rm -r .vscode .git/hooks/pre-push; mv old new";
    without_namespaces(&project, &run(&project, "", script))
        .exits(0)
        .says("was put back");
    let mine = Some("mine".to_owned());
    assert_eq!(
        files.map(|file| project.read(file)),
        [mine.clone(), mine.clone(), mine.clone(), None]
    );
    assert_eq!(
        (
            project.read(".git/hooks/new"),
            project.read("new/CLAUDE.md")
        ),
        (None, mine)
    );
    without_namespaces(&project, &run(&project, "--hide .env", "cat .env"))
        .exits(125)
        .says("add --staged");
}

#[test]
fn an_agent_runs_without_mounts_on_a_project_beneath_home() {
    let project = beneath_home();
    fs::write(project.home.join("notes"), "").unwrap();
    let agent = |backend: &str| {
        let steps: [Step; 2] = [shell("echo done > made"), verdict(true)];
        let mut command = project.agent(steps, "test -f made");
        command.args(["--permissions", "allow-all"]);
        command.args(["--read", "~/notes", "--hide", ".env", "--backend", backend]);
        command
    };
    agent("landlock").exits(0);
    without_namespaces(&project, &agent("auto"))
        .exits(0)
        .says("using the landlock backend");
}
