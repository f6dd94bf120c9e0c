//! From the child to the upstream.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use stockade_envguard::Secret;

use super::api::{self, Model, Route};
use super::response::{self, Log};
use crate::connect::{Failure, Payload};
use crate::http::{self, AnyBody};
use crate::listen::Client;
use crate::shared::Shared;
use crate::{Broker, Ending};

const KEPT_PROBLEMS: usize = 16;

const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];

/// These could send the request elsewhere behind the upstream's front end, change its method, or
/// slice the answer so that redaction misses the key.
const STEERING_HEADERS: &[&str] = &[
    "cookie",
    "forwarded",
    "range",
    "x-forwarded-*",
    "x-host",
    "x-http-method*",
    "x-method-override",
    "x-original-*",
    "x-rewrite-url",
];

/// Why a request got no answer from the upstream. Of the child's words, it holds only what `quoted` lets through.
struct Problem {
    status: StatusCode,
    text: String,
    ending: Option<Ending>,
}

impl Problem {
    fn refused(status: StatusCode, text: &str) -> Self {
        Self {
            status,
            text: text.into(),
            ending: None,
        }
    }

    /// Not 429, which clients would retry.
    fn capped(text: &str) -> Self {
        Self {
            status: StatusCode::FORBIDDEN,
            text: text.into(),
            ending: Some(Ending::Capped),
        }
    }

    fn upstream(reason: impl std::fmt::Display) -> Self {
        Self {
            status: StatusCode::BAD_GATEWAY,
            text: format!("cannot use the upstream: {reason}"),
            ending: Some(Ending::Unreachable),
        }
    }
}

pub(crate) async fn serve(shared: &Shared, index: usize, broker: &Broker, mut client: Client) {
    let service = service_fn(|request| async move {
        let mut log = Log {
            monitor: shared.monitor.clone(),
            index,
            inference: false,
        };
        Ok::<_, Infallible>(
            pass(shared, broker, &mut log, request)
                .await
                .unwrap_or_else(|problem| explain(&log, problem)),
        )
    });
    let _ = http::server(&shared.limits)
        .serve_connection(TokioIo::new(&mut client), service)
        .await;
    client.close().await;
}

/// Answers in the error shape that all three vendors' clients display.
fn explain(log: &Log, problem: Problem) -> Response<AnyBody> {
    let message = format!("stockade: {}", problem.text);
    let body = serde_json::json!({"type": "error", "error": {"type": "broker_error", "code": problem.status.as_u16(), "message": message}});
    log.update(|report| {
        report.refused += u64::from(problem.status.is_client_error());
        if report.problems.len() < KEPT_PROBLEMS && !report.problems.contains(&problem.text) {
            report.problems.push(problem.text);
        }
    });
    if let Some(ending) = problem.ending {
        log.end(ending);
    }
    http::answer(problem.status, "application/json", body.to_string())
}

