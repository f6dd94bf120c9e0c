//! The JSON-RPC envelope.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::frame::check_shape;
use crate::schema::{self, RequestId};
use crate::text::whole_or_size;
use crate::{Error, Limits, Result};

/// The longest id of a request, session or tool call that is kept.
pub const MAX_ID: usize = 1024;

/// One frame, with its payload still unparsed.
pub enum Message<'a> {
    /// A call that wants an answer.
    Request {
        /// The id to answer with.
        id: RequestId,
        /// The method.
        method: Cow<'a, str>,
        /// Its parameters, or `null`.
        params: &'a RawValue,
    },
    /// A call that wants none.
    Notification {
        /// The method.
        method: Cow<'a, str>,
        /// Its parameters, or `null`.
        params: &'a RawValue,
    },
    /// An answer.
    Response {
        /// The request's id.
        id: RequestId,
        /// The result or the error.
        result: Result<&'a RawValue, &'a RawValue>,
    },
    /// Not JSON-RPC: a banner or a log line.
    Stray,
}

/// The derive refuses a repeated key, so no other parser can find a second `method` in a frame that this accepts.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<Cow<'a, str>>,
    #[serde(default, deserialize_with = "present")]
    id: Option<RequestId>,
    #[serde(borrow)]
    method: Option<Cow<'a, str>>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Tells `null` from absent.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// A frame that is UTF-8 and within the limits.
#[derive(Clone, Copy)]
pub struct Checked<'a>(&'a str, usize);

impl<'a> Checked<'a> {
    /// `None` for a line that does not even start as an object.
    pub fn new(frame: &'a [u8], limits: &Limits) -> Result<Option<Self>> {
        if frame.len() > limits.frame {
            return Err(Error::Limit {
                what: "bytes in one frame",
                limit: limits.frame,
            });
        }
        if frame.first() != Some(&b'{') {
            return Ok(None);
        }
        let values = check_shape(frame, limits)?;
        let text = str::from_utf8(frame)
            .map_err(|error| Error::Protocol(format!("a frame is not UTF-8: {error}")))?;
        Ok(Some(Self(text, values)))
    }

    /// About the memory that the frame takes once parsed.
    pub fn weight(self) -> usize {
        self.0.len() + self.1 * size_of::<Value>()
    }

    /// Parses the commonest frame in one pass. `None` sends the caller to [`Self::message`].
    pub fn update<T: Deserialize<'a>>(self) -> Option<T> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Update<'a, T> {
            jsonrpc: &'a str,
            method: &'a str,
            params: T,
        }
        looks_like_update(self.0.as_bytes()).then_some(())?;
        let update: Update<'_, T> = parse(self.0).ok()?;
        (update.jsonrpc == "2.0" && update.method == "session/update").then_some(update.params)
    }

    /// Reads the envelope. One that is not valid JSON-RPC 2.0 is an error.
    pub fn message(self) -> Result<Message<'a>> {
        let invalid = |why: &dyn std::fmt::Display| {
            Error::Protocol(format!("{why}: {}", whole_or_size(self.0)))
        };
        let envelope: Envelope<'a> = parse(self.0).map_err(|error| invalid(&error))?;
        match envelope.jsonrpc.as_deref() {
            Some("2.0") => {}
            Some(_) => return Err(invalid(&"not JSON-RPC 2.0")),
            None => return Ok(Message::Stray),
        }
        if matches!(&envelope.id, Some(RequestId::Str(id)) if id.len() > MAX_ID) {
            return Err(Error::Limit {
                what: "bytes in a request id",
                limit: MAX_ID,
            });
        }
        let params = envelope.params.unwrap_or(RawValue::NULL);
        match (
            envelope.id,
            envelope.method,
            envelope.result,
            envelope.error,
        ) {
            (Some(id), Some(method), None, None) => Ok(Message::Request { id, method, params }),
            (None, Some(method), None, None) => Ok(Message::Notification { method, params }),
            (Some(id), None, _, Some(error)) => Ok(Message::Response {
                id,
                result: Err(error),
            }),
            (Some(id), None, Some(result), None) => Ok(Message::Response {
                id,
                result: Ok(result),
            }),
            _ => Err(invalid(&"neither a request, a notification nor a response")),
        }
    }
}

fn looks_like_update(frame: &[u8]) -> bool {
    let head = &frame[..frame.len().min(64)];
    head.windows(8).any(|window| window == b"/update\"")
}

