use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};

use super::link::{Hooks, Link, Owner, Signal, Waiter};
use super::methods::client_methods;
use super::ops::{Mailbox, Ops};
use super::{ClientBuilder, OnUpdate, Session, SessionConfig};
use crate::frame::CHUNK;
use crate::{Error, Framer, Result, schema};

/// A connection to one agent on a tokio runtime. Clones share it. Dropping a request's future cancels the request.
#[derive(Clone, derive_more::Debug)]
#[debug("AsyncClient {{ agent: {:?}, .. }}", self.agent().agent_info)]
pub struct AsyncClient(Arc<Ops<Async>>);

struct Async(mpsc::UnboundedReceiver<Signal>);

impl Mailbox for Async {
    fn new() -> (Waiter, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (
            Box::new(move |signal| drop(sender.send(signal))),
            Self(receiver),
        )
    }

    async fn wait(&mut self, patience: Duration) -> Option<Signal> {
        tokio::time::timeout(patience, self.0.recv())
            .await
            .ok()
            .flatten()
    }
}

macro_rules! awaited {
    ($operation:expr) => {
        $operation.await
    };
}

impl AsyncClient {
    /// A client that refuses everything. End with [`ClientBuilder::connect_async`].
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    client_methods!(awaited, async);
}

impl ClientBuilder {
    /// Like [`connect`](Self::connect), in a task of the current runtime, which must have its timer enabled. Files,
    /// terminals and permissions are served on the runtime's blocking pool.
    pub async fn connect_async(
        self,
        from_agent: impl AsyncRead + Send + Unpin + 'static,
        to_agent: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<AsyncClient> {
        let (wake, woken) = watch::channel(());
        let hooks = Hooks {
            wake: Box::new(move || wake.send_replace(())),
            spawn: |work| {
                drop(tokio::task::spawn_blocking(work));
                Ok(())
            },
        };
        let owner = Owner(Link::new(self.limits, self.services, self.canceller, hooks));
        let (reading, on_update) = (Owner(owner.0.clone()), self.on_update);
        tokio::spawn(async move {
            let link = &reading.0;
            tokio::select! {
                ended = read(link, from_agent, on_update) => link.fail(ended.err().unwrap_or(Error::Closed)),
                () = async { tokio::join!(write(link, to_agent, woken.clone()), over(link, woken.clone())); } => {}
                () = async { over(link, woken.clone()).await; tokio::time::sleep(link.limits.grace).await } => {}
            }
        });
        Ops::initialize(owner, self.info).await.map(AsyncClient)
    }
}

async fn read(
    link: &Arc<Link>,
    mut from_agent: impl AsyncRead + Unpin,
    mut on_update: OnUpdate,
) -> Result<()> {
    let mut framer = Framer::new(link.limits.frame);
    let mut chunk = vec![0; CHUNK];
    loop {
        let count = from_agent.read(&mut chunk).await?;
        let each = |frame: &[u8]| link.receive(frame, &mut on_update);
        if count == 0 {
            return framer.finish(each);
        }
        framer.push(&chunk[..count], each)?;
        // A reader that is always ready would otherwise starve the timers that bound it.
        tokio::task::coop::consume_budget().await;
    }
}

async fn write(link: &Link, mut to_agent: impl AsyncWrite + Unpin, mut woken: watch::Receiver<()>) {
    while let Some(output) = link.take_output() {
        if output.is_empty() {
            let _ = woken.changed().await;
        } else if let Err(error) = to_agent
            .write_all(&output)
            .await
            .and(to_agent.flush().await)
        {
            return link.write_failed(error);
        }
    }
    let _ = to_agent.shutdown().await;
}

async fn over(link: &Link, mut woken: watch::Receiver<()>) {
    while !link.is_over() && woken.changed().await.is_ok() {}
}