async fn pass(
    shared: &Shared,
    broker: &Broker,
    log: &mut Log,
    request: Request<Incoming>,
) -> Result<Response<AnyBody>, Problem> {
    let (mut parts, body) = request.into_parts();
    if !take_placeholder(broker, &mut parts.headers) {
        return Err(Problem::refused(
            StatusCode::UNAUTHORIZED,
            "the request lacks this run's placeholder key",
        ));
    }
    let uri = std::mem::take(&mut parts.uri);
    let route = broker
        .api
        .route(&parts.method, uri.path(), uri.query())
        .filter(|_| uri.authority().is_none());
    let route = route.ok_or_else(|| {
        let text = format!(
            "the broker does not pass this route: {} {}",
            quoted(parts.method.as_str()),
            quoted(uri.path())
        );
        Problem::refused(StatusCode::FORBIDDEN, &text)
    })?;
    log.inference = route.inference;

    let too_large = || Problem::capped("the request is too large or incomplete");
    if body.size_hint().lower() > shared.limits.body_bytes as u64 {
        return Err(too_large());
    }
    let mut body = Limited::new(body, shared.limits.body_bytes).boxed_unsync();
    let mut _buffer = None;
    if let Some(allowed) = &broker.models {
        _buffer = broker.buffers.acquire().await.ok();
        let bytes = body.collect().await.map_err(|_| too_large())?.to_bytes();
        check_model(allowed, &route, &bytes)?;
        body = http::full(bytes);
    }
    let within_cap = |sent: u64| {
        broker
            .max_requests
            .is_none_or(|most| sent < most)
            .then_some(sent + 1)
    };
    broker
        .requests
        .try_update(Relaxed, Relaxed, within_cap)
        .map_err(|_| {
            Problem::capped(
                "this run has used all the requests that it is allowed; raise setting `max-requests`",
            )
        })?;

    rewrite(broker, &mut parts.headers)?;
    let target = broker.target().map_err(Problem::upstream)?;
    let tls = broker.upstream.is_tls();
    let payload = if tls { Payload::Https } else { Payload::Http };
    let link = shared
        .connector
        .connect(&target, None, payload, shared.limits.connect_time)
        .await
        .map_err(|failure| match failure {
            Failure::Unreachable(reason) => Problem::upstream(reason),
            Failure::NotPublic(_) => Problem::upstream("its address is not public"),
        })?;
    log.update(|report| report.forwarded += 1);
    let path = format!("{}{}", broker.upstream.path(), route.path);
    let reply = http::send(link, &target, tls, &path, Request::from_parts(parts, body))
        .await
        .map_err(|_| Problem::upstream("it gave no answer"))?;
    response::relay(broker, log, reply)
        .await
        .map_err(Problem::upstream)
}

/// Removes every header that could hold a key, and tells whether one held the placeholder.
fn take_placeholder(broker: &Broker, headers: &mut HeaderMap) -> bool {
    let mut found = false;
    for name in KEY_HEADERS.into_iter().chain([broker.header.as_str()]) {
        for value in headers
            .get_all(name)
            .iter()
            .filter_map(|value| value.to_str().ok())
        {
            let value = value.strip_prefix(&broker.prefix).unwrap_or(value);
            found |= Secret::new(value.rsplit(' ').next().unwrap_or(value)) == broker.placeholder;
        }
        headers.remove(name);
    }
    found
}

fn check_model(allowed: &[String], route: &Route<'_>, body: &[u8]) -> Result<(), Problem> {
    let model = match route.model {
        Model::Nowhere => return Ok(()),
        Model::Path(model) => Some(model.to_owned()),
        Model::Body => api::model_in(body),
    };
    match model {
        Some(model) if allowed.iter().any(|pattern| api::matches(pattern, &model)) => Ok(()),
        Some(model) => Err(Problem::capped(&format!(
            "this model is not among those allowed; allow it with setting `allow-model = {}`",
            quoted(&model)
        ))),
        None => Err(Problem::capped(
            "the request must be plain JSON that names exactly one model",
        )),
    }
}

/// The child's word, if it is short and plain. It is not cut short, which could hide a secret in it from redaction.
fn quoted(word: &str) -> &str {
    let plain = word.len() <= 100
        && word
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/._:-@".contains(&byte));
    if plain { word } else { "(unprintable)" }
}

fn rewrite(broker: &Broker, headers: &mut HeaderMap) -> Result<(), Problem> {
    http::strip_hop_headers(headers);
    let steers = |name: &str| {
        STEERING_HEADERS
            .iter()
            .any(|pattern| api::matches(pattern, &name.replace('_', "-")))
    };
    for name in Vec::from_iter(headers.keys().filter(|name| steers(name.as_str())).cloned()) {
        headers.remove(name);
    }
    // A compressed answer could not be searched for the key.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.insert(
        &broker.header,
        broker.credential().map_err(Problem::upstream)?,
    );
    Ok(())
}
