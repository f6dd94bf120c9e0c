//! Reads a proxy request's head, and refuses what two parsers could read differently.

use hyper::Uri;
use tokio::io::AsyncReadExt;

use crate::listen::Client;
use crate::{Error, Target};

const MAX_HEADERS: usize = 100;

pub(super) struct Head {
    pub(super) target: Target,
    /// The path and query of a plain request; `None` for `CONNECT`.
    pub(super) path: Option<String>,
    /// Whether it asks to go on as a WebSocket.
    pub(super) websocket: bool,
    /// How many of the bytes read are the head.
    pub(super) length: usize,
}

/// Reads into `bytes` up to the end of the head. `None` means that the client left.
pub(super) async fn read(
    client: &mut Client,
    bytes: &mut Vec<u8>,
    limit: usize,
) -> Option<Result<Head, &'static str>> {
    let mut chunk = [0; 4096];
    loop {
        let count = client
            .read(&mut chunk)
            .await
            .ok()
            .filter(|count| *count > 0)?;
        let fresh = bytes.len().saturating_sub(2);
        bytes.extend_from_slice(&chunk[..count]);
        // Parsing after every byte would cost the square of the head's size.
        let may_end = bytes[fresh..].windows(2).any(|pair| pair == b"\n\n")
            || bytes[fresh..].windows(3).any(|end| end == b"\n\r\n");
        if (fresh == 0 || may_end)
            && let Some(parsed) = parse(&bytes[..bytes.len().min(limit)]).transpose()
        {
            return Some(parsed);
        }
        if bytes.len() >= limit {
            return Some(Err("its headers are too large"));
        }
    }
}

fn parse(bytes: &[u8]) -> Result<Option<Head>, &'static str> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    if bytes.starts_with(b"\r") || bytes.starts_with(b"\n") {
        return Err("it starts with an empty line");
    }
    let httparse::Status::Complete(length) = request
        .parse(bytes)
        .map_err(|_| "it is not well-formed HTTP/1")?
    else {
        return Ok(None);
    };
    if bytes[..length]
        .windows(2)
        .any(|pair| pair[1] == b'\n' && pair[0] != b'\r')
    {
        return Err("a line ends without a carriage return");
    }
    let values = |name: &str| -> Vec<&[u8]> {
        request
            .headers
            .iter()
            .filter(|header| header.name.eq_ignore_ascii_case(name))
            .map(|header| header.value)
            .collect()
    };
    let tunnel = request.method == Some("CONNECT");
    let clear = match (&*values("content-length"), &*values("transfer-encoding")) {
        ([], []) | ([b"0"], []) => true,
        ([size], []) => {
            !tunnel && (1..19).contains(&size.len()) && size.iter().all(u8::is_ascii_digit)
        }
        ([], [coding]) => {
            !tunnel && request.version == Some(1) && coding.eq_ignore_ascii_case(b"chunked")
        }
        _ => false,
    };
    if !clear || values("host").len() > 1 {
        return Err("its length or its Host header is ambiguous");
    }
    let text = request.path.unwrap_or_default();
    let problem = |error| match error {
        Error::InvalidHost(problem) => problem,
        _ => "its host is malformed",
    };
    if tunnel {
        return Ok(Some(Head {
            target: Target::from_authority(text, None).map_err(problem)?,
            path: None,
            websocket: false,
            length,
        }));
    }
    let uri: Uri = text.parse().map_err(|_| "its URL is malformed")?;
    let authority = uri
        .authority()
        .filter(|_| uri.scheme_str() == Some("http"))
        .ok_or("this is a proxy: send CONNECT or a whole http:// URL")?;
    let target = Target::from_authority(authority.as_str(), Some(80)).map_err(problem)?;
    let query = uri
        .query()
        .map(|query| format!("?{query}"))
        .unwrap_or_default();
    Ok(Some(Head {
        target,
        path: Some(format!("{}{query}", uri.path())),
        websocket: request.method == Some("GET")
            && matches!(*values("upgrade"), [protocol] if protocol.eq_ignore_ascii_case(b"websocket")),
        length,
    }))
}
