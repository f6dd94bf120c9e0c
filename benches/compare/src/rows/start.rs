//! Starting a sandbox, and a command in a live one.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use stockade_sandbox::{Backend, Host, Layer, Report, Sandbox};

use super::{Growth, Row, Target, Unit};
use crate::fixture::{
    Repository, empty_repository, find, git_status, native, new_folder, plain_variables,
};
use crate::measure::{Bench, Figures, Turn, median, printed, sibling, succeed};

const TRUE: &str = "/bin/true";
const IN_CONTAINER: &str = "STOCKADE_COMPARE_IN_CONTAINER";
const ROUNDS: usize = 200;

pub(super) fn rows() -> Vec<Row> {
    let run = |name, work, peer, measure| {
        Row::new(name, work, peer, measure)
            .sandboxed()
            .needs("stockade")
    };
    let resident = "Peak resident memory of `stockade run`";
    vec![
        run("run-cold", "Cold `stockade run`", "bubblewrap", cold).at_most(0.85),
        run("run-plain", "The same", "A plain spawn", beside_plain_spawn),
        run(
            "run-toolchains",
            "The same, with toolchains and caches",
            "bubblewrap",
            with_toolchains,
        )
        .at_most(1.1),
        run(
            "run-docker",
            "The same, under Docker's default rules",
            "A plain spawn",
            in_container,
        )
        .at_most(4.0),
        run(
            "run-files",
            "The same, in 100,000 files",
            "`git status`",
            in_many_files,
        )
        .grows(Growth::Linear("Files")),
        Row {
            target: Target::Most(f64::from(10 << 20)),
            unit: Unit::Bytes,
            ..run("run-memory", resident, "", memory)
        },
        Row::new(
            "spawn",
            "A sandbox from a program with 1 GiB resident",
            "bubblewrap",
            from_large_program,
        )
        .sandboxed()
        .at_most(1.0)
        .grows(Growth::FlatTime("The program's memory")),
        Row::new(
            "live",
            "10 commands in a live sandbox",
            "A plain spawn",
            live,
        )
        .sandboxed()
        .at_most(2.0)
        .grows(Growth::FlatMemory("Commands")),
    ]
}

/// A workspace, and the variables of whoever starts a sandbox on it.
struct Operator {
    workspace: PathBuf,
    variables: Vec<(OsString, OsString)>,
}

impl Operator {
    fn new(bench: &Bench) -> Result<Self> {
        Ok(Self {
            workspace: empty_repository(&bench.scratch)?,
            variables: plain_variables(&bench.scratch)?,
        })
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.variables.iter().cloned())
            .current_dir(&self.workspace);
        command
    }

    fn stockade(&self) -> Result<Command> {
        let mut command = self.command(&sibling("stockade")?);
        command.args(["run", "--", TRUE]);
        Ok(command)
    }

    /// Makes sure that what is timed has every layer, and that `program` works in it.
    fn confirm(&self, bench: &Bench, program: &[&str]) -> Result<()> {
        let file = new_folder(&bench.scratch)?.join("report");
        let mut run = self.command(&sibling("stockade")?);
        printed(
            run.args(["run", "--report"])
                .arg(&file)
                .arg("--")
                .args(program),
        )?;
        let report: Report = serde_json::from_slice(&std::fs::read(file)?)?;
        let layers = [
            Layer::PivotRoot,
            Layer::NetworkNamespace,
            Layer::Landlock,
            Layer::Seccomp,
        ];
        ensure!(
            report.backend == Backend::Native && layers.iter().all(|&layer| report.has(layer)),
            "this host gives only {:?}",
            report.layers
        );
        Ok(())
    }

    /// Makes sure that a run searches the whole checkout, by planting an editor's settings deep in it.
    fn confirm_sweep(&self) -> Result<()> {
        let plant = "mkdir 0/0/.vscode && echo {} > 0/0/.vscode/tasks.json";
        let mut run = self.command(&sibling("stockade")?);
        printed(run.args(["run", "--", "sh", "-c", plant]))?;
        let folder = self.workspace.join("0/0/.vscode");
        ensure!(
            !folder.join("tasks.json").exists(),
            "the sweep left a planted file"
        );
        if folder.exists() {
            std::fs::remove_dir(folder)?;
        }
        Ok(())
    }

    fn bubblewrap(&self) -> Result<Command> {
        let mut command = self.command(&find("bwrap")?);
        command.args("--unshare-all --ro-bind /usr /usr --ro-bind /etc /etc".split(' '));
        for top in ["/bin", "/lib", "/lib64"] {
            match std::fs::read_link(top) {
                Ok(target) => command.arg("--symlink").arg(target).arg(top),
                Err(_) => command.args(["--ro-bind-try", top, top]),
            };
        }
        command
            .args("--proc /proc --dev /dev --tmpfs /tmp --bind".split(' '))
            .args([&self.workspace; 2])
            .arg(TRUE);
        Ok(command)
    }

    fn sandbox(&self) -> Result<Sandbox> {
        let host = Host::new(&self.workspace, self.variables.clone());
        Ok(Sandbox::start_on(&native(&self.workspace), &host)?)
    }

    /// The most that `stockade run`, or any process that it waited for, had resident.
    fn peak_of_run(&self) -> Result<f64> {
        let run = self.stockade()?;
        let mut time = self.command(&find("time")?);
        time.arg("--format=%M")
            .arg(run.get_program())
            .args(run.get_args());
        let text = printed(&mut time)?;
        Ok(text.lines().last().unwrap_or_default().parse::<f64>()? * 1024.0)
    }
}

