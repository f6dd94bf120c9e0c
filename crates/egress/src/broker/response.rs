//! From the upstream back to the child.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper::body::{Body, Bytes, Frame};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, LOCATION, SET_COOKIE, TRANSFER_ENCODING};
use stockade_envguard::{RedactingWriter, Redactor};

use crate::http::{self, AnyBody, BoxError, Reply};
use crate::{Broker, BrokerReport, Ending, Monitor};

const KEPT_ENDINGS: usize = 16;
const MAX_ERROR_BODY: usize = 1 << 20;
/// A local server's stand-in key, such as `none`, is a word that the model may well write.
const MIN_REAL_KEY: usize = 16;
const ERROR_EVENTS: [&[u8]; 3] = [
    b"event: error",
    b"event: response.failed",
    b"data: {\"error\":",
];
const LONGEST_ERROR_EVENT: usize = 22;

pub(super) struct Redactors {
    pub(super) key: Redactor,
    /// The key and the upstream's private parts.
    pub(super) all: Redactor,
}

/// One request's place in the report.
#[derive(Clone)]
pub(super) struct Log {
    pub(super) monitor: Monitor,
    pub(super) index: usize,
    pub(super) inference: bool,
}

impl Log {
    pub(super) fn update(&self, change: impl FnOnce(&mut BrokerReport)) {
        change(&mut self.monitor.lock().brokers[self.index]);
    }

    pub(super) fn end(&self, ending: Ending) {
        if self.inference {
            self.update(|report| {
                if report.endings.len() == KEPT_ENDINGS {
                    report.endings.remove(0);
                }
                report.endings.push(ending);
            });
        }
    }
}

pub(super) async fn relay(
    broker: &Broker,
    log: &Log,
    reply: Response<Reply>,
) -> Result<Response<AnyBody>, &'static str> {
    let redactors = broker.redactors().ok_or("its key is too large to redact")?;
    let (parts, body) = reply.into_parts();
    if parts.status.is_informational() || (parts.status.is_redirection() && parts.status != 304) {
        return Err("it answered with a redirect, which is never followed; give its final URL");
    }
    let compressed = parts
        .headers
        .get_all(CONTENT_ENCODING)
        .iter()
        .any(|coding| coding != "identity");
    let body = if parts.status.is_success() {
        if compressed {
            return Err("it compressed its answer unasked");
        }
        let redactor =
            (broker.key.expose().len() >= MIN_REAL_KEY).then(|| redactors.key.writer(Vec::new()));
        let log = Some(log.clone());
        Streamed {
            body: Some(body),
            redactor,
            line: Vec::new(),
            status: parts.status.as_u16(),
            until_close: ![CONTENT_LENGTH, TRANSFER_ENCODING]
                .iter()
                .any(|name| parts.headers.contains_key(name)),
            log,
        }
        .boxed_unsync()
    } else {
        log.end(Ending::Status(parts.status.as_u16()));
        match Limited::new(body, MAX_ERROR_BODY).collect().await {
            Ok(text) if !compressed => http::full(redactors.all.redact(&text.to_bytes())),
            _ => http::full(
                "stockade: the upstream's error could not be searched for the key, so it is withheld",
            ),
        }
    };
    // A fresh head, since the status line's free text could hold the key too.
    let mut response = Response::new(body);
    *response.status_mut() = parts.status;
    for (name, value) in &parts.headers {
        let essential = matches!(name.as_str(), "content-type" | "retry-after");
        let redactor = if essential {
            &redactors.key
        } else {
            &redactors.all
        };
        let harmless = essential && broker.key.expose().len() < MIN_REAL_KEY;
        if ![CONTENT_ENCODING, CONTENT_LENGTH, LOCATION, SET_COOKIE].contains(name)
            && (harmless || !redactor.finds(value.as_bytes()))
        {
            response.headers_mut().append(name, value.clone());
        }
    }
    Ok(response)
}

/// A successful answer on its way through. Its ending is logged before the child can see it.
struct Streamed {
    body: Option<Reply>,
    redactor: Option<RedactingWriter<Vec<u8>>>,
    /// The start of the current line.
    line: Vec<u8>,
    status: u16,
    /// Whether the answer ends when its connection does.
    until_close: bool,
    log: Option<Log>,
}

impl Streamed {
    fn end(&mut self, ending: Ending) {
        if let Some(log) = self.log.take() {
            log.end(ending);
        }
    }

    /// Providers report an overload in the middle of a 200 answer as an event.
    fn watch(&mut self, data: &[u8]) {
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.line
                .extend(piece.iter().take(LONGEST_ERROR_EVENT - self.line.len()));
            if ERROR_EVENTS
                .iter()
                .any(|event| self.line.starts_with(event))
            {
                self.end(Ending::Interrupted);
            }
            if piece.ends_with(b"\n") {
                self.line.clear();
            }
        }
    }
}

impl Body for Streamed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while let Some(body) = &mut this.body {
            let data: Bytes = match ready!(Pin::new(body).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    let data = frame.into_data().unwrap_or_default();
                    this.watch(&data);
                    match &mut this.redactor {
                        Some(redactor) => redactor
                            .write_all(&data)
                            .map(|()| std::mem::take(redactor.get_mut()))?
                            .into(),
                        None => data,
                    }
                }
                Some(Err(error)) if !(this.until_close && is_abrupt_close(&*error)) => {
                    this.end(Ending::Interrupted);
                    return Poll::Ready(Some(Err(error)));
                }
                _ => {
                    this.end(Ending::Status(this.status));
                    this.body = None;
                    this.redactor
                        .take()
                        .map(|mut redactor| match this.until_close {
                            // Nothing tells such an answer's end from a cut.
                            true => redactor.pause().and_then(|()| redactor.finish_cut()),
                            false => redactor.finish(),
                        })
                        .transpose()?
                        .unwrap_or_default()
                        .into()
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(None)
    }
}

/// Many servers close without TLS's goodbye, and clients take that for the end.
fn is_abrupt_close(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source())
        .filter_map(|error| error.downcast_ref::<std::io::Error>())
        .any(|error| error.kind() == std::io::ErrorKind::UnexpectedEof)
}

impl Drop for Streamed {
    /// Clients hang up as soon as they have the last event.
    fn drop(&mut self) {
        self.end(Ending::Status(self.status));
    }
}
