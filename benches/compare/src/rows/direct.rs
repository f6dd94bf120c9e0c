//! Connections from inside a sandbox that ignore the proxy variables, beside those that heed them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stockade_egress::{Egress, HostRules};
use stockade_sandbox::{Backend, Policy, Sandbox};

use super::Row;
use crate::measure::{Bench, Figures, Turn, printed_inside};

const CONNECTIONS: usize = 300;
const NAME: &str = "server.test";

pub(super) fn rows() -> Vec<Row> {
    let row = |name, work, measure| {
        Row::new(name, work, "Through the proxy", measure)
            .sandboxed()
            .at_most(1.5)
    };
    vec![
        row(
            "direct",
            "300 connections by name, with no proxy variable",
            |bench| race(bench, Backend::Native, &[]),
        ),
        row(
            "direct-landlock",
            "The same, on the landlock backend",
            |bench| race(bench, Backend::Landlock, &[]),
        ),
        row(
            "direct-known",
            "300 connections to a name that was looked up once",
            |bench| race(bench, Backend::Native, &["--known"]),
        ),
        row(
            "direct-known-landlock",
            "The same, on the landlock backend",
            |bench| race(bench, Backend::Landlock, &["--known"]),
        ),
    ]
}

fn race(bench: &Bench, backend: Backend, flags: &[&str]) -> Result<Figures> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let address = server.local_addr()?;
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            let _ = stream.write_all(b"!");
        }
    });
    let target = format!("{NAME}:{}", address.port());
    let egress = Egress::new(HostRules::from_iter([
        target.parse()?,
        address.to_string().parse()?,
    ]))
    .resolver(|_| async { Ok(vec![IpAddr::from(Ipv4Addr::LOCALHOST)]) });
    let (mut policy, program) = (Policy::default(), std::env::current_exe()?);
    (policy.backend, policy.gateway) = (backend, true);
    let sandbox = Sandbox::start(&policy.read(&program))?;
    let port = egress.ports()[0];
    let mut running = egress.start_at([(port, sandbox.listen(port)?)])?;
    sandbox.set_gateway(running.take_gateway().context("there is no gateway")?)?;
    let turn = |way: &[&str]| {
        let text = printed_inside(
            sandbox
                .command(&program)
                .args(["connect", &target])
                .args(way),
        )?;
        let (nanoseconds, work) = text.trim().split_once(' ').context("no figures")?;
        Ok(Turn {
            took: Duration::from_nanos(nanoseconds.parse()?),
            work: work.parse::<usize>()?,
        })
    };
    bench.race(
        15,
        &CONNECTIONS,
        || turn(flags),
        || turn(&[&port.to_string()]),
    )
}

/// Connects again and again, and prints the nanoseconds and how often the server's first byte came.
pub(crate) fn connect(target: &str, proxy: Option<u16>, is_known: bool) -> Result<()> {
    let known = is_known.then(|| target.to_socket_addrs()).transpose()?;
    let greeting = || -> Result<u8> {
        let mut stream = match (proxy, &known) {
            (None, None) => BufReader::new(TcpStream::connect(target)?),
            (None, Some(addresses)) => BufReader::new(TcpStream::connect(addresses.as_slice())?),
            (Some(port), _) => {
                let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
                stream.write_all(format!("CONNECT {target} HTTP/1.1\r\n\r\n").as_bytes())?;
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head)? > "\r\n".len() {}
                ensure!(head.starts_with("HTTP/1.1 200"), "the proxy said {head:?}");
                stream
            }
        };
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        Ok(byte[0])
    };
    let Turn { took, work } = Turn::time(|| {
        (0..CONNECTIONS)
            .map(|_| Ok(usize::from(greeting()? == b'!')))
            .sum::<Result<usize>>()
    })?;
    println!("{} {work}", took.as_nanos());
    Ok(())
}
