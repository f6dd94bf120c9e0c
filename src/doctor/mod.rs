//! `stockade doctor`: what this host can enforce, and the fix for what it cannot.

mod trials;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use stockade_harness::{Config, Harness};
use stockade_sandbox::{Backend, Host, Layer, Report};
use stockade_text::safe_text;

use self::trials::Bench;
use crate::{exit, print};

const NEEDS_NAMESPACES: &str = "it needs the native or bwrap backend; see their fixes";
const NEEDS_A_BACKEND: &str = "it needs a backend; see their fixes";
const APPARMOR_SETTING: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
const APPARMOR_FIX: &str = "from Stockade's source, run `sudo cp packaging/apparmor/stockade /etc/apparmor.d/ && sudo apparmor_parser -r /etc/apparmor.d/stockade`";

/// Each layer, and the fix when a backend that works still lacks it.
const LAYERS: [(Layer, &str); 15] = [
    (Layer::UserNamespace, NEEDS_NAMESPACES),
    (Layer::MountNamespace, NEEDS_NAMESPACES),
    (Layer::PidNamespace, NEEDS_NAMESPACES),
    (Layer::NetworkNamespace, NEEDS_NAMESPACES),
    (Layer::IpcNamespace, NEEDS_NAMESPACES),
    (Layer::UtsNamespace, NEEDS_NAMESPACES),
    (Layer::CgroupNamespace, NEEDS_NAMESPACES),
    (Layer::PivotRoot, NEEDS_NAMESPACES),
    (Layer::Init, NEEDS_NAMESPACES),
    (Layer::NoCapabilities, NEEDS_NAMESPACES),
    (Layer::NoNewPrivileges, NEEDS_NAMESPACES),
    (Layer::Seccomp, "use a kernel with CONFIG_SECCOMP_FILTER"),
    (
        Layer::Landlock,
        "use Linux 5.19 or later, with `landlock` in the kernel's lsm= list",
    ),
    (
        Layer::LandlockScopes,
        "use Linux 6.12 or later, with Landlock; the PID and network namespaces do the same job",
    ),
    (
        Layer::LandlockSockets,
        "use a kernel whose Landlock covers path sockets; the mount namespace leaves out those that exist at the start",
    ),
];

/// Try each backend, layer and limit on this host, and print the fix for each that is missing
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exits 0 if commands can be confined here, your config is valid and the state folder can be written, else 1."
)]
pub(crate) struct Args {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Diagnosis {
    ok: bool,
    /// The one that `auto` takes. Layers, features and limits are tried on it.
    backend: Option<Backend>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    kind: &'static str,
    name: String,
    ok: bool,
    fix: Option<String>,
}

impl Check {
    fn new<T>(kind: &'static str, name: impl ToString, outcome: &Result<T>) -> Self {
        Self {
            kind,
            name: name.to_string(),
            ok: outcome.is_ok(),
            fix: outcome.as_ref().err().map(|error| format!("{error:#}")),
        }
    }
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let diagnosis = diagnose(&Host::current()?)?;
    if args.json {
        print::json(&diagnosis)?;
    } else {
        show(&diagnosis).context("cannot write to stdout")?;
    }
    Ok(ExitCode::from(match diagnosis.ok {
        true => exit::PASSED,
        false => exit::FAILED,
    }))
}

fn diagnose(host: &Host) -> Result<Diagnosis> {
    let bench = Bench::new(host)
        .context("cannot make a folder to try things in; set TMPDIR to one that you can write")?;
    let (mut checks, mut best) = (Vec::new(), None::<Report>);
    for backend in [Backend::Native, Backend::Bwrap, Backend::Landlock] {
        let outcome = bench.backend(backend);
        let mut check = Check::new("backend", backend, &outcome);
        if backend == Backend::Native
            && std::fs::read_to_string(APPARMOR_SETTING).is_ok_and(|setting| setting.trim() == "1")
        {
            check.fix = check
                .fix
                .map(|fix| format!("{fix}. To load the profile {APPARMOR_FIX}"));
        }
        checks.push(check);
        best = best.or(outcome.ok());
    }
    for (layer, fix) in LAYERS {
        let outcome = best
            .as_ref()
            .context(NEEDS_A_BACKEND)
            .and_then(|report| report.has(layer).then_some(()).context(fix));
        checks.push(Check::new("layer", layer, &outcome));
    }
    let backend = best.map(|report| report.backend);
    let usable = || backend.context(NEEDS_A_BACKEND);
    let outcome = usable().and_then(|backend| bench.loopback(backend));
    checks.push(Check::new("feature", "allow-host", &outcome));
    let outcome = usable().and_then(|backend| bench.overlay(backend));
    checks.push(Check::new("feature", "overlay", &outcome));
    for trial in trials::LIMITS {
        let outcome = usable().and_then(|backend| bench.limit(backend, trial));
        checks.push(Check::new("limit", trial.name, &outcome));
    }
    let harness = Harness::new(Config::default())?;
    let state = ("state folder".to_owned(), harness.check_state_folder());
    let tried = harness.check_user_config()?.into_iter().chain([state]);
    let configured = Vec::from_iter(
        tried.map(|(name, result)| Check::new("config", name, &result.map_err(Into::into))),
    );
    let ok = backend.is_some() && configured.iter().all(|check| check.ok);
    checks.extend(configured);
    Ok(Diagnosis {
        ok,
        backend,
        checks,
    })
}

fn show(diagnosis: &Diagnosis) -> std::io::Result<()> {
    let mut out = anstream::stdout();
    for check in &diagnosis.checks {
        let (style, word) = if check.ok {
            (print::GOOD, "ok")
        } else {
            (print::DOUBT, "missing")
        };
        writeln!(
            out,
            "{style}{word:<8}{style:#}{:<8}{}",
            check.kind,
            safe_text(&check.name)
        )?;
        if let Some(fix) = &check.fix {
            writeln!(out, "{:8}fix: {}", "", safe_text(&print::worded(fix)))?;
        }
    }
    match diagnosis.backend {
        Some(_) if !diagnosis.ok => writeln!(
            out,
            "\nA backend works here, but your config or state folder needs the fix above."
        ),
        Some(backend) => writeln!(out, "\nCommands run on the {backend} backend here."),
        None => writeln!(out, "\nNo backend works here, so nothing can be confined."),
    }
}
