//! The JSON-RPC envelope.

use std::borrow::Cow;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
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
            return Err(Error::limit("bytes in one frame", limits.frame));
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
            return Err(Error::limit("bytes in a request id", MAX_ID));
        }
        let params = envelope.params.unwrap_or(RawValue::NULL);
        let Envelope { id, method, .. } = envelope;
        match (id, method, envelope.result, envelope.error) {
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
    parse(params.get()).map_err(invalid_params)
}

pub(crate) fn invalid_params(error: serde_json::Error) -> schema::Error {
    let why = whole_or_size(&error.to_string());
    rpc_error(schema::ErrorCode::InvalidParams, why)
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

/// A message as a line. The payload is its `params`, `result` or `error`, with that name.
fn encode<T: Serialize + ?Sized>(
    id: Option<&RequestId>,
    method: Option<&str>,
    payload: Option<(&str, &T)>,
) -> Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(128);
    let mut json = serde_json::Serializer::new(&mut frame);
    let written = json.serialize_map(None).and_then(|mut members| {
        members.serialize_entry("jsonrpc", "2.0")?;
        id.map_or(Ok(()), |id| members.serialize_entry("id", id))?;
        method.map_or(Ok(()), |name| members.serialize_entry("method", name))?;
        payload.map_or(Ok(()), |(name, value)| members.serialize_entry(name, value))?;
        members.end()
    });
    written.map_err(|error| Error::Usage(format!("cannot encode a message: {error}")))?;
    // Only a raw value can hold a line break, and only as white space.
    if memchr::memchr2(b'\n', b'\r', &frame).is_some() {
        frame.retain(|byte| !matches!(byte, b'\n' | b'\r'));
    }
    frame.push(b'\n');
    Ok(frame)
}

/// Encodes a request, or without `id` a notification, as a line.
pub fn request<T: Serialize + ?Sized>(
    id: Option<&RequestId>,
    method: &str,
    params: &T,
) -> Result<Vec<u8>> {
    encode(id, Some(method), Some(("params", params)))
}

/// Encodes an answer. One that does not fit in a frame becomes an error.
pub(crate) fn answer(
    id: &RequestId,
    result: &Result<impl Serialize, impl Serialize>,
    limits: &Limits,
) -> Result<Vec<u8>> {
    let frame = match result {
        Ok(result) => encode(Some(id), None, Some(("result", result)))?,
        Err(error) => encode(Some(id), None, Some(("error", error)))?,
    };
    if frame.len() - 1 <= limits.frame {
        return Ok(frame);
    }
    let message = format!(
        "the answer is larger than the frame limit of {} bytes; ask for less",
        limits.frame
    );
    let error = rpc_error(schema::ErrorCode::InternalError, message);
    encode(Some(id), None, Some(("error", &error)))
}

/// Encodes a request or notification on its way through the proxy. `null` parameters stay absent.
pub fn relayed(id: Option<i64>, method: &str, params: &Value) -> Vec<u8> {
    let params = (!params.is_null()).then_some(("params", params));
    encode(id.map(RequestId::Number).as_ref(), Some(method), params).expect(VALUES_ENCODE)
}

/// Encodes an answer on its way through a proxy. One that does not fit in a frame becomes an error.
pub fn relayed_answer(id: &RequestId, outcome: &Result<Value, Value>, limits: &Limits) -> Vec<u8> {
    answer(id, outcome, limits).expect(VALUES_ENCODE)
}

const VALUES_ENCODE: &str = "a JSON value can always be written to memory";
