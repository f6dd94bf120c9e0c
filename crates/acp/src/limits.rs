use std::time::Duration;

/// Bounds on what a peer can cost. Start from `Limits::default()` and change fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes in one frame, in either direction: 32 MiB. Output that the peer has not read, and the parsed requests of
    /// the peer that are being served, may each take twice this.
    pub frame: usize,
    /// Nesting of JSON arrays and objects: 128. Parsing recurses, so a larger value needs stack to match.
    pub depth: usize,
    /// JSON values in one frame: 1,000,000. A parsed value takes far more memory than its two bytes of text.
    pub values: usize,
    /// Lines that are not JSON-RPC, and answers that nobody asked for, over a connection's life: 256.
    pub strays: usize,
    /// Requests of the agent that are served at once: 128. Further ones get an error.
    pub calls: usize,
    /// Terminals that the agent has not released: 32.
    pub terminals: usize,
    /// The wait for any answer but a turn's: 120 s.
    pub control: Duration,
    /// The wait for a turn: 60 min.
    pub turn: Duration,
    /// The wait for a cancelled turn to end: 5 s.
    pub grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            frame: 32 << 20,
            depth: 128,
            values: 1_000_000,
            strays: 256,
            calls: 128,
            terminals: 32,
            control: Duration::from_secs(120),
            turn: Duration::from_secs(3600),
            grace: Duration::from_secs(5),
        }
    }
}

impl Limits {
    /// The most output that a peer may leave unread, in bytes.
    pub fn backlog(&self) -> usize {
        self.frame.saturating_mul(2)
    }
}
