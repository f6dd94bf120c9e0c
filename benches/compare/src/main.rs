//! Stockade's benchmarks beside their peers, and its soak. `docs/performance.md` has the method.

#![forbid(unsafe_code)]

mod fixture;
mod measure;
mod report;
mod rows;
mod soak;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use fixture::Scratch;
use measure::{Bench, Figures};
use report::Line;
use rows::{Growth, Row};

/// Runs Stockade beside its peers. Exits 1 if a target is missed or something leaks, 2 if a
/// measurement fails, and 3 if this host cannot make the sandbox that the soak needs.
#[derive(Parser)]
struct Arguments {
    /// Only the rows whose names start with one of these
    rows: Vec<String>,
    /// Also run each row at this many times its size, and print how time and memory grew
    #[arg(long, value_name = "FACTOR", value_parser = positive)]
    scale: Option<f64>,
    /// Hold 200 sandboxes at once, run 10,000 in a row, and look for what they left
    #[arg(long, conflicts_with_all = ["rows", "scale", "json"])]
    soak: bool,
    /// Multiply every size by this, such as 0.1 for a quick look. The targets are set for 1
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = positive)]
    size: f64,
    /// Print one JSON object for each row, in place of the table
    #[arg(long)]
    json: bool,
    /// The path of scripts/test-as-user, through which to repeat the sandbox's rows
    #[arg(long, hide = true)]
    as_user: Option<PathBuf>,
    /// Only print which programs must be built beside this one
    #[arg(long, hide = true)]
    needs: bool,
    /// Take each of the rows as a whole name
    #[arg(long, hide = true)]
    exact: bool,
    #[command(subcommand)]
    role: Option<Role>,
}

/// What this program starts itself as.
#[derive(Subcommand)]
enum Role {
    /// Measures one row. In a process of its own, the peak memory is that row's alone.
    #[command(hide = true)]
    Worker {
        row: String,
        size: f64,
        effort: f64,
        scratch: PathBuf,
    },
    /// The agent of the ACP rows.
    #[command(hide = true)]
    Agent { messages: usize, bytes: usize },
    /// One side of a row about the landlock backend.
    #[command(hide = true)]
    Work { name: String },
    /// Connects from inside a sandbox, for the `direct` rows
    #[command(hide = true)]
    Connect {
        target: String,
        proxy: Option<u16>,
        #[arg(long)]
        known: bool,
    },
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number.is_finite() && number > 0.0, "it must be above 0");
    Ok(number)
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(all_met) => u8::from(!all_met).into(),
        Err(error) => {
            eprintln!("compare: {error:#}");
            if soak::is_beyond_host(&error) { 3 } else { 2 }.into()
        }
    }
}

fn run(arguments: &Arguments) -> Result<bool> {
    match &arguments.role {
        Some(Role::Agent { messages, bytes }) => rows::agent(*messages, *bytes).map(|()| true),
        Some(Role::Work { name }) => rows::work(name).map(|()| true),
        Some(Role::Connect {
            target,
            proxy,
            known,
        }) => rows::connect(target, *proxy, *known).map(|()| true),
        Some(Role::Worker {
            row,
            size,
            effort,
            scratch,
        }) => {
            let bench = Bench::new(*size, *effort, scratch);
            let figures = (rows::named(row)?.measure)(&bench)?;
            println!("{}", serde_json::to_string(&figures)?);
            Ok(true)
        }
        None if arguments.soak && arguments.needs => Ok(true),
        None if arguments.soak => soak(arguments),
        None => compare(arguments),
    }
}

fn soak(arguments: &Arguments) -> Result<bool> {
    let Some(mut again) = again_as_user(arguments)? else {
        return soak::run(arguments.size);
    };
    // Each counts only what it caused, so the two can run side by side. Neither may start the other.
    let mut own = Command::new(std::env::current_exe()?);
    own.args(["--soak", "--size", &arguments.size.to_string()]);
    let user = again.arg("--soak").stdout(Stdio::piped()).spawn()?;
    let (own, user) = (own.status()?, user.wait_with_output()?);
    print!("{}", String::from_utf8_lossy(&user.stdout));
    let ended = |status: ExitStatus| matches!(status.code(), Some(0 | 1));
    ensure!(ended(own) && ended(user.status), "a soak did not finish");
    Ok(own.success() && user.status.success())
}

