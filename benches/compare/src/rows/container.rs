//! Work on the backend that containers get, beside the same work outside.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use stockade_sandbox::{Backend, Policy, Sandbox};

use super::Row;
use crate::measure::{Bench, Figures, Turn, printed, printed_inside};

const FILES: usize = 5000;
const MEBIBYTES: usize = 1024;
const CONNECTIONS: usize = 2000;

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, ratio, measure| {
        Row::new(name, work, "Outside the sandbox", measure)
            .sandboxed()
            .at_most(ratio)
    };
    vec![
        row(
            "landlock-files",
            "Writing, reading and removing 5,000 files",
            1.1,
            |bench| race(bench, "files", FILES),
        ),
        row(
            "landlock-transfer",
            "1 GiB over loopback",
            1.0 / 0.9,
            |bench| race(bench, "transfer", MEBIBYTES),
        ),
        row(
            "landlock-connect",
            "2,000 times `socket` and `connect`",
            5.0,
            |bench| race(bench, "connect", CONNECTIONS),
        ),
    ]
}

/// Both sides run this program, which times itself.
fn race(bench: &Bench, work: &str, expected: usize) -> Result<Figures> {
    let (folder, program) = (
        tempfile::tempdir_in(&bench.scratch)?,
        std::env::current_exe()?,
    );
    let mut policy = Policy::new(folder.path());
    policy.backend = Backend::Landlock;
    policy.read.push(program.clone());
    let sandbox = Sandbox::start(&policy)?;
    let turn = |text: String| {
        let (nanoseconds, work) = text.trim().split_once(' ').context("no figures")?;
        let (took, work) = (
            Duration::from_nanos(nanoseconds.parse()?),
            work.parse::<usize>()?,
        );
        Ok(Turn { took, work })
    };
    bench.race(
        15,
        &expected,
        || {
            turn(printed_inside(
                sandbox.command(&program).args(["work", work]),
            )?)
        },
        || {
            turn(printed(
                Command::new(&program)
                    .args(["work", work])
                    .current_dir(&folder),
            )?)
        },
    )
}

/// Does one side's work, and prints its nanoseconds and how much was done.
pub(crate) fn work(name: &str) -> Result<()> {
    let Turn { took, work } = match name {
        "files" => Turn::time(files)?,
        "transfer" => transfer()?,
        "connect" => connect()?,
        _ => bail!("there is no work {name:?}"),
    };
    println!("{} {work}", took.as_nanos());
    Ok(())
}

fn files() -> Result<usize> {
    let path = |number: usize| format!("tree/{}/{number}", number % 50);
    (0..50).try_for_each(|number| fs::create_dir_all(format!("tree/{number}")))?;
    (0..FILES).try_for_each(|number| fs::write(path(number), [7; 4096]))?;
    let is_whole = |number: &usize| fs::read(path(*number)).is_ok_and(|bytes| bytes.len() == 4096);
    let read = (0..FILES).filter(is_whole).count();
    fs::remove_dir_all("tree")?;
    Ok(read)
}

fn transfer() -> Result<Turn<usize>> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let (mut sender, mut receiver) = (
        TcpStream::connect(server.local_addr()?)?,
        server.accept()?.0,
    );
    let mut block = vec![0; 1 << 16];
    Turn::time(|| {
        thread::spawn(move || {
            (0..16 * MEBIBYTES).try_for_each(|_| sender.write_all(&[7; 1 << 16]))
        });
        let blocks = std::iter::from_fn(|| receiver.read_exact(&mut block).ok());
        Ok(blocks.count() / 16)
    })
}

fn connect() -> Result<Turn<usize>> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let (address, mut took, mut work) = (server.local_addr()?, Duration::ZERO, 0);
    for _ in 0..CONNECTIONS {
        let began = Instant::now();
        let client = TcpStream::connect(address)?;
        took += began.elapsed();
        work += usize::from(server.accept()?.1 == client.local_addr()?);
    }
    Ok(Turn { took, work })
}
