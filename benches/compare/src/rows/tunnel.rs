//! A CONNECT tunnel on loopback, beside a socat relay.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use stockade_egress::{Egress, HostRules};

use super::{Growth, Row};
use crate::measure::{Bench, Figures, Turn};

const BLOCK: usize = 1 << 20;

pub(super) fn rows() -> Vec<Row> {
    vec![
        Row::new("tunnel", "1 GiB through a CONNECT tunnel", "socat", race)
            .at_most(1.0)
            .grows(Growth::FlatMemory("Bytes")),
    ]
}

fn race(bench: &Bench) -> Result<Figures> {
    let blocks = bench.sized(1024);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let source = listener.local_addr()?;
    std::thread::spawn(move || {
        let mut block = vec![7; BLOCK];
        for mut stream in listener.incoming().flatten() {
            // A relay that loses the connection shows in the count of blocks.
            let _ = stream.read_exact(&mut [0]).and_then(|()| {
                (0..blocks).try_for_each(|number| {
                    block[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
                    stream.write_all(&block)
                })
            });
        }
    });
    let mut egress = Egress::new(HostRules::from_iter([source.to_string().parse()?]));
    let listeners = egress.bind_on_host()?;
    let proxy = listeners[0].local_addr()?;
    let _running = egress.start(listeners)?;
    bench.race(
        5,
        &blocks,
        || through_tunnel(proxy, source),
        || through_socat(source),
    )
}

/// Asks for the stream, and counts its blocks. Each must begin with its own number.
fn download(mut stream: TcpStream) -> Result<Turn<usize>> {
    let mut block = vec![0; BLOCK];
    Turn::time(|| {
        stream.write_all(&[0])?;
        let mut blocks: usize = 0;
        while stream.read_exact(&mut block).is_ok() && block.starts_with(&blocks.to_le_bytes()) {
            blocks += 1;
        }
        Ok(blocks)
    })
}

fn through_tunnel(proxy: SocketAddr, source: SocketAddr) -> Result<Turn<usize>> {
    let mut tunnel = TcpStream::connect(proxy)?;
    write!(tunnel, "CONNECT {source} HTTP/1.1\r\n\r\n")?;
    let (mut reader, mut head) = (BufReader::new(&tunnel), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    ensure!(head.starts_with("HTTP/1.1 200"), "the proxy said {head:?}");
    download(tunnel)
}

fn through_socat(source: SocketAddr) -> Result<Turn<usize>> {
    // socat connects to both ends, so there is no port to wait for.
    let sink = TcpListener::bind("127.0.0.1:0")?;
    let mut socat = Command::new("socat")
        .args([sink.local_addr()?, source].map(|end| format!("TCP:{end}")))
        .spawn()
        .context("install socat")?;
    let turn = download(sink.accept()?.0);
    socat.wait()?;
    turn
}
