//! What becomes of the end-to-end tests on a host that denies namespaces.
//!
//! The test harness cannot skip one test from inside a function that it calls, but a process can end.
//! So on such a host every chosen test runs again in a process of its own: those that need a sandbox
//! are skipped by name, and the rest still pass or fail.

use std::env;
use std::io::{self, Write};
use std::process::{self, Command};
use std::sync::OnceLock;

use super::skip::skip;

/// Set in a process that runs one test.
const ALONE: &str = "STOCKADE_TEST_ALONE";

/// Returns only if another program finds that the host allows the native backend's namespaces.
pub(super) fn require() {
    static DENIAL: OnceLock<Option<String>> = OnceLock::new();
    static FAILED: OnceLock<bool> = OnceLock::new();
    let Some(why) = DENIAL.get_or_init(denial) else {
        return;
    };
    if env::var_os(ALONE).is_some() || env::var_os("CI").is_some() {
        skip(why);
        process::exit(0);
    }
    process::exit(if *FAILED.get_or_init(any_fails_alone) {
        101
    } else {
        0
    });
}

fn denial() -> Option<String> {
    let mut unshare = Command::new("unshare");
    let tried = unshare
        .args(["-Urmpfn", "--mount-proc", "true"])
        .output()
        .ok()?;
    let said = String::from_utf8_lossy(&tried.stderr);
    (!tried.status.success()).then(|| format!("this host denies user namespaces ({})", said.trim()))
}

fn any_fails_alone() -> bool {
    let program = || Command::new(env::current_exe().unwrap());
    let listed = program()
        .args(env::args().skip(1))
        .arg("--list")
        .output()
        .unwrap();
    assert!(listed.status.success(), "{listed:?}");
    let ignored: Vec<_> = env::args()
        .filter(|word| word.ends_with("-ignored"))
        .collect();
    let (listed, mut failed) = (String::from_utf8_lossy(&listed.stdout), 0);
    for name in listed
        .lines()
        .filter_map(|line| line.strip_suffix(": test"))
    {
        let mut alone = program();
        let ran = alone
            .args(["--exact", name])
            .args(&ignored)
            .env(ALONE, "1")
            .output()
            .unwrap();
        let _ = io::stderr().write_all(&ran.stderr);
        if !ran.status.success() {
            let _ = io::stderr().write_all(&ran.stdout);
            failed += 1;
        }
    }
    let _ = writeln!(
        io::stderr(),
        "each test ran alone, or was skipped above; {failed} failed"
    );
    failed > 0
}
