use std::io::{Read, Write};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use super::link::{Hooks, Link, Owner, Signal, Waiter};
use super::methods::client_methods;
use super::ops::{Mailbox, Ops};
use super::read_ahead::ReadAhead;
use super::{ClientBuilder, Session, SessionConfig};
use crate::frame::read_frames;
use crate::{Error, Result, schema};

/// A blocking connection to one agent. Clones share it, so threads can prompt and cancel side by side.
#[derive(Clone, derive_more::Debug)]
#[debug("Client {{ agent: {:?}, .. }}", self.agent().agent_info)]
pub struct Client(Arc<Ops<Blocking>>);

struct Blocking(mpsc::Receiver<Signal>);

impl Mailbox for Blocking {
    fn new() -> (Waiter, Self) {
        let (sender, receiver) = mpsc::channel();
        (
            Box::new(move |signal| drop(sender.send(signal))),
            Self(receiver),
        )
    }

    fn wait(&mut self, patience: Duration) -> impl Future<Output = Option<Signal>> + Send {
        std::future::ready(self.0.recv_timeout(patience).ok())
    }
}

fn finish<T>(operation: impl Future<Output = T>) -> T {
    match std::pin::pin!(operation).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => {
            unreachable!("an operation awaits only its mailbox, and a blocking one is always ready")
        }
    }
}

macro_rules! block {
    ($operation:expr) => {
        finish($operation)
    };
}

impl Client {
    /// A client that refuses everything, with the default [`Limits`](crate::Limits).
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    client_methods!(block);
}

impl ClientBuilder {
    /// Connects to the agent's stdout and stdin, and agrees on the protocol's version.
    ///
    /// Each pipe gets a thread, and a third parses. One that is blocked in its pipe ends when the
    /// agent does, so end the agent once you are done with it.
    pub fn connect(
        self,
        from_agent: impl Read + Send + 'static,
        to_agent: impl Write + Send + 'static,
    ) -> Result<Client> {
        let (wake, woken) = mpsc::sync_channel(1);
        let hooks = Hooks {
            wake: Box::new(move || _ = wake.try_send(())),
            spawn: |work| {
                thread::Builder::new()
                    .name("acp-serve".into())
                    .spawn(work)
                    .map(drop)
            },
        };
        let owner = Owner(Link::new(self.limits, self.services, self.canceller, hooks));

        let link = owner.0.clone();
        thread::Builder::new()
            .name("acp-write".into())
            .spawn(move || write(&link, to_agent, &woken))?;
        let from_agent = ReadAhead::new(from_agent)?;
        let (link, mut on_update) = (owner.0.clone(), self.on_update);
        let read = move || {
            let ended = read_frames(from_agent, link.limits.frame, |frame| {
                link.receive(frame, &mut on_update)
            });
            link.fail(ended.err().unwrap_or(Error::Closed));
        };
        thread::Builder::new()
            .name("acp-read".into())
            .stack_size(8 << 20)
            .spawn(read)?;
        finish(Ops::initialize(owner, self.info)).map(Client)
    }
}

fn write(link: &Link, mut to_agent: impl Write, woken: &mpsc::Receiver<()>) {
    while let Some(output) = link.take_output() {
        if output.is_empty() {
            let _ = woken.recv();
        } else if let Err(error) = to_agent.write_all(&output).and_then(|()| to_agent.flush()) {
            return link.write_failed(error);
        }
    }
}
