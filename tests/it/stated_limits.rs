//! Each limit in docs/limits.md, given far too much in a process that has little memory, and then raised.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::json;
use stockade_acp::schema::CreateTerminalRequest;
use stockade_acp::{Client, SessionConfig, Terminals};
use stockade_changes::{Snapshot, StageOptions};
use stockade_confine::{ErrorKind, Root};
use stockade_envguard::{EnvPolicy, ParentEnv};
use stockade_harness::SandboxTerminals;
use stockade_mission::{EXAMPLE_PLAN, Plan, Source};
use stockade_sandbox::{Policy, Sandbox};
use stockade_scripted_agent::{Script, Step};
use stockade_verdict::mcp::Endpoint;
use stockade_verdict::receipt::{self, Trust};
use stockade_verdict::{Node, Task};

use crate::scripted::{shell, verdict};
use crate::support::{Finish, Project};

const MIB: usize = 1 << 20;
const CAP: usize = 256 * MIB;

/// Runs the calling test again in a process of its own, where it and each child may allocate `bytes`.
fn capped_at(bytes: usize, test: impl FnOnce()) {
    const INSIDE: &str = "STOCKADE_TEST_CAPPED";
    if std::env::var_os(INSIDE).is_some() {
        let limit = Some(bytes as u64);
        setrlimit(
            Resource::Data,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )
        .unwrap();
        let mut too_much = Vec::<u8>::new();
        assert!(
            too_much.try_reserve(bytes).is_err(),
            "the cap does not hold"
        );
        std::hint::black_box(too_much);
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let run = Command::new(std::env::current_exe().unwrap())
        .args([&name, "--exact", "--include-ignored", "--nocapture"])
        .env(INSIDE, "1")
        // Stacks count, and the pool would have one for each core.
        .env("RAYON_NUM_THREADS", "2")
        .exits(0);
    assert!(run.stdout.contains(" 1 passed;"), "{run:?}");
}

fn capped(test: impl FnOnce()) {
    capped_at(CAP, test);
}

/// A sparse file.
fn sized(path: impl AsRef<Path>, bytes: usize) {
    File::create(path).unwrap().set_len(bytes as u64).unwrap();
}

#[track_caller]
fn refused<T>(result: Result<T, impl ToString>, why: &str) {
    let error = result.err().expect("it was not refused").to_string();
    assert!(error.contains(why), "{error}");
}

fn changed<T: Default>(change: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    change(&mut value);
    value
}

fn turn(change: fn(&mut stockade_acp::Limits), step: Step) -> stockade_acp::Result<()> {
    let (from_agent, to_agent) = Script::new([step]).spawn().unwrap();
    let client = Client::builder()
        .limits(changed(change))
        .connect(from_agent, to_agent)?;
    let session = client.open_session(&SessionConfig::new("/workspace"))?;
    client.prompt(&session, "go").map(drop)
}

/// A notification that clients ignore.
fn notice(params: &str) -> String {
    format!("{{\"jsonrpc\":\"2.0\",\"method\":\"_notice\",\"params\":{params}}}\n")
}

#[test]
fn an_acp_frame() {
    capped(|| {
        refused(
            turn(|_| {}, Step::Flood("x".into())),
            "more than 33554432 bytes",
        );
        let long = Step::Raw(notice(&format!("[\"{}\"]", "x".repeat(33 * MIB))));
        turn(|limits| limits.frame = 34 * MIB, long).unwrap();
    });
}

#[test]
fn json_depth() {
    capped(|| {
        let nested = |depth| Step::Raw(notice(&("[".repeat(depth) + &"]".repeat(depth))));
        for depth in [200, 5_000_000] {
            refused(turn(|_| {}, nested(depth)), "more than 128 ");
        }
        turn(|limits| limits.depth = 256, nested(200)).unwrap();
    });
}

#[test]
fn a_file_for_an_agent() {
    capped(|| {
        let project = Project::new();
        let root = Root::open_ambient(&project.workspace).unwrap();
        sized(project.workspace.join("huge"), 64 * CAP);
        let large = vec![b'x'; 16 * MIB + 1];
        for error in [
            root.read("huge").unwrap_err(),
            root.write("large", &large).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::TooLarge);
        }
        let raised = root.with_max_file_size(17 << 20);
        raised.write("large", &large).unwrap();
        assert!(raised.read("large").unwrap() == large);

        project.sh("rm huge large");
        let grow = format!("truncate -s {} huge", 64 * CAP);
        project
            .agent(
                [
                    shell(&grow),
                    Step::FsRead("huge".into()),
                    shell("rm huge"),
                    verdict(true),
                ],
                "true",
            )
            .exits(0)
            .says("16777216");
    });
}

