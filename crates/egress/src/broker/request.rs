//! From the child to the upstream.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use stockade_envguard::Secret;

use super::api::{self, Api, Kind, Model, Route};
use super::asked::Asked;
use super::credential::Credential;
use super::sigv4::Signable;
use super::spending::Hold;
use super::tab::{Log, Tab, Worst};
use super::token::Form;
use super::{BUFFERED_KIB, Source, header_value, reach, response};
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

/// A cloud would take these for part of the credential: the project to bill, or what a signature covers.
const CLOUD_HEADERS: &[&str] = &["x-amz-*", "x-goog-user-project"];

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
            errand: false,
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

/// Answers in the error shape that every vendor's clients display.
fn explain(log: &Log, problem: Problem) -> Response<AnyBody> {
    let message = format!("stockade: {}", problem.text);
    let body = serde_json::json!({"type": "error", "error": {"type": "broker_error", "code": problem.status.as_u16(), "message": message}, "message": message});
    log.update(|report| {
        report.refused += u64::from(problem.status.is_client_error());
        if report.problems.len() < KEPT_PROBLEMS && !report.problems.contains(&problem.text) {
            report.problems.push(problem.text.clone());
        }
    });
    if let Some(ending) = problem.ending {
        log.end(ending, Some(problem.text));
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
    let token = broker.token.as_ref();
    let form = token.and_then(|_| Form::of(&parts.headers, &broker.placeholder));
    if !take_placeholder(broker, &mut parts.headers) && form.is_none() {
        return Err(Problem::refused(
            StatusCode::UNAUTHORIZED,
            "the request lacks this run's placeholder key",
        ));
    }
    let uri = std::mem::take(&mut parts.uri);
    let route = match token {
        Some(token) => token.route(&parts.method, &uri, &parts.headers),
        None => broker.api.route(&parts.method, uri.path(), uri.query()),
    };
    let route = route.filter(|_| uri.authority().is_none());
    let route = route.ok_or_else(|| {
        let why = match (token, &broker.api) {
            (Some(token), _) => token.limit(&uri),
            (None, Api::Custom(_)) if !api::is_plain(uri.path(), true) => api::UNCLEAR,
            _ => "",
        };
        let text = format!(
            "the broker does not pass this route: {} {}{why}",
            quoted(parts.method.as_str()),
            quoted(uri.path()),
        );
        Problem::refused(StatusCode::FORBIDDEN, &text)
    })?;
    log.inference = route.is_inference();

    let too_large = || Problem::capped("the request is too large or incomplete");
    let (size, most) = (body.size_hint(), shared.limits.body_bytes);
    if size.lower() > most as u64 {
        return Err(too_large());
    }
    let mut body = Limited::new(body, most).boxed_unsync();
    let (mut bytes, mut asked, mut _buffer) = (Bytes::new(), Asked::default(), None);
    if broker.models.is_some() || !matches!(broker.api, Api::Custom(_)) {
        let kib = size.exact().map_or(most, |size| size as usize) >> 10;
        let room = broker.buffers.acquire_many(kib.min(BUFFERED_KIB) as u32);
        _buffer = room.await.ok();
        bytes = body.collect().await.map_err(|_| too_large())?.to_bytes();
        asked = read(&route, &parts.headers, &bytes)?;
        if is_held_to_rules(broker, &route)
            && let Some(cached) = reach::with_cached_search(&shared.rules, &asked, &bytes)
        {
            bytes = cached.into();
            asked = read(&route, &parts.headers, &bytes)?;
        }
        log.errand = asked.errand;
        check(shared, broker, &route, &asked).await?;
        if broker.max_tokens.is_some() && route.kind == Kind::Completions && asked.bare_stream {
            bytes = with_usage(&bytes);
        }
        parts.headers.remove(CONTENT_LENGTH);
        body = http::full(bytes.clone());
    }
    let worst = Worst::of(&route, &asked, bytes.len());
    let hold = admit(broker, &route, worst).await?;

    let credential = broker.credential().await.map_err(Problem::upstream)?;
    let redactors = broker.redactors(&credential);
    let redactors = redactors.ok_or_else(|| Problem::upstream("its key is too large to redact"))?;
    let (endpoint, path) = broker.upstream.locate(&route).map_err(Problem::upstream)?;
    let target = super::target(&endpoint).map_err(Problem::upstream)?;
    let tls = endpoint.is_tls();
    rewrite(broker, &mut parts.headers)?;
    match (&credential, &broker.api) {
        (Credential::Key(key), _) => {
            let value = match form.filter(|_| token.is_some_and(|token| token.follows_child)) {
                Some(form) => header_value("", &form.with(key)),
                None => header_value(&broker.prefix, key),
            };
            let value = value.map_err(Problem::upstream)?;
            parts.headers.insert(&broker.header, value);
        }
        (Credential::Aws(key), Api::Bedrock { region }) => {
            let request = Signable {
                method: parts.method.as_str(),
                host: &target.authority(tls),
                path: &path,
                body: &bytes,
                region,
                time: SystemTime::now(),
            };
            let signed = key.sign(&request, &mut parts.headers);
            signed.map_err(Problem::upstream)?;
        }
        _ => {}
    }
    let payload = if tls { Payload::Https } else { Payload::Http };
    let link = shared
        .connector
        .connect(&target, None, payload, shared.limits.connect_time)
        .await
        .map_err(|failure| match failure {
            Failure::Unreachable(reason) if broker.upstream.private => Problem::upstream(reason),
            Failure::Unreachable(reason) => Problem::upstream(format_args!("{target}: {reason}")),
            Failure::Refused(_) => Problem::upstream("its address is not public"),
        })?;
    log.update(|report| report.forwarded += 1);
    let tab = log.inference.then(|| Tab {
        log: log.clone(),
        model: model(&route, &asked).map(String::from),
        worst,
        hold,
        reading: None,
        refused: false,
    });
    let reply = http::send(link, &target, tls, &path, Request::from_parts(parts, body))
        .await
        .map_err(|_| Problem::upstream("it gave no answer"))?;
    if let (401 | 403, Source::SignedIn(sign_in, _)) = (reply.status().as_u16(), &broker.source) {
        sign_in.forget(&credential);
    }
    response::relay(&redactors, log, tab, reply)
        .await
        .map_err(Problem::upstream)
}

/// What a model is asked. The provider may read more than the broker can, so anything else is refused.
fn read(route: &Route, headers: &HeaderMap, body: &[u8]) -> Result<Asked, Problem> {
    let mut codings = headers.get_all(CONTENT_ENCODING).iter();
    let asked = Asked::read(body).filter(|_| codings.all(|coding| coding == "identity"));
    match asked {
        Some(asked) => Ok(asked),
        None if route.kind == Kind::Other => Ok(Asked::default()),
        None => Err(Problem::capped(
            "the request must be one JSON object, and not compressed",
        )),
    }
}

fn is_held_to_rules(broker: &Broker, route: &Route) -> bool {
    route.kind != Kind::Other && !broker.open_network.load(Relaxed)
}

async fn check(
    shared: &Shared,
    broker: &Broker,
    route: &Route,
    asked: &Asked,
) -> Result<(), Problem> {
    if let Some(allowed) = &broker.models {
        check_model(allowed, route, asked)?;
    }
    if is_held_to_rules(broker, route) {
        reach::check(shared, asked)
            .await
            .map_err(|why| Problem::capped(&why))?;
    }
    if broker.max_tokens.is_some() && route.is_inference() && asked.several {
        return Err(Problem::capped(
            "with setting `max-tokens`, a request may ask for only one answer",
        ));
    }
    Ok(())
}

/// Asks a stream to end with its counts, so that it is not charged the most that it could cost.
fn with_usage(object: &[u8]) -> Bytes {
    let fields = &object.trim_ascii_start()[1..];
    let start = br#"{"stream_options":{"include_usage":true},"#;
    [start, fields].concat().into()
}

/// Counts the request against the caps on tokens and requests.
async fn admit(broker: &Broker, route: &Route, worst: Worst) -> Result<Option<Hold>, Problem> {
    let mut hold = None;
    if let Some((limit, spending)) = broker.max_tokens.as_ref().filter(|_| route.is_inference()) {
        let held = spending.hold(worst.tokens(), *limit).await;
        hold = Some(held.ok_or_else(|| {
            Problem::capped(&format!(
                "this run has used {} tokens of the {limit} that it is allowed; raise setting `max-tokens`",
                spending.tokens()
            ))
        })?);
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
    Ok(hold)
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

fn model<'r>(route: &'r Route, asked: &'r Asked) -> Option<&'r str> {
    match &route.model {
        Model::Nowhere => None,
        Model::Path(model) => Some(model),
        Model::Body => asked.model.as_deref(),
    }
}

fn check_model(allowed: &[String], route: &Route, asked: &Asked) -> Result<(), Problem> {
    match model(route, asked) {
        None if matches!(route.model, Model::Nowhere) => Ok(()),
        Some(model) if allowed.iter().any(|pattern| api::matches(pattern, model)) => Ok(()),
        Some(model) => Err(Problem::capped(&format!(
            "this model is not among those allowed; allow it with setting `allow-model = {}`",
            quoted(model)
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
            .chain(CLOUD_HEADERS.iter().filter(|_| broker.is_cloud))
            .any(|pattern| api::matches(pattern, &name.replace('_', "-")))
    };
    for name in Vec::from_iter(headers.keys().filter(|name| steers(name.as_str())).cloned()) {
        headers.remove(name);
    }
    // A compressed answer could not be searched for the key.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, value) in &broker.more_headers {
        headers.insert(name, header_value("", value).map_err(Problem::upstream)?);
    }
    Ok(())
}
