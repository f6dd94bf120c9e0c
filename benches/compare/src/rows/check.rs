//! A check on a copy of a warm checkout, beside the same command in the checkout.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use stockade_changes::{NoSecrets, StageOptions, Store};
use stockade_sandbox::{Overlay, Sandbox};

use super::inside::{outside, write_project};
use super::{Growth, Row};
use crate::fixture::{empty_repository, native, new_folder};
use crate::measure::{Bench, Figures, Turn, printed, printed_inside};

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, grows, measure| {
        Row::new(name, work, "In the checkout", measure)
            .sandboxed()
            .at_most(1.2)
            .grows(Growth::LinearTime(grows))
    };
    vec![
        row(
            "check-cargo",
            "Warm `cargo test` of 6 crates",
            "Crates",
            cargo,
        ),
        row(
            "check-python",
            "Warm `unittest` of 200 modules",
            "Modules",
            python,
        ),
    ]
}

fn cargo(bench: &Bench) -> Result<Figures> {
    let (top, crates) = (empty_repository(&bench.scratch)?, bench.sized(6));
    write_project(&top, crates)?;
    fs::write(top.join(".gitignore"), "target\n")?;
    // Cargo runs this again if a folder's time differs.
    let script = r#"fn main() { println!("cargo::rerun-if-changed=src") }"#;
    fs::write(top.join("build.rs"), script)?;
    let command = ["cargo", "test", "--workspace", "--offline", "--color=never"];
    race(bench, &top, &command, |log| {
        log.matches("test counts ... ok").count() == crates - 1 && !log.contains("Compiling ")
    })
}

fn python(bench: &Bench) -> Result<Figures> {
    let (top, modules) = (empty_repository(&bench.scratch)?, bench.sized(200));
    fs::write(top.join(".gitignore"), "__pycache__\n")?;
    let mut source = String::from("import unittest\n");
    for number in 0..200 {
        writeln!(source, "def f{number}(x): return [y + {number} for y in x]")?;
    }
    source += "class T(unittest.TestCase):\n    def test(self): self.assertEqual(f1([1]), [2])\n";
    for number in 0..modules {
        fs::write(top.join(format!("test_{number}.py")), &source)?;
    }
    race(bench, &top, &["python3", "-m", "unittest"], |log| {
        log.contains(&format!("Ran {modules} test"))
    })
}

/// Each of our turns has a new copy and a new sandbox, whose making is not timed.
fn race(
    bench: &Bench,
    top: &Path,
    command: &[&str],
    is_right: impl Fn(&str) -> bool,
) -> Result<Figures> {
    let mut in_checkout = outside(command[0], top);
    printed(in_checkout.args(&command[1..]))?;
    let store = Store::open(new_folder(&bench.scratch)?)?;
    let mut stage = store.stage(top, StageOptions::new())?;
    stage.seal(&NoSecrets)?;
    let check = || {
        let copy = stage.check_copy()?;
        let mut policy = native(top).staged(&copy.mounts().source);
        for lent in &copy.mounts().overlays {
            let mut overlay = Overlay::new(&lent.source, &lent.path);
            overlay.store = Some(new_folder(&bench.scratch)?);
            overlay.removable = copy.mounts().ignored.contains(&lent.path);
            policy.overlays.push(overlay);
        }
        let sandbox = Sandbox::start(&policy)?;
        Turn::time(|| printed_inside(sandbox.command(command[0]).args(&command[1..])))
    };
    bench.race(
        15,
        &true,
        || check()?.then(|log| Ok(is_right(&log))),
        || Turn::time(|| printed(&mut in_checkout))?.then(|log| Ok(is_right(&log))),
    )
}