/// The kernel takes a sandbox's namespaces apart later, and that must not be charged to the next turn.
fn after_a_pause(work: impl FnOnce() -> Result<()>) -> Result<Turn<()>> {
    std::thread::sleep(Duration::from_millis(5));
    Turn::time(work)
}

fn run_true(sandbox: &Sandbox) -> Result<()> {
    let exit = sandbox.command(TRUE).status()?;
    ensure!(exit.success(), "{exit:?}");
    Ok(())
}

fn race_starts(
    bench: &Bench,
    mut ours: impl FnMut() -> Result<()>,
    mut peer: Command,
) -> Result<Figures> {
    bench.race(
        ROUNDS,
        &(),
        || after_a_pause(&mut ours),
        || after_a_pause(|| succeed(&mut peer)),
    )
}

fn run_beside_bubblewrap(bench: &Bench, operator: &Operator) -> Result<Figures> {
    let mut stockade = operator.stockade()?;
    let figures = race_starts(bench, || succeed(&mut stockade), operator.bubblewrap()?)?;
    let peak = operator.peak_of_run()? as u64;
    Ok(Figures { peak, ..figures })
}

fn cold(bench: &Bench) -> Result<Figures> {
    let operator = Operator::new(bench)?;
    operator.confirm(bench, &[TRUE])?;
    run_beside_bubblewrap(bench, &operator)
}

fn beside_plain_spawn(bench: &Bench) -> Result<Figures> {
    let operator = Operator::new(bench)?;
    operator.confirm(bench, &[TRUE])?;
    let (mut stockade, plain) = (operator.stockade()?, operator.command(TRUE.as_ref()));
    race_starts(bench, || succeed(&mut stockade), plain)
}

/// This row's process takes on the rules itself, so that no wrapper is timed.
fn in_container(bench: &Bench) -> Result<Figures> {
    let probe = bench.scratch.join("probe");
    if std::env::var_os(IN_CONTAINER).is_none() {
        let source = bench.scratch.join("probe.c");
        std::fs::write(
            &source,
            include_str!("../../../../crates/sandbox/tests/it/probe.c"),
        )?;
        printed(Command::new(find("cc")?).arg("-o").args([&probe, &source]))?;
        let mut again = Command::new(&probe);
        again
            .args(["without", "docker"])
            .arg(std::env::current_exe()?)
            .args(std::env::args_os().skip(1));
        return Ok(serde_json::from_str(&printed(
            again.env(IN_CONTAINER, "1"),
        )?)?);
    }
    let operator = Operator::new(bench)?;
    let (mut stockade, plain) = (operator.stockade()?, operator.command(TRUE.as_ref()));
    ensure!(
        printed(&mut stockade)?.contains("using the landlock backend"),
        "the rules are not in force"
    );
    stockade.stderr(Stdio::null());
    race_starts(bench, || succeed(&mut stockade), plain)
}

fn with_toolchains(bench: &Bench) -> Result<Figures> {
    let state = ("STOCKADE_HOME".into(), new_folder(&bench.scratch)?.into());
    let operator = Operator {
        variables: std::env::vars_os().chain([state]).collect(),
        ..Operator::new(bench)?
    };
    operator.confirm(bench, &["cargo", "--version"])?;
    run_beside_bubblewrap(bench, &operator)
}

fn in_many_files(bench: &Bench) -> Result<Figures> {
    let operator = Operator {
        workspace: Repository::get(bench)?.path,
        variables: plain_variables(&bench.scratch)?,
    };
    operator.confirm(bench, &[TRUE])?;
    let (mut stockade, mut status) = (operator.stockade()?, git_status(&operator.workspace)?);
    // Either would print a change that it found.
    let findings = |text: String| {
        let lines = text
            .lines()
            .filter(|line| !line.starts_with("stockade: listing files"));
        Ok(lines.collect())
    };
    let figures = bench.race(
        5,
        &String::new(),
        || Turn::time(|| printed(&mut stockade))?.then(findings),
        || Turn::time(|| printed(&mut status)),
    )?;
    operator.confirm_sweep()?;
    let peak = operator.peak_of_run()? as u64;
    Ok(Figures { peak, ..figures })
}

fn memory(bench: &Bench) -> Result<Figures> {
    let operator = Operator::new(bench)?;
    operator.confirm(bench, &[TRUE])?;
    let peaks: Result<_> = (0..9).map(|_| operator.peak_of_run()).collect();
    let ours = median(peaks?);
    Ok(Figures {
        ours,
        peer: None,
        peak: ours as u64,
    })
}

fn from_large_program(bench: &Bench) -> Result<Figures> {
    let operator = Operator::new(bench)?;
    let ballast = std::hint::black_box(vec![1u8; bench.sized(1 << 30)]);
    let figures = race_starts(
        bench,
        || run_true(&operator.sandbox()?),
        operator.bubblewrap()?,
    )?;
    ensure!(
        figures.peak >= ballast.len() as u64,
        "the ballast was not resident"
    );
    Ok(figures)
}

fn live(bench: &Bench) -> Result<Figures> {
    let operator = Operator::new(bench)?;
    let (sandbox, mut plain) = (operator.sandbox()?, operator.command(TRUE.as_ref()));
    let commands = || 0..bench.sized(10);
    bench.race(
        100,
        &(),
        || Turn::time(|| commands().try_for_each(|_| run_true(&sandbox))),
        || Turn::time(|| commands().try_for_each(|_| succeed(&mut plain))),
    )
}