#[test]
fn a_terminals_kept_output() {
    capped(|| {
        let project = Project::new();
        let sandbox = Arc::new(Sandbox::start(&Policy::new(&project.workspace)).unwrap());
        let parent = ParentEnv::from_iter([("PATH", "/usr/bin:/bin")]);
        let environment = EnvPolicy::new().build(&parent).unwrap();
        let terminals = || SandboxTerminals::new(&sandbox, &environment).unwrap();
        let kept = |terminals: SandboxTerminals, printed: usize| {
            let request =
                CreateTerminalRequest::new("session", format!("head -c {printed} /dev/zero"));
            let terminal = terminals
                .create(&request.output_byte_limit(u64::MAX))
                .unwrap();
            assert_eq!(terminal.wait().exit_code, Some(0));
            let kept = terminal.output();
            (kept.output.len(), kept.truncated)
        };
        assert_eq!(kept(terminals(), 2 * CAP), (8 * MIB, true));
        assert_eq!(
            kept(terminals().max_output(9 * MIB), 9 * MIB),
            (9 * MIB, false)
        );
    });
}

/// The status line that answers a verdict with this many mebibytes of padding, sent with no length.
fn submit(raise: fn(Endpoint) -> Endpoint, padding: usize) -> String {
    let node = Node::builder(&Task::new()).start().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let _serving = raise(Endpoint::new(listener, node.inbox()).unwrap())
        .spawn()
        .unwrap();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call",
        "params": {"name": "submit_verdict", "arguments": {"done": true, "report": "done"}}});
    let (call, spaces) = (call.to_string(), " ".repeat(MIB));
    write!(
        stream,
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\nTransfer-Encoding: chunked\r\n\
         Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n\r\n",
        node.token().expose()
    )
    .unwrap();
    for chunk in std::iter::repeat_n(&*spaces, padding).chain([&call, ""]) {
        write!(stream, "{:x}\r\n{chunk}\r\n", chunk.len()).unwrap();
    }
    let status = BufReader::new(stream).lines().next().unwrap().unwrap();
    assert_eq!(node.end().verdict.is_some(), status.contains(" 200 "));
    status
}

#[test]
fn a_verdict_request() {
    capped(|| {
        for padding in [1, 2 * CAP / MIB] {
            assert!(submit(|endpoint| endpoint, padding).contains(" 413 "));
        }
        assert!(submit(|endpoint| endpoint.max_request_bytes(2 * MIB), 1).contains(" 200 "));
    });
}

fn comment(bytes: usize) -> String {
    format!("#{}\n", "x".repeat(bytes - 2))
}

#[test]
fn a_policy_file() {
    capped(|| {
        let project = Project::new();
        project
            .stockade("run")
            .args(["--policy", "/dev/zero", "--", "true"])
            .exits(125)
            .says("larger than 1 MiB");
        let mut run = project.stockade("run");
        for name in ["A", "B"] {
            let text = format!("env = ['{name}=set']\n") + &comment(MIB - 100);
            run.arg("--policy")
                .arg(project.write(project.outside.join(name), &text));
        }
        run.args(["--", "printenv", "A", "B"]).exits(0);
    });
}

