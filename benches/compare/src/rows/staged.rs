//! Whole staged runs of the command: a small change in a large tree, and an agent's fix in a small project.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::inside::outside;
use super::{Growth, Row, Target};
use crate::fixture::{Repository, empty_repository, find, flush, git, git_status, new_folder};
use crate::measure::{Bench, Figures, Turn, printed, sibling};

pub(super) fn rows() -> Vec<Row> {
    let outcome = |name, work, measure| Row {
        target: Target::RatioPlus(2.5, 0.3),
        ..Row::new(name, work, "The check alone", measure).grows(Growth::LinearTime("Tests"))
    };
    let rows = [
        outcome(
            "outcome-cargo",
            "A fix, to its signed outcome, with cargo",
            |bench| fix(bench, &CARGO),
        ),
        outcome("outcome-pytest", "The same with pytest", |bench| {
            fix(bench, &PYTEST)
        }),
        outcome("outcome-node", "The same with Node", |bench| {
            fix(bench, &NODE)
        }),
        outcome("outcome-go", "The same with Go", |bench| fix(bench, &GO)),
        Row::new(
            "restage",
            "Staging and applying a line in 100,000 files again",
            "`git status`",
            restage,
        )
        .at_most(5.0)
        .grows(Growth::Linear("Files")),
    ];
    rows.map(|row| row.sandboxed().needs("stockade")).into()
}

/// A run says when it falls back to a weaker backend, which would be cheaper.
fn require_native(said: &str) -> Result<()> {
    ensure!(
        !said.contains("using the "),
        "this host lacks a layer: {said}"
    );
    Ok(())
}

/// Each of our turns adds a line to a file, and each side then says which paths differ from the commit.
fn restage(bench: &Bench) -> Result<Figures> {
    const EDITED: &str = "0/0/0.txt";
    let (top, state) = (Repository::get(bench)?.path, new_folder(&bench.scratch)?);
    let (stockade, time) = (sibling("stockade")?, find("time")?);
    let (edited, peak) = (top.join(EDITED), Cell::new(0));
    let original = fs::read(&edited)?;
    let run = |words: &[&str]| -> Result<()> {
        let mut command = Command::new(&time);
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command.env("STOCKADE_HOME", &state).current_dir(&top);
        let said = printed(command.arg("--format=%M").arg(&stockade).args(words))?;
        require_native(&said)?;
        let kibibytes: u64 = said.lines().last().unwrap_or_default().parse()?;
        peak.set(peak.get().max(kibibytes << 10));
        Ok(())
    };
    let script = format!("echo line >> {EDITED}");
    let ours = || {
        let expected = [fs::read(&edited)?, b"line\n".into()].concat();
        flush(&top)?;
        let turn = Turn::time(|| {
            run(&["run", "--staged", "--", "sh", "-c", &script])?;
            run(&["apply"])
        })?;
        ensure!(fs::read(&edited)? == expected, "the line did not land");
        turn.then(|()| printed(&mut git_status(&top)?))
    };
    let mut status = git_status(&top)?;
    let peer = || Turn::time(|| printed(&mut status));
    let figures = ours().and_then(|_first| {
        peak.set(0);
        bench.race(9, &format!(" M {EDITED}\n"), ours, peer)
    });
    fs::write(&edited, original)?;
    let peak = peak.get();
    Ok(Figures { peak, ..figures? })
}

