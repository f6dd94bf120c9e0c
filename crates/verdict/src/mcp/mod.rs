//! A node's inbox as an MCP server, over streamable HTTP.
//!
//! The caller supplies the listener, so it can live inside a sandbox's network namespace. Give the
//! agent the endpoint's URL and the header `Authorization: Bearer TOKEN`. Any request without the
//! live token gets 401 before its body is parsed.
//!
//! ```
//! use std::net::TcpListener;
//! use stockade_verdict::{Node, Task, mcp::Endpoint};
//!
//! let node = Node::builder(&Task::new().check("cargo test")).start()?;
//! let endpoint = Endpoint::new(TcpListener::bind("127.0.0.1:0")?, node.inbox())?;
//! let url = endpoint.url();
//! let serving = endpoint.spawn()?;
//! // Run the agent's turn here, with `url` and `node.token()` among its MCP servers.
//! drop(serving);
//! assert!(url.ends_with("/mcp") && node.end().verdict.is_none());
//! # Ok::<(), std::io::Error>(())
//! ```

mod http;
mod tools;

use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;

pub use self::tools::instructions;
use crate::Inbox;

/// The name under which to list the endpoint among an agent's MCP servers.
pub const SERVER_NAME: &str = "stockade";

/// The name of the tool that takes a [`Verdict`](crate::Verdict).
pub const SUBMIT_VERDICT: &str = "submit_verdict";

/// The name of the tool that serves a file, on a node that [has one](crate::NodeBuilder::serve_evidence).
pub const READ_EVIDENCE: &str = "read_evidence";

/// Further connections wait in the listener's backlog, which bounds what a flood can cost.
const MAX_CONNECTIONS: usize = 64;

/// An MCP endpoint for one node, ready to be served.
#[derive(Debug)]
#[must_use]
pub struct Endpoint {
    listener: TcpListener,
    address: SocketAddr,
    inbox: Inbox,
    limits: http::Limits,
}

impl Endpoint {
    /// An endpoint on a loopback listener.
    ///
    /// # Errors
    /// When the listener is on another address, since the token travels in the clear.
    pub fn new(listener: TcpListener, inbox: Inbox) -> io::Result<Self> {
        let address = listener.local_addr()?;
        if !address.ip().is_loopback() {
            let message = format!("a verdict endpoint must listen on loopback, not on {address}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        listener.set_nonblocking(true)?;
        let limits = http::Limits {
            bytes: 1 << 20,
            time: Duration::from_secs(30),
        };
        Ok(Self {
            listener,
            address,
            inbox,
            limits,
        })
    }

    /// Sets the largest request body, past which the answer is 413. The default is 1 MiB.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.limits.bytes = bytes;
        self
    }

    /// Sets how long one request may hold a connection. The default is 30 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.limits.time = timeout;
        self
    }

    /// The URL to give the agent, as seen from the listener's network namespace.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, http::PATH)
    }

    /// Serves on the current Tokio runtime, which needs its I/O and time drivers. Dropping the
    /// future closes the listener and every connection.
    ///
    /// # Errors
    /// When the runtime cannot take the listener. Otherwise it never returns.
    pub async fn serve(self) -> io::Result<Infallible> {
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        Ok(accept(listener, self.inbox, self.limits).await)
    }

    /// Serves on a thread of its own, until the handle is dropped. It needs no runtime.
    ///
    /// # Errors
    /// When the thread or its runtime cannot be started.
    pub fn spawn(self) -> io::Result<Serving> {
        let (stop, stopped) = oneshot::channel::<()>();
        let (ready, started) = std::sync::mpsc::channel();
        // The runtime lives wholly on the new thread: dropping one inside another's task panics.
        let thread = thread::Builder::new()
            .name("stockade-verdict".into())
            .spawn(move || {
                let served = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()
                    .and_then(|runtime| {
                        runtime.block_on(async {
                            let listener = tokio::net::TcpListener::from_std(self.listener)?;
                            let _ = ready.send(Ok(()));
                            tokio::select! {
                                never = accept(listener, self.inbox, self.limits) => match never {},
                                _ = stopped => Ok(()),
                            }
                        })
                    });
                let _ = ready.send(served);
            })?;
        let serving = Serving(Some((stop, thread)));
        started.recv().map_err(io::Error::other)??;
        Ok(serving)
    }
}

async fn accept(
    listener: tokio::net::TcpListener,
    inbox: Inbox,
    limits: http::Limits,
) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        while connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                drop(connections.spawn(http::connection(stream, inbox.clone(), limits)))
            }
            // An aborted connection or a lack of descriptors passes, and must not end the endpoint.
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// A running [`Endpoint`]. Dropping it closes the listener and every connection before it returns.
#[derive(Debug)]
#[must_use = "the endpoint stops when this is dropped"]
pub struct Serving(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Drop for Serving {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
