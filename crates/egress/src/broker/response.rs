//! From the upstream back to the child.

use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body_util::{BodyExt, Limited};
use hyper::Response;
use hyper::body::{Body, Bytes, Frame};
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, SET_COOKIE, TRANSFER_ENCODING,
};
use stockade_envguard::{RedactingWriter, Redactor, Secret};

use super::meter::{self, Meter};
use super::tab::{Log, Tab};
use crate::Ending;
use crate::http::{self, AnyBody, BoxError, Reply};

const MAX_ERROR_BODY: usize = 1 << 20;
/// A local server's stand-in key, such as `none`, is a word that the model may well write.
const MIN_REAL_KEY: usize = 16;
/// A front end gave up waiting, while the model may have gone on.
const TIMEOUTS: [u16; 3] = [408, 504, 524];

pub(super) struct Redactors {
    /// The keys that are too long to turn up by chance, if there are any.
    real: Option<Redactor>,
    /// Every key, and the private parts of the upstream's URL and headers.
    all: Redactor,
}

impl Redactors {
    pub(super) fn new(keys: &[Secret], upstream: &[Secret]) -> Option<Self> {
        let real = Vec::from_iter(keys.iter().filter(|key| is_real_key(key)));
        Some(Self {
            real: (!real.is_empty())
                .then(|| Redactor::new(real))
                .transpose()
                .ok()?,
            all: Redactor::new(keys.iter().chain(upstream)).ok()?,
        })
    }
}

pub(super) fn is_real_key(key: &Secret) -> bool {
    key.expose().len() >= MIN_REAL_KEY
}

/// `tab` is that of a request for inference.
pub(super) async fn relay(
    redactors: &Redactors,
    log: &Log,
    mut tab: Option<Tab>,
    reply: Response<Reply>,
) -> Result<Response<AnyBody>, &'static str> {
    let (parts, body) = reply.into_parts();
    if let Some(tab) = &mut tab {
        tab.refused = !parts.status.is_success() && !TIMEOUTS.contains(&parts.status.as_u16());
    }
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
        let content_type = parts.headers.get(CONTENT_TYPE);
        let meter = Meter::new(content_type.map_or(&[], |value| value.as_bytes()));
        Streamed {
            body: Some(body),
            redactor: redactors.real.as_ref().map(|real| real.writer(Vec::new())),
            secrets: redactors.all.clone(),
            status: parts.status.as_u16(),
            until_close: ![CONTENT_LENGTH, TRANSFER_ENCODING]
                .iter()
                .any(|name| parts.headers.contains_key(name)),
            metered: tab.map(|tab| (tab, meter)),
        }
        .boxed_unsync()
    } else {
        let text = Limited::new(body, MAX_ERROR_BODY).collect().await.ok();
        let text = text.filter(|_| !compressed);
        let text = text.map(|text| redactors.all.redact(&text.to_bytes()));
        let words = text.as_deref().and_then(meter::words);
        // Reading the words has undone their escapes, which may have hidden a secret.
        let words = words.map(|words| redactors.all.redact_str(&words));
        log.end(Ending::Status(parts.status.as_u16()), words);
        http::full(text.unwrap_or_else(|| {
            "stockade: the upstream's error could not be searched for the key, so it is withheld".into()
        }))
    };
    // A fresh head, since the status line's free text could hold the key too.
    let mut response = Response::new(body);
    *response.status_mut() = parts.status;
    for (name, value) in &parts.headers {
        let essential = matches!(name.as_str(), "content-type" | "retry-after");
        let redactor = match essential {
            true => redactors.real.as_ref(),
            false => Some(&redactors.all),
        };
        if ![CONTENT_ENCODING, CONTENT_LENGTH, LOCATION, SET_COOKIE].contains(name)
            && !redactor.is_some_and(|redactor| redactor.finds(value.as_bytes()))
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
    /// For what the report keeps of it.
    secrets: Redactor,
    status: u16,
    /// Whether the answer ends when its connection does.
    until_close: bool,
    metered: Option<(Tab, Meter)>,
}

impl Streamed {
    /// Logs the ending and settles the cost, once. Providers report an overload in the middle of a 200 answer as an event.
    fn end(&mut self, ending: Ending) {
        let Some((mut tab, meter)) = self.metered.take() else {
            return;
        };
        let mut reading = meter.reading;
        let clean = |text: String| self.secrets.redact_str(&text);
        match reading.error.clone() {
            Some(words) => tab.log.end(Ending::Interrupted, words.map(clean)),
            None => tab.log.end(ending, None),
        }
        let real = |name: &String| !self.secrets.finds(name.as_bytes());
        reading.model = reading.model.filter(real);
        tab.reading = Some(reading);
    }

    fn watch(&mut self, data: &[u8]) {
        if let Some((_, meter)) = &mut self.metered {
            meter.feed(data);
            if matches!(meter.reading.error, Some(Some(_))) {
                self.end(Ending::Interrupted);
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
                    if let Some((_, meter)) = &mut this.metered {
                        meter.finish();
                    }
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
