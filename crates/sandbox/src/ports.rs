//! Sockets inside the sandbox's network, and ports relayed in and out of it.

use crate::{During, Error, Policy, Result, shared::Shared};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::retry_on_intr,
};
use std::{
    io::{self, PipeReader, PipeWriter},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
    time::Duration,
};

const LOOPBACKS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// Connections relayed at once for one sandbox. Each takes two threads and two descriptors.
const MAX_CONNECTIONS: usize = 256;

pub(crate) fn validate(policy: &Policy) -> Result<()> {
    if policy.forward.contains(&0) || policy.publish.contains(&0) {
        return Err(Error::refused(
            "setting `forward` and setting `publish` take a port from 1 to 65535",
        ));
    }
    match policy
        .forward
        .iter()
        .find(|port| policy.publish.contains(port))
    {
        Some(port) => Err(Error::refused(format!(
            "port {port} is both forwarded and published, which would be a loop; choose one"
        ))),
        None => Ok(()),
    }
}

pub(crate) fn connect(sandbox: &Shared, port: u16) -> Result<TcpStream> {
    let attempt = |address| sandbox.jail.engine.connect(SocketAddr::new(address, port));
    attempt(LOOPBACKS[0]).or_else(|first: Error| attempt(LOOPBACKS[1]).map_err(|_| first))
}

/// A listener, its port, and whether its connections go into the sandbox.
type Door = (TcpListener, u16, bool);

/// Relays the policy's ports until it is dropped.
pub(crate) struct Relays {
    stop: Option<PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

impl Relays {
    pub(crate) fn start(policy: &Policy, sandbox: &Arc<Shared>) -> Result<Option<Self>> {
        let mut doors: Vec<Door> = Vec::new();
        for (ports, inward) in [(&policy.forward, false), (&policy.publish, true)] {
            for &port in ports {
                if doors.iter().any(|door| door.1 == port) {
                    continue;
                }
                let listener = match inward {
                    true => TcpListener::bind((LOOPBACKS[0], port))
                        .during(format_args!("publish port {port} on the host"))?,
                    false => sandbox.jail.engine.listen(port)?,
                };
                listener
                    .set_nonblocking(true)
                    .during("prepare a listener")?;
                doors.push((listener, port, inward));
            }
        }
        if doors.is_empty() {
            return Ok(None);
        }
        let (stopped, stop) = io::pipe().during("make a pipe")?;
        let sandbox = Arc::clone(sandbox);
        let thread = thread::Builder::new()
            .name("sandbox ports".into())
            .spawn(move || accept(&doors, &stopped, &sandbox));
        Ok(Some(Self {
            stop: Some(stop),
            thread: Some(thread.during("start a thread")?),
        }))
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        use io::Write;
        let _ = self.stop.take().map(|mut stop| stop.write(&[0]));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn accept(doors: &[Door], stopped: &PipeReader, sandbox: &Arc<Shared>) {
    let mut open: Vec<Weak<TcpStream>> = Vec::new();
    loop {
        let mut fds: Vec<_> = doors
            .iter()
            .map(|door| PollFd::new(&door.0, PollFlags::IN))
            .chain([PollFd::new(stopped, PollFlags::IN)])
            .collect();
        if retry_on_intr(|| poll(&mut fds, None)).is_err() || !fds[doors.len()].revents().is_empty()
        {
            break;
        }
        for (&(ref listener, port, inward), _) in doors
            .iter()
            .zip(&fds)
            .filter(|(_, fd)| !fd.revents().is_empty())
        {
            let Ok((client, _)) = listener.accept() else {
                // Out of descriptors, most likely; do not spin on it.
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            open.retain(|client| client.strong_count() > 0);
            if open.len() < MAX_CONNECTIONS {
                let (client, sandbox) = (Arc::new(client), Arc::clone(sandbox));
                open.push(Arc::downgrade(&client));
                let _ = thread::Builder::new().spawn(move || {
                    let on_host = LOOPBACKS.map(|address| SocketAddr::new(address, port));
                    let server = if inward {
                        connect(&sandbox, port).ok()
                    } else {
                        TcpStream::connect(&on_host[..]).ok()
                    };
                    drop(sandbox);
                    server.map(|server| join(&client, &server))
                });
            }
        }
    }
    for client in open.iter().filter_map(Weak::upgrade) {
        let _ = client.shutdown(Shutdown::Both);
    }
}

/// Copies both ways. One side's end of input is passed on; an error ends both.
fn join(client: &TcpStream, server: &TcpStream) {
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = to.set_nodelay(true);
        let _ = to.shutdown(if io::copy(&mut from, &mut to).is_ok() {
            Shutdown::Write
        } else {
            Shutdown::Both
        });
    };
    thread::scope(|scope| {
        if thread::Builder::new()
            .spawn_scoped(scope, || copy(server, client))
            .is_ok()
        {
            copy(client, server);
        }
    });
}