#[test]
fn a_plan_file() {
    capped(|| {
        let project = Project::new();
        let mut start = project.stockade("mission");
        start
            .args(["start", "/dev/zero"])
            .exits(2)
            .says("larger than 1048576 bytes");
        let long = project.write("plan.toml", &(comment(MIB) + EXAMPLE_PLAN));
        assert!(Source::read(&long).is_err());
        Plan::parse(&Source::read_up_to(&long, 2 * MIB).unwrap()).unwrap();
    });
}

#[test]
fn a_receipt() {
    capped(|| {
        let project = Project::new();
        let run = project.agent([verdict(true)], "true").exits(0).json();
        let key = project.home.join(".local/state/stockade/signing-key.pub");
        let mut verify = project.stockade("verify");
        let endless = verify
            .args(["/dev/zero", "--json", "--key"])
            .arg(&key)
            .exits(1);
        assert!(endless.stdout.contains("too-large"), "{endless:?}");

        let text = project.read(run["receipt"].as_str().unwrap()).unwrap();
        let padded = project.write("padded.json", &(text + &" ".repeat(16 * MIB)));
        let key = receipt::PublicKey::read(key).unwrap();
        let trust = Trust::new()
            .key("local", key, receipt::Level::SameUser)
            .unwrap();
        refused(trust.verify_file(&padded), "larger than 16777216 bytes");
        let raised = trust.max_bytes(17 * MIB).verify_file(&padded).unwrap();
        assert_eq!(raised.outcome(), stockade_verdict::Outcome::Passed);
    });
}

type TreeLimits = stockade_changes::Limits;

/// Stages the workspace and takes a snapshot of it, which must agree on whether it is within the limits.
#[track_caller]
fn read_tree(project: &Project, change: fn(&mut TreeLimits)) -> stockade_changes::Result<()> {
    let staged = stage_tree(project, change);
    let snapshot = Snapshot::options().limits(changed(change));
    let digest = snapshot
        .take(&project.workspace)
        .and_then(|snapshot| snapshot.digest());
    assert_eq!(
        staged.is_ok(),
        digest.is_ok(),
        "{:?} {digest:?}",
        staged.as_ref().err()
    );
    staged
}

fn stage_tree(project: &Project, change: fn(&mut TreeLimits)) -> stockade_changes::Result<()> {
    let store = stockade_changes::Store::open(project.home.join("store"))?;
    store
        .stage(
            &project.workspace,
            StageOptions::new().limits(changed(change)),
        )
        .map(drop)
}

/// Hard links, which are the cheapest entries to make.
fn fill(project: &Project, folders: usize) {
    for folder in 0..folders {
        let first = project.write(format!("{folder}/first"), "");
        for name in 2..1000 {
            fs::hard_link(&first, first.with_file_name(name.to_string())).unwrap();
        }
    }
}

#[test]
fn tree_entries() {
    capped(|| {
        let project = Project::new();
        fill(&project, 1);
        assert_eq!(TreeLimits::default().entries, 2_000_000);
        refused(
            read_tree(&project, |limits| limits.entries = 999),
            "more than 999 entries",
        );
        read_tree(&project, |limits| limits.entries = 1000).unwrap();
    });
}

#[test]
#[ignore = "makes three million files; the nightly workflow runs it"]
fn tree_entries_past_the_default() {
    capped_at(4 * CAP, || {
        let project = Project::new();
        fill(&project, 3000);
        refused(read_tree(&project, |_| {}), "more than 2000000 entries");
    });
}

#[test]
fn tree_depth() {
    capped(|| {
        let project = Project::new();
        project.write("d/".repeat(257) + "file", "");
        refused(read_tree(&project, |_| {}), "more than 256 nested folders");
        read_tree(&project, |limits| limits.depth = 257).unwrap();

        // Far deeper than a path can name. The standard library would run out of descriptors removing it.
        project.sh("perl -e 'for (1..5000) { mkdir q(d); chdir q(d) or die }'");
        let deepest = read_tree(&project, |_| {});
        project.sh("rm -r d");
        refused(deepest, "more than 256 nested folders");
    });
}

