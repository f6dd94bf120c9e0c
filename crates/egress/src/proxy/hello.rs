//! Finds the server name in the first bytes that a client sends through a tunnel.
//!
//! This reads only the lengths that lead to the name (RFC 8446, 4.1.2, and RFC 6066, 3), so that it
//! takes the hellos of old clients, which rustls refuses.

/// The most bytes that a hello may take, with its records' headers.
pub(super) const MAX_BYTES: usize = 32 << 10;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: &[u8] = &[0, 0];
const RECORD_HEADER: usize = 5;

/// What a client's first bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Start {
    /// There is no telling until there are this many.
    Needs(usize),
    /// Another protocol than TLS.
    Other,
    /// A hello, with the server name if it has one.
    Hello(Option<Vec<u8>>),
    /// TLS, but not a hello with at most one name.
    Unreadable,
}

/// Reads all that the client has sent so far. More bytes change no answer but [`Start::Needs`].
pub(super) fn read(bytes: &[u8]) -> Start {
    // Servers differ in the versions that they take, and some skip an alert or an empty record. Yet
    // a database's first message may begin with any length, so one byte does not tell.
    match bytes {
        [20..=23, 3, 1..=4, ..]
        | [20..=23, ..16, _, _, _, 1, ..]
        | [20..=23, ..16, _, 0, 0, 20..=23, ..] => records(bytes),
        [] | [20..=23] | [20..=23, ..16, ..] if bytes.len() <= RECORD_HEADER => {
            Start::Needs(bytes.len() + 1)
        }
        _ => Start::Other,
    }
}

/// Joins records until they hold the first handshake message.
fn records(bytes: &[u8]) -> Start {
    let mut message = Vec::new();
    let mut start = 0;
    loop {
        let body = start + RECORD_HEADER;
        let end = match bytes.get(start..body) {
            None => body,
            Some([HANDSHAKE, _, _, length @ ..]) if number(length) > 0 => body + number(length),
            Some(_) => return Start::Unreadable,
        };
        if end > MAX_BYTES {
            return Start::Unreadable;
        }
        let Some(fragment) = bytes.get(body..end) else {
            return Start::Needs(end);
        };
        message.extend_from_slice(fragment);
        let mut rest = Reader(&message);
        if rest.take(1) != Some(&[CLIENT_HELLO]) {
            return Start::Unreadable;
        }
        if let Some(hello) = rest.vector(3) {
            return server_name(hello).map_or(Start::Unreadable, Start::Hello);
        }
        start = end;
    }
}

/// `None` means that the hello is malformed.
fn server_name(mut hello: Reader<'_>) -> Option<Option<Vec<u8>>> {
    // The version and the random bytes, the session, the ciphers, and the compression methods.
    hello.take(2 + 32)?;
    hello.vector(1)?;
    hello.vector(2)?;
    hello.vector(1)?;
    if hello.0.is_empty() {
        return Some(None);
    }
    let mut extensions = hello.last_vector()?;
    let mut found = None;
    while !extensions.0.is_empty() {
        let kind = extensions.take(2)?;
        let data = extensions.vector(2)?;
        if kind == SERVER_NAME {
            let mut names = data.last_vector()?;
            names.take(1)?;
            // Of two names, a server might read the other.
            if found.replace(names.last_vector()?.0.to_vec()).is_some() {
                return None;
            }
        }
    }
    Some(found)
}

fn number(big_endian: &[u8]) -> usize {
    let shift_in = |sum, byte: &u8| sum << 8 | usize::from(*byte);
    big_endian.iter().fold(0, shift_in)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// The bytes behind a length that is `width` bytes wide.
    fn vector(&mut self, width: usize) -> Option<Self> {
        let length = number(self.take(width)?);
        self.take(length).map(Self)
    }

    /// The bytes behind a two-byte length, if nothing follows them.
    fn last_vector(mut self) -> Option<Self> {
        self.vector(2).filter(|_| self.0.is_empty())
    }
}