fn compare(arguments: &Arguments) -> Result<bool> {
    let mut rows = rows::select(&arguments.rows, arguments.exact)?;
    if arguments.scale.is_some() {
        rows.retain(|row| row.growth != Growth::Unsized);
        ensure!(!rows.is_empty(), "none of those rows has a size");
    }
    if arguments.needs {
        rows.iter()
            .filter_map(|row| row.needs)
            .for_each(|program| println!("{program}"));
        return Ok(true);
    }

    let (began, load) = (Instant::now(), std::fs::read_to_string("/proc/loadavg")?);
    let scratch = Scratch::new()?;
    let (mut lines, mut complete) = (Vec::new(), true);
    for row in &rows {
        let began = Instant::now();
        match measure(row, arguments, &scratch) {
            Ok(line) => {
                let seconds = began.elapsed().as_secs_f64();
                eprintln!("{}, after {seconds:.0} s", report::brief(row, &line));
                lines.push(line);
            }
            Err(error) => {
                eprintln!("compare: {error:#}");
                complete = false;
            }
        }
    }
    let sandboxed: Vec<_> = rows.iter().filter(|row| row.sandboxed).collect();
    if arguments.scale.is_none()
        && !sandboxed.is_empty()
        && let Some(mut again) = again_as_user(arguments)?
    {
        eprintln!("As an ordinary user:");
        let mut child = again
            .args(["--json", "--exact"])
            .args(sandboxed.iter().map(|row| row.name))
            .stdout(Stdio::piped())
            .spawn()?;
        for line in BufReader::new(child.stdout.take().context("no output")?).lines() {
            lines.push(serde_json::from_str(&line?)?);
        }
        complete &= matches!(child.wait()?.code(), Some(0 | 1));
    }
    lines.sort_by_key(|line: &Line| rows.iter().position(|row| row.name == line.row));

    let (table, all_met) = report::table(&lines, arguments.scale)?;
    if arguments.json {
        for line in &lines {
            println!("{}", serde_json::to_string(line)?);
        }
    } else {
        println!("\n{table}");
        if arguments.size != 1.0 {
            println!("Every size was multiplied by {}.", arguments.size);
        }
        drop(scratch);
        println!(
            "It took {:.0} s on {} cores, from a load average of {}.",
            began.elapsed().as_secs_f64(),
            std::thread::available_parallelism()?,
            load.split(' ').next().unwrap_or_default(),
        );
    }
    ensure!(complete, "a row could not be measured; see above");
    Ok(all_met)
}

fn measure(row: &Row, arguments: &Arguments, scratch: &Scratch) -> Result<Line> {
    let at = |size: f64, effort: f64| -> Result<Figures> {
        let mut worker = Command::new(std::env::current_exe()?);
        worker
            .args(["worker", row.name, &size.to_string(), &effort.to_string()])
            .arg(scratch.path());
        let output = worker.stderr(Stdio::inherit()).output()?;
        ensure!(output.status.success(), "{} failed", row.name);
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    // A smaller size is for a quick look, and a larger one takes long enough as it is.
    let effort = arguments.size.min(1.0);
    Ok(Line {
        row: row.name.into(),
        root: rustix::process::geteuid().is_root(),
        figures: at(arguments.size, effort)?,
        scaled: arguments
            .scale
            .map(|scale| at(arguments.size * scale, effort / scale.max(1.0)))
            .transpose()?,
    })
}

/// This program, at the same size, as an ordinary user with a home and cgroups of its own.
fn again_as_user(arguments: &Arguments) -> Result<Option<Command>> {
    let Some(script) = &arguments.as_user else {
        return Ok(None);
    };
    let mut command = Command::new(script);
    command
        .arg("--run")
        .arg(std::env::current_exe()?)
        .args(["--size", &arguments.size.to_string()]);
    Ok(Some(command))
}
