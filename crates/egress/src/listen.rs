//! Accepts a bounded number of connections, and ends those that go quiet.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connect::Stream;

const RELAY_BUFFER: usize = 64 << 10;
/// Idleness is noticed up to one part in this many late.
const IDLE_CHECKS: u32 = 8;

/// Where connections come from.
pub(crate) trait Source: Send + 'static {
    /// What is known about a connection.
    type Label: Send;

    fn next(&mut self) -> impl Future<Output = io::Result<(TcpStream, Self::Label)>> + Send;
}

impl Source for TcpListener {
    type Label = SocketAddr;

    async fn next(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        self.accept().await
    }
}

/// Serves `source` until the future is dropped, which ends every connection.
pub(crate) async fn accept<S: Source, F>(
    mut source: S,
    connections: usize,
    idle: Duration,
    serve: impl Fn(Client, S::Label) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut open = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = open.join_next() => {}
            accepted = source.next(), if open.len() < connections => match accepted {
                Ok((stream, label)) => {
                    let _ = stream.set_nodelay(true);
                    let active = Arc::new(AtomicBool::new(false));
                    let serving = serve(Client { stream, active: active.clone() }, label);
                    open.spawn(async move {
                        tokio::select! {
                            () = serving => {}
                            () = wait_until_idle(&active, idle) => {}
                        }
                    });
                }
                // Out of descriptors, most likely, until some connection ends.
                Err(_) => sleep(Duration::from_millis(50)).await,
            },
        }
    }
}

async fn wait_until_idle(active: &AtomicBool, idle: Duration) {
    let mut quiet = 0;
    while quiet < IDLE_CHECKS {
        sleep(idle / IDLE_CHECKS).await;
        quiet = if active.swap(false, Ordering::Relaxed) {
            0
        } else {
            quiet + 1
        };
    }
}

/// A connection from the child.
pub(crate) struct Client {
    stream: TcpStream,
    active: Arc<AtomicBool>,
}

impl Client {
    /// Copies both ways, passing a half-close on.
    pub(crate) async fn relay(mut self, mut peer: Stream) {
        let _ = tokio::io::copy_bidirectional_with_sizes(
            &mut self,
            &mut peer,
            RELAY_BUFFER,
            RELAY_BUFFER,
        )
        .await;
    }

    /// Closing with input unread sends a reset, which can destroy the answer before it is read.
    pub(crate) async fn close(mut self) {
        let _ = self.shutdown().await;
        let _ = timeout(
            Duration::from_secs(2),
            tokio::io::copy(&mut self.take(64 << 20), &mut tokio::io::sink()),
        )
        .await;
    }

    /// Ends it so that the child gets an error, and not an empty answer.
    pub(crate) fn reset(self) {
        let _ = self.stream.set_zero_linger();
    }

    fn note<T>(&self, poll: Poll<T>) -> Poll<T> {
        self.active.fetch_or(poll.is_ready(), Ordering::Relaxed);
        poll
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.note(poll)
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note(poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
