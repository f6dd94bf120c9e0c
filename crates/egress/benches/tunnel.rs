//! A CONNECT tunnel's throughput on loopback, beside a socat relay.
//!
//!     cargo bench -p stockade-egress --bench tunnel [-- MIB]

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use stockade_egress::{Egress, HostRules};

const MIB: usize = 1 << 20;

/// Seconds to read the stream to its end.
fn drain(mut stream: TcpStream, mebibytes: usize) -> io::Result<f64> {
    let (started, mut buffer, mut total) = (Instant::now(), vec![0; MIB], 0);
    while let count @ 1.. = stream.read(&mut buffer)? {
        total += count;
    }
    assert!(total >= mebibytes * MIB, "the relay ended early");
    Ok(started.elapsed().as_secs_f64())
}

fn through_socat(source: SocketAddr, mebibytes: usize) -> io::Result<f64> {
    // socat connects to both ends, so there is no port to wait for.
    let sink = TcpListener::bind("127.0.0.1:0")?;
    let mut socat = Command::new("socat")
        .args([
            format!("TCP:{}", sink.local_addr()?),
            format!("TCP:{source}"),
        ])
        .spawn()?;
    let seconds = drain(sink.accept()?.0, mebibytes);
    socat.wait()?;
    seconds
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let mebibytes: usize = std::env::args()
        .find_map(|arg| arg.parse().ok())
        .unwrap_or(1024);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let source = listener.local_addr()?;
    std::thread::spawn(move || {
        let block = vec![7; MIB];
        for mut stream in listener.incoming().flatten() {
            let _ = (0..mebibytes).try_for_each(|_| stream.write_all(&block));
        }
    });
    let mut egress = Egress::new(HostRules::from_iter([source.to_string().parse()?]));
    let listeners = egress.bind_on_host()?;
    let proxy = listeners[0].local_addr()?;
    let _running = egress.start(listeners)?;

    let (mut ours, mut peer) = (f64::MAX, f64::MAX);
    for _ in 0..5 {
        let mut tunnel = TcpStream::connect_timeout(&proxy, Duration::from_secs(5))?;
        write!(tunnel, "CONNECT {source} HTTP/1.1\r\n\r\n")?;
        ours = ours.min(drain(tunnel, mebibytes)?);
        peer = peer.min(
            through_socat(source, mebibytes)
                .map_err(|error| format!("cannot run socat: {error}"))?,
        );
    }
    println!(
        "{mebibytes} MiB, best of 5: {ours:.2} s, socat {peer:.2} s, throughput ratio {:.2}",
        peer / ours
    );
    Ok(())
}