/// A small project, whose function `add` is wrong. In its texts, `@` stands for a number and `SUM` for that function's answer.
struct Project {
    check: &'static str,
    fixed_files: &'static [(&'static str, &'static str)],
    source: (&'static str, &'static str),
    /// The file of tests, how it starts, the test that fails, and each of those that pass.
    tests: [&'static str; 4],
}

const CARGO: Project = Project {
    check: "cargo test --offline",
    fixed_files: &[
        (".gitignore", "target\n"),
        (
            "Cargo.toml",
            "[package]\nname = \"calc\"\nedition = \"2021\"\n[workspace]\n",
        ),
    ],
    source: (
        "src/lib.rs",
        "pub fn add(a: i32, b: i32) -> i32 { SUM }\npub fn same(a: i32) -> i32 { a }\npub fn version() -> i32 { @ }\n",
    ),
    tests: [
        "tests/calc.rs",
        "",
        "#[test]\nfn adds() {\n    assert_eq!(calc::add(2, 3), 5);\n}\n",
        "#[test]\nfn keeps_@() {\n    assert_eq!(calc::same(@), @);\n}\n",
    ],
};

const PYTEST: Project = Project {
    check: "pytest -q",
    fixed_files: &[(".gitignore", "__pycache__\n")],
    source: (
        "calc.py",
        "def add(a, b):\n    return SUM\ndef same(a):\n    return a\nVERSION = @\n",
    ),
    tests: [
        "test_calc.py",
        "import calc\n",
        "def test_adds():\n    assert calc.add(2, 3) == 5\n",
        "def test_keeps_@():\n    assert calc.same(@) == @\n",
    ],
};

const NODE: Project = Project {
    check: "npm test",
    fixed_files: &[("package.json", r#"{"scripts": {"test": "node --test"}}"#)],
    source: (
        "calc.js",
        "exports.add = (a, b) => SUM;\nexports.same = (a) => a;\nexports.version = @;\n",
    ),
    tests: [
        "calc.test.js",
        "const assert = require('node:assert');\nconst { test } = require('node:test');\nconst calc = require('./calc');\n",
        "test('adds', () => {\n  assert.strictEqual(calc.add(2, 3), 5);\n});\n",
        "test('keeps @', () => {\n  assert.strictEqual(calc.same(@), @);\n});\n",
    ],
};

const GO: Project = Project {
    check: "go test ./...",
    fixed_files: &[("go.mod", "module example.invalid/calc\n\ngo 1.19\n")],
    source: (
        "calc.go",
        "package calc\n\nfunc Add(a, b int) int { return SUM }\nfunc Same(a int) int { return a }\n\nconst Version = @\n",
    ),
    tests: [
        "calc_test.go",
        "package calc\n\nimport \"testing\"\n\n",
        "func TestAdds(t *testing.T) {\n\tif got := Add(2, 3); got != 5 {\n\t\tt.Errorf(\"got %d\", got)\n\t}\n}\n",
        "func TestKeeps@(t *testing.T) {\n\tif got := Same(@); got != @ {\n\t\tt.Errorf(\"got %d\", got)\n\t}\n}\n",
    ],
};

impl Project {
    fn write(&self, top: &Path, passing: usize) -> Result<()> {
        let [path, head, failing, each] = self.tests;
        let each = (0..passing).map(|number| each.replace('@', &number.to_string()));
        let tests = [head, failing].concat() + &String::from_iter(each);
        for (path, text) in [(path, &*tests), self.source]
            .iter()
            .chain(self.fixed_files)
        {
            fs::create_dir_all(top.join(path).parent().context("no folder")?)?;
            fs::write(top.join(path), text)?;
        }
        Ok(())
    }

    /// No two are the same, so that no cache has seen one, and they differ in length, by which Python knows a file.
    fn source(&self, sum: &str) -> String {
        let number = fastrand::u32(100_000_000..1_000_000_000).to_string();
        self.source.1.replace("SUM", sum).replace('@', &number)
    }
}

/// Both sides start from a checkout in which the check has just failed, get the same fix, and say whether the check then passed.
fn fix(bench: &Bench, project: &Project) -> Result<Figures> {
    let (top, state) = (
        empty_repository(&bench.scratch)?,
        new_folder(&bench.scratch)?,
    );
    let (stockade, passing) = (sibling("stockade")?, bench.sized(20));
    let stockade = stockade
        .to_str()
        .context("the program's path is not UTF-8")?;
    let (program, arguments) = project.check.split_once(' ').unwrap_or((project.check, ""));
    find(program)?;
    let check = |sum: &str| {
        fs::write(top.join(project.source.0), project.source(sum))?;
        let mut check = outside(program, &top);
        Turn::time(|| Ok(check.args(arguments.split(' ')).output()?.status.success()))
    };
    let fail = || {
        ensure!(!check("a - b")?.work, "the check passes without the fix");
        flush(&top)
    };
    project.write(&top, passing)?;
    fail()?;
    printed(git(&top)?.args(["add", "--all"]))?;
    let identity = ["-c", "user.name=a", "-c", "user.email=a"];
    printed(
        git(&top)?
            .args(identity)
            .args(["commit", "--quiet", "--message=all"]),
    )?;

    let ours = || {
        let script = json!({"steps": [
            {"write": {"path": project.source.0, "content": project.source("b + a + 0")}},
            {"mcp": {"tool": "submit_verdict", "arguments": {"done": true, "report": "Fixed."}}},
        ]});
        let mut agent = outside(stockade, &top);
        agent.env("STOCKADE_HOME", &state);
        agent.args([
            "agent",
            "--json",
            "--prompt=Fix it",
            "--permissions=allow-all",
        ]);
        agent.args(["--check", project.check, "--adapter"]);
        agent.arg(format!("'{stockade}' scripted-agent '{script}'"));
        fail()?;
        // A changed file is dated a second after the last build. Until then cargo would build it again in each run.
        std::thread::sleep(std::time::Duration::from_secs(1));
        Turn::time(|| Ok(agent.output()?))?.then(|output| {
            let said = String::from_utf8_lossy(&output.stderr);
            require_native(&said)?;
            let answer: Value = serde_json::from_slice(&output.stdout).context(said.to_string())?;
            let tests = &answer["tests"][0];
            let defences = json!([
                "tests-accounted",
                "old-source",
                "old-tests",
                "canary",
                "repeat"
            ]);
            ensure!(
                tests["defences"] == defences
                    && tests["passed"] == passing + 1
                    && tests["fixed"]["count"] == 1,
                "a defence or a test is missing: {said}"
            );
            let is_signed = answer["receipt"]
                .as_str()
                .is_some_and(|it| Path::new(it).is_file());
            Ok(answer["outcome"] == "passed" && is_signed)
        })
    };
    // The first run makes the signing key.
    ours()?;
    bench.race(9, &true, ours, || fail().and_then(|()| check("b + a + 0")))
}
