//! Ordinary work in a live sandbox, beside the same work outside.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use stockade_sandbox::{Host, Sandbox};

use super::{Growth, Row};
use crate::fixture::{Repository, empty_repository, git_status, native, plain_variables};
use crate::measure::{Bench, Figures, Turn, printed, printed_inside};

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, grows, measure| {
        Row::new(name, work, "Outside the sandbox", measure)
            .sandboxed()
            .at_most(1.05)
            .grows(Growth::LinearTime(grows))
    };
    vec![
        row(
            "inside-cargo",
            "`cargo build` of 6 crates",
            "Crates",
            cargo_build,
        ),
        row(
            "inside-git",
            "`git status` on 100,000 files",
            "Files",
            status,
        ),
    ]
}

fn status(bench: &Bench) -> Result<Figures> {
    let top = Repository::get(bench)?.path;
    let host = Host::new(&top, plain_variables(&bench.scratch)?);
    let sandbox = Sandbox::start_on(&native(&top), &host)?;
    let mut outside = git_status(&top)?;
    let mut inside = sandbox.command(outside.get_program());
    inside.args(outside.get_args());
    // Both must find this one change.
    let new = top.join("new");
    fs::write(&new, "")?;
    let figures = bench.race(
        31,
        &String::from("?? new\n"),
        || Turn::time(|| printed_inside(&mut inside)),
        || Turn::time(|| printed(&mut outside)),
    );
    fs::remove_file(new)?;
    figures
}

fn cargo_build(bench: &Bench) -> Result<Figures> {
    let (top, crates) = (empty_repository(&bench.scratch)?, bench.sized(6));
    write_project(&top, crates)?;
    let sandbox = Sandbox::start(&native(&top))?;
    let arguments = ["build", "--offline", "--color=never"];
    let mut cargo = outside("cargo", &top);
    cargo.args(arguments);
    let turn = |build: &mut dyn FnMut() -> Result<String>| {
        Turn::time(build)?.then(|log| {
            let answer = printed(&mut Command::new(top.join("target/debug/project")))?;
            fs::remove_dir_all(top.join("target"))?;
            Ok((log.matches("Compiling ").count(), answer))
        })
    };
    bench.race(
        15,
        &(crates, format!("{}\n", (crates - 1) * FUNCTIONS)),
        || turn(&mut || printed_inside(sandbox.command("cargo").args(arguments))),
        || turn(&mut || printed(&mut cargo)),
    )
}

/// Keeps only the variables that find the toolchain, since the sandbox passes on no build setting either.
pub(super) fn outside(program: &str, folder: &Path) -> Command {
    let finds_toolchain = "PATH HOME CARGO_HOME RUSTUP_HOME RUSTUP_TOOLCHAIN".split(' ');
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(finds_toolchain.filter_map(|name| Some((name, std::env::var_os(name)?))))
        .current_dir(folder);
    command
}

const FUNCTIONS: usize = 40;

/// A program and its libraries, each of which has a test. It prints how many functions it called in them.
pub(super) fn write_project(top: &Path, crates: usize) -> Result<()> {
    let package = |name: &str| format!("[package]\nname = \"{name}\"\nedition = \"2021\"\n");
    let mut manifest = package("project") + "[workspace]\n[dependencies]\n";
    let mut sum = String::from("0");
    for part in (1..crates).map(|number| format!("part{number}")) {
        let (mut source, mut calls) = (String::new(), String::from("0"));
        for number in 0..FUNCTIONS {
            writeln!(
                source,
                "#[derive(Clone, Debug)] struct S{number}(String);
                fn f{number}() -> usize {{ format!(\"{{:?}}\", S{number}(String::new()).clone().0).len() - 1 }}"
            )?;
            write!(calls, " + f{number}()")?;
        }
        writeln!(source, "pub fn count() -> usize {{ {calls} }}")?;
        writeln!(
            source,
            "#[test] fn counts() {{ assert_eq!(count(), {FUNCTIONS}) }}"
        )?;
        fs::create_dir_all(top.join(&part).join("src"))?;
        fs::write(top.join(&part).join("Cargo.toml"), package(&part))?;
        fs::write(top.join(&part).join("src/lib.rs"), source)?;
        writeln!(manifest, "{part} = {{ path = \"{part}\" }}")?;
        write!(sum, " + {part}::count()")?;
    }
    fs::create_dir(top.join("src"))?;
    let main = format!("fn main() {{ println!(\"{{}}\", {sum}) }}");
    fs::write(top.join("src/main.rs"), main)?;
    Ok(fs::write(top.join("Cargo.toml"), manifest)?)
}