#[test]
fn a_file_in_a_tree() {
    capped(|| {
        let project = Project::new();
        sized(project.workspace.join("huge"), 64 * CAP);
        let refusal = project
            .stockade("run")
            .args(["--staged", "true"])
            .exits(125);
        refusal.says("huge").says("8589934592");

        project.sh("rm huge; echo four > small");
        refused(read_tree(&project, |limits| limits.file_size = 4), "small");
        read_tree(&project, |limits| limits.file_size = 5).unwrap();
    });
}

#[test]
fn a_git_pointer_file() {
    capped(|| {
        for pointer in [".git", ".git/commondir", ".git/objects/info/alternates"] {
            let project = Project::new();
            if pointer != ".git" {
                project.commit();
            }
            sized(project.workspace.join(pointer), 64 * CAP);
            refused(stage_tree(&project, |_| {}), "262144");
            let refusal = |mode| {
                project
                    .stockade("run")
                    .args([mode, "--", "true"])
                    .exits(125)
            };
            refusal("--staged").says("262144");
            // In place, the list of alternates only leads to a warning, and protects nothing.
            if !pointer.ends_with("alternates") {
                refusal("--direct").says("262144");
            }
        }
    });
}

#[test]
fn alternate_stores() {
    capped(|| {
        let project = Project::new();
        project.commit();
        let list = |stores: usize, padding: usize| {
            let lines = (0..stores).map(|store| format!("../stores/{store}\n"));
            let text = comment(padding) + &lines.collect::<String>();
            project.write(".git/objects/info/alternates", &text);
        };
        for stores in [1025, 15_000] {
            list(stores, 2);
            refused(
                stage_tree(&project, |_| {}),
                "more than 1024 alternate stores",
            );
        }
        list(1025, 256 << 10);
        project.sh("mkdir .git/stores && cd .git/stores && seq 0 1024 | xargs mkdir");
        stage_tree(&project, |limits| limits.alternates = 2048).unwrap();
    });
}

const MOMENT: Duration = Duration::from_millis(200);

#[test]
fn a_check() {
    capped(|| {
        let mut policy = Policy::default();
        assert_eq!(
            policy.for_check().limits.timeout,
            Some(Duration::from_secs(600))
        );
        policy.limits.timeout = Some(Duration::from_secs(7200));
        assert_eq!(policy.for_check().limits.timeout, policy.limits.timeout);

        let project = Project::new();
        let run = project
            .agent([verdict(true)], "yes")
            .args(["--timeout", "3s"])
            .exits(3);
        assert_eq!(run.reasons(), ["check-faulted"]);
        assert_eq!(run.json()["reasons"][0]["fault"], "timeout");
    });
}

#[test]
fn a_turn_and_a_control_request() {
    capped(|| {
        let defaults = stockade_acp::Limits::default();
        assert_eq!(
            [defaults.turn.as_secs(), defaults.control.as_secs()],
            [3600, 120]
        );
        let brief =
            |limits: &mut stockade_acp::Limits| (limits.turn, limits.grace) = (MOMENT, MOMENT);
        refused(
            turn(brief, Step::Flood(notice("{}"))),
            "session/prompt within 200ms",
        );

        let ((silence, _unwritten), (_unread, to_agent)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let client = Client::builder().limits(changed(|limits: &mut stockade_acp::Limits| {
            limits.control = MOMENT
        }));
        refused(client.connect(silence, to_agent), "initialize within 200ms");

        turn(
            |limits| (limits.turn, limits.control) = (Duration::MAX, Duration::MAX),
            Step::Sleep(1),
        )
        .unwrap();
    });
}

#[test]
fn waiting_for_the_lock() {
    capped(|| {
        let project = Project::new();
        let folder = Root::open_ambient(&project.home).unwrap();
        let store = stockade_mission::Store::open(folder.clone()).unwrap();
        let held = folder.lock("runner.lock", Duration::ZERO).unwrap();
        refused(store.with_lock_wait(MOMENT).lock_runner(), "project_busy");
        std::thread::scope(|scope| {
            let patient = scope.spawn(|| folder.lock("runner.lock", Duration::MAX));
            drop(held);
            drop(patient.join().unwrap().unwrap());
        });
    });
}
