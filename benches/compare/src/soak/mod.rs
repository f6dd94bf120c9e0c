//! Many sandboxes at once, many in a row, and then a search for what they left.

mod census;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};
use stockade_sandbox::{Backend, Child, ErrorKind, Host, Sandbox};

use crate::fixture::{Scratch, empty_repository, native, new_folder, plain_variables};
use crate::measure::{median, own_memory, printed_inside, times};
use crate::report::show;
use crate::rows::Unit;
use census::{Census, Holdings, added};

/// Sandboxes are of a few kinds, which repeat after this many.
const CYCLE: usize = 20;

/// Whether an error says that this host cannot make such a sandbox, and not that ours is at fault.
pub(crate) fn is_beyond_host(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<stockade_sandbox::Error>();
    error.is_some_and(|error| error.kind() == ErrorKind::Unenforceable)
}

struct Soak {
    workspace: PathBuf,
    host: Host,
    census: Census,
    before: Holdings,
    limited: usize,
}

/// Says whether nothing was left.
pub(crate) fn run(size: f64) -> Result<bool> {
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    setrlimit(Resource::Nofile, open_files)?;

    let scratch = Scratch::new()?;
    let (workspace, temporary) = (
        empty_repository(scratch.path())?,
        new_folder(scratch.path())?,
    );
    let mut variables = plain_variables(scratch.path())?;
    variables.push(("TMPDIR".into(), temporary.clone().into()));
    let mut soak = Soak {
        host: Host::new(&workspace, variables),
        workspace,
        census: Census::begin(&temporary)?,
        before: Holdings::new(),
        limited: 0,
    };
    soak.before = soak.census.take()?;
    println!("As user {}:", rustix::process::geteuid().as_raw());
    soak.at_once(times(200, size).max(CYCLE))?;
    let clean = soak.left_nothing()?;
    soak.in_a_row(times(10_000, size).max(CYCLE))?;
    Ok(soak.left_nothing()? && clean)
}

impl Soak {
    /// Starts a sandbox, and leaves a process and its orphaned child running in it.
    fn start(&mut self, number: usize) -> Result<(Sandbox, Child)> {
        let mut policy = native(&self.workspace);
        let limited = number.is_multiple_of(10);
        match number % CYCLE {
            _ if limited => {
                policy.limits.memory = Some(256 << 20);
                policy.limits.pids = Some(64);
                policy.limits.cpus = Some(1.0);
            }
            5 => policy.backend = Backend::Bwrap,
            15 => policy.backend = Backend::Landlock,
            _ => {}
        }
        let sandbox = Sandbox::start_on(&policy, &self.host)
            .with_context(|| format!("sandbox {number} did not start"))?;
        let script = format!("sleep 600 >/dev/null 2>&1 & echo {number}");
        answers(&sandbox, &script, number)?;
        let child = sandbox.command("sleep").arg("600").spawn()?;
        if limited {
            self.limited += 1;
            self.census.note_cgroups()?;
            ensure!(
                self.census.cgroups_seen() >= self.limited,
                "the census cannot see the cgroup of sandbox {number}"
            );
        }
        Ok((sandbox, child))
    }

    fn at_once(&mut self, count: usize) -> Result<()> {
        let began = Instant::now();
        let held: Result<Vec<_>> = (0..count).map(|number| self.start(number)).collect();
        let mut held = held?;
        for (number, (sandbox, child)) in held.iter_mut().enumerate() {
            ensure!(child.try_wait()?.is_none(), "sandbox {number} has ended");
            answers(sandbox, &format!("echo {number}"), number)?;
        }
        let seen = added(&self.before, self.census.take()?);
        // A census that missed these would miss a leak too.
        for kind in ["descriptors", "processes", "cgroups", "temporary folders"] {
            ensure!(seen.contains_key(kind), "the census sees no {kind}");
        }
        drop(held);
        let counts = seen
            .iter()
            .map(|(kind, things)| format!("{} {kind}", things.len()));
        println!(
            "  Held {count} sandboxes at once in {:.1} s, with {}.",
            began.elapsed().as_secs_f64(),
            Vec::from_iter(counts).join(", ")
        );
        Ok(())
    }

    fn in_a_row(&mut self, count: usize) -> Result<()> {
        let (began, tenth) = (Instant::now(), count / 10);
        let (mut seconds, mut early_memory) = (Vec::with_capacity(count), 0);
        for number in 0..count {
            let began = Instant::now();
            drop(self.start(number)?);
            seconds.push(began.elapsed().as_secs_f64());
            if number == tenth {
                early_memory = own_memory("VmRSS")?;
            }
        }
        let late_memory = own_memory("VmRSS")?;
        let typical = |seconds: &[f64]| show(Unit::Seconds, median(seconds.to_vec()));
        println!(
            "  Ran {count} in a row in {:.1} s. First and last tenth: {} and {} each, {} and {} resident.",
            began.elapsed().as_secs_f64(),
            typical(&seconds[..tenth]),
            typical(&seconds[count - tenth..]),
            show(Unit::Bytes, early_memory as f64),
            show(Unit::Bytes, late_memory as f64),
        );
        ensure!(
            late_memory <= early_memory + early_memory / 10 + (1 << 20),
            "resident memory grew"
        );
        Ok(())
    }

    fn left_nothing(&self) -> Result<bool> {
        // A thread that has been joined stays in `/proc` for a moment.
        let deadline = Instant::now() + Duration::from_secs(2);
        let mut left = added(&self.before, self.census.take()?);
        while !left.is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(50));
            left = added(&self.before, self.census.take()?);
        }
        for (kind, things) in &left {
            let some = Vec::from_iter(things.iter().take(5));
            println!("  LEAKED {} {kind}, such as {some:?}", things.len());
        }
        if left.is_empty() {
            let kinds = Vec::from_iter(self.before.keys().copied());
            println!("  Nothing left: {}.", kinds.join(", "));
        }
        Ok(left.is_empty())
    }
}

fn answers(sandbox: &Sandbox, script: &str, number: usize) -> Result<()> {
    let text = printed_inside(sandbox.command("sh").args(["-c", script]))?;
    ensure!(
        text.trim() == number.to_string(),
        "sandbox {number} said {text:?}"
    );
    Ok(())
}
