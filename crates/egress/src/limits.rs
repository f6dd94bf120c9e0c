use std::time::Duration;

/// Bounds on what a child can make the parent hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections on each listener; further ones wait their turn. Default 256.
    pub connections: usize,
    /// A request's line and headers. Default 64 KiB.
    pub header_bytes: usize,
    /// The time to send them. Default 30 s.
    pub header_time: Duration,
    /// The time to resolve a host, connect and finish any handshake. Default 30 s.
    pub connect_time: Duration,
    /// The time that a proxied or brokered connection may carry nothing. Default 15 min, since a
    /// model can think for long in silence.
    pub idle_time: Duration,
    /// A brokered request's body. Default 64 MiB.
    pub body_bytes: usize,
    /// Distinct denials in the report, and as many other decisions. Default 1,024.
    pub decisions: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 256,
            header_bytes: 64 << 10,
            header_time: Duration::from_secs(30),
            connect_time: Duration::from_secs(30),
            idle_time: Duration::from_secs(15 * 60),
            body_bytes: 64 << 20,
            decisions: 1024,
        }
    }
}
