//! What starting a sandbox costs, beside bubblewrap and a bare spawn.
//!
//! Contenders take turns, so that a busy machine slows them alike. Figures are medians.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, hint};

use stockade_sandbox::{Backend, Host, Policy, Sandbox};

const ROUNDS: usize = 300;
const TRUE: &str = "/bin/true";

type Contender<'a> = (&'a str, &'a dyn Fn());

/// Prints each contender's median time, and its ratio to the first.
fn race(title: &str, contenders: &[Contender<'_>]) {
    let mut times = vec![Vec::new(); contenders.len()];
    for _ in 0..ROUNDS {
        for ((_, run), times) in contenders.iter().zip(&mut times) {
            // The kernel takes a sandbox's namespaces apart later, and that must not be charged
            // to the next contender.
            std::thread::sleep(Duration::from_millis(5));
            let began = Instant::now();
            run();
            times.push(began.elapsed());
        }
    }
    let medians: Vec<Duration> = times
        .iter_mut()
        .map(|times| *times.select_nth_unstable(ROUNDS / 2).1)
        .collect();
    println!("{title}");
    for ((name, _), median) in contenders.iter().zip(&medians) {
        println!(
            "  {name:<44} {:>7.2} ms {:>6.2}x",
            median.as_secs_f64() * 1e3,
            median.div_duration_f64(medians[0])
        );
    }
}

fn succeed(command: &mut Command) {
    let status = command.stdin(Stdio::null()).status();
    assert!(
        status.as_ref().is_ok_and(|status| status.success()),
        "{command:?}: {status:?}"
    );
}

fn bubblewrap(program: &Path, workspace: &Path) -> Command {
    let mut command = Command::new(program);
    command.args([
        "--unshare-all",
        "--ro-bind",
        "/usr",
        "/usr",
        "--ro-bind",
        "/etc",
        "/etc",
    ]);
    for top in ["/bin", "/lib", "/lib64"] {
        match fs::read_link(top) {
            Ok(target) => command.arg("--symlink").arg(target).arg(top),
            Err(_) => command.args(["--ro-bind-try", top, top]),
        };
    }
    command
        .args([
            "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind",
        ])
        .args([workspace; 2])
        .arg(TRUE);
    command
}

fn main() {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let (home, workspace) = (folder.path().join("home"), folder.path().join("project"));
    fs::create_dir(&home).expect("a home folder");
    succeed(
        Command::new("git")
            .args(["init", "--quiet"])
            .arg(&workspace),
    );
    let plain: [(OsString, OsString); 2] = [
        ("HOME".into(), home.into()),
        ("PATH".into(), "/usr/bin:/bin".into()),
    ];
    let own: Vec<_> = env::vars_os().collect();
    let stockade = |variables: &[(OsString, OsString)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stockade"));
        command
            .env_clear()
            .envs(variables.iter().cloned())
            .current_dir(&workspace);
        succeed(command.args(["run", "--backend", "native", "--", TRUE]));
    };
    // By its full path: to search a changed PATH the standard library would fork, which is slow.
    let program = Host::current()
        .ok()
        .and_then(|host| host.find_program("bwrap"))
        .expect("bubblewrap on PATH");
    let bubblewrap = || {
        succeed(
            bubblewrap(&program, &workspace)
                .env_clear()
                .envs(plain.clone()),
        )
    };
    let bare = || succeed(Command::new(TRUE).env_clear());

    race(
        "A cold start",
        &[
            ("bubblewrap", &bubblewrap),
            ("stockade run", &|| stockade(&plain)),
            ("stockade run, with toolchains and caches", &|| {
                stockade(&own)
            }),
            ("a bare spawn", &bare),
        ],
    );

    let host = Host::new(&workspace, plain.clone());
    let mut policy = Policy::new(&workspace);
    policy.backend = Backend::Native;
    let start = || Sandbox::start_on(&policy, &host).expect("a sandbox");
    let run_in =
        |sandbox: &Sandbox| assert!(sandbox.command(TRUE).status().expect("a command").success());
    let live = start();
    race(
        "A command in a live sandbox",
        &[
            ("a bare spawn", &bare),
            ("stockade-sandbox", &|| run_in(&live)),
        ],
    );

    let ballast = hint::black_box(vec![1u8; 1 << 30]);
    race(
        "From a program with 1 GiB resident",
        &[
            ("bubblewrap", &bubblewrap),
            ("stockade-sandbox", &|| run_in(&start())),
        ],
    );
    drop(ballast);
}
