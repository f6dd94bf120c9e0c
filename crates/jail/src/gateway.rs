//! The way out for commands that know nothing of proxies.

use std::net::{SocketAddr, TcpStream};

/// Decides about the connections and name lookups that would fail in a sandbox with no network, and carries them out.
///
/// The sandbox's network still has no route out. A command waits while these run, so none of them may block.
pub trait Gateway: Send + Sync {
    /// Whether to take a TCP connection to this address. If not, the command's call fails as it does with no gateway.
    ///
    /// A loopback address is asked about on every connection. A server inside the sandbox has it first, whatever the answer.
    fn admits(&self, to: SocketAddr) -> bool;

    /// Takes the far end of a connection that was admitted.
    fn carry(&self, client: TcpStream, to: SocketAddr);

    /// Answers a DNS query that a command sent over UDP, or gives `None` to stay silent.
    fn answer(&self, query: &[u8]) -> Option<Vec<u8>>;
}