/// Parses JSON from a [`Checked`] frame, whose depth is already bounded.
pub fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> serde_json::Result<T> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.disable_recursion_limit();
    let value = T::deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// Parses a request's parameters, or gives the error to answer it with.
pub(crate) fn params<'a, T: Deserialize<'a>>(params: &'a RawValue) -> Result<T, schema::Error> {
    parse(params.get()).map_err(|error| {
        rpc_error(
            schema::ErrorCode::InvalidParams,
            whole_or_size(&error.to_string()),
        )
    })
}

pub(crate) fn rpc_error(code: schema::ErrorCode, message: impl Into<String>) -> schema::Error {
    schema::Error::new(code.into(), message)
}

/// Counts what is ignored, so that a program that does not speak ACP is found out.
#[derive(Debug, Default)]
pub struct Strays(usize);

impl Strays {
    /// Counts one more frame, and fails past [`Limits::strays`].
    pub fn count(&mut self, frame: &[u8], limits: &Limits) -> Result<()> {
        self.0 += 1;
        if self.0 <= limits.strays {
            return Ok(());
        }
        Err(Error::Protocol(format!(
            "more than {} lines were not messages or answered nothing; the last: {}",
            limits.strays,
            whole_or_size(&String::from_utf8_lossy(frame))
        )))
    }
}

#[derive(Serialize)]
struct Outgoing<'a, T: ?Sized> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a RequestId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a T>,
}

impl<T: Serialize + ?Sized> Outgoing<'_, T> {
    const EMPTY: Self = Self {
        jsonrpc: "2.0",
        id: None,
        method: None,
        params: None,
        result: None,
        error: None,
    };

    fn encode(&self) -> Result<Vec<u8>> {
        let mut frame = serde_json::to_vec(self)
            .map_err(|error| Error::Usage(format!("cannot encode a message: {error}")))?;
        // Only a raw value can hold a line break, and only as white space.
        if memchr::memchr2(b'\n', b'\r', &frame).is_some() {
            frame.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        }
        frame.push(b'\n');
        Ok(frame)
    }
}

/// Encodes a request, or without `id` a notification, as a line.
pub fn request<T: Serialize + ?Sized>(
    id: Option<&RequestId>,
    method: &str,
    params: &T,
) -> Result<Vec<u8>> {
    Outgoing {
        id,
        method: Some(method),
        params: Some(params),
        ..Outgoing::EMPTY
    }
    .encode()
}

pub(crate) fn success<T: Serialize + ?Sized>(id: &RequestId, result: &T) -> Result<Vec<u8>> {
    Outgoing {
        id: Some(id),
        result: Some(result),
        ..Outgoing::EMPTY
    }
    .encode()
}

pub(crate) fn failure<T: Serialize + ?Sized>(id: &RequestId, error: &T) -> Result<Vec<u8>> {
    Outgoing {
        id: Some(id),
        error: Some(error),
        ..Outgoing::EMPTY
    }
    .encode()
}

/// Encodes an answer. One that does not fit in a frame becomes an error.
pub(crate) fn answer(
    id: &RequestId,
    result: &Result<impl Serialize, impl Serialize>,
    limits: &Limits,
) -> Result<Vec<u8>> {
    let frame = match result {
        Ok(result) => success(id, result)?,
        Err(error) => failure(id, error)?,
    };
    if frame.len() - 1 <= limits.frame {
        return Ok(frame);
    }
    let message = format!(
        "the answer is larger than the frame limit of {} bytes; ask for less",
        limits.frame
    );
    failure(id, &rpc_error(schema::ErrorCode::InternalError, message))
}

/// Encodes a request or notification on its way through the proxy. `null` parameters stay absent.
pub fn relayed(id: Option<i64>, method: &str, params: &Value) -> Vec<u8> {
    let (id, params) = (
        id.map(RequestId::Number),
        Some(params).filter(|params| !params.is_null()),
    );
    Outgoing {
        id: id.as_ref(),
        method: Some(method),
        params,
        ..Outgoing::EMPTY
    }
    .encode()
    .expect(VALUES_ENCODE)
}

/// Encodes an answer on its way through a proxy. One that does not fit in a frame becomes an error.
pub fn relayed_answer(id: &RequestId, outcome: &Result<Value, Value>, limits: &Limits) -> Vec<u8> {
    answer(id, outcome, limits).expect(VALUES_ENCODE)
}

const VALUES_ENCODE: &str = "a JSON value can always be written to memory";
