//! Resolves once, checks the addresses, and dials exactly those.

mod tls;
mod upstream;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::HeaderValue;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::rules::{Host, LOCALHOST};
use crate::{HostRule, HostRules, Target};
pub use upstream::UpstreamProxy;

/// How long one address gets before the next is tried beside it.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;
const MAX_PROXY_ANSWER: usize = 16 << 10;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) type Stream = Box<dyn Duplex>;
type Pending<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;

/// What the connection will carry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Payload {
    /// The child's own bytes.
    Tunnel,
    Http,
    #[cfg(feature = "broker")]
    Https,
}

pub(crate) struct Link {
    pub(crate) stream: Stream,
    /// Set when the peer is a proxy that wants whole URLs, with the credentials for it.
    pub(crate) via_proxy: Option<Option<HeaderValue>>,
}

/// Why the rules refuse a name's addresses.
pub(crate) enum Refusal {
    Private(SocketAddr),
    /// This denial names one of them.
    Denied(HostRule),
    /// Only `@public` allows it, and only the upstream proxy could resolve it.
    Unchecked,
}

pub(crate) enum Failure {
    Refused(Refusal),
    /// The text names no host.
    Unreachable(String),
}

impl Failure {
    fn because(reason: impl ToString) -> Self {
        Self::Unreachable(reason.to_string())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::because(error.kind())
    }
}

pub(crate) struct Connector {
    pub(crate) resolver: Box<dyn Fn(String) -> Pending<Vec<IpAddr>> + Send + Sync>,
    pub(crate) dialer: Arc<dyn Fn(SocketAddr) -> Pending<TcpStream> + Send + Sync>,
    pub(crate) upstream: Option<UpstreamProxy>,
    pub(crate) tls: tls::Tls,
}

impl Default for Connector {
    fn default() -> Self {
        Self {
            resolver: Box::new(|name| {
                Box::pin(async move {
                    Ok(tokio::net::lookup_host((name, 0))
                        .await?
                        .map(|found| found.ip())
                        .collect())
                })
            }),
            dialer: Arc::new(|address| Box::pin(TcpStream::connect(address))),
            upstream: None,
            tls: tls::Tls::default(),
        }
    }
}

impl Connector {
    /// Connects to `target`. Without `rules` it is the operator's own choice, at any address.
    pub(crate) async fn connect(
        &self,
        target: &Target,
        rules: Option<&HostRules>,
        payload: Payload,
        deadline: Duration,
    ) -> Result<Link, Failure> {
        let connecting = async {
            let link = self.route(target, rules, payload).await?;
            #[cfg(feature = "broker")]
            if payload == Payload::Https {
                return Ok(Link {
                    stream: self.tls.wrap(&target.host, link.stream).await?,
                    ..link
                });
            }
            Ok(link)
        };
        timeout(deadline, connecting)
            .await
            .unwrap_or_else(|_| Err(Failure::because("timed out")))
    }

    async fn route(
        &self,
        target: &Target,
        rules: Option<&HostRules>,
        payload: Payload,
    ) -> Result<Link, Failure> {
        let permitted =
            |address: &SocketAddr| rules.is_none_or(|rules| rules.permits_address(*address));
        let scheme = if payload == Payload::Http {
            "http"
        } else {
            "https"
        };
        let Some(hop) = self
            .upstream
            .as_ref()
            .and_then(|proxy| proxy.hop(target, scheme))
        else {
            let addresses = self.resolve(target).await?;
            refuse_denied(rules, &addresses)?;
            let (usable, refused): (Vec<_>, Vec<_>) = addresses.into_iter().partition(permitted);
            if let ([], [address, ..]) = (&*usable, &*refused) {
                return Err(Refusal::Private(*address).into());
            }
            return Ok(Link {
                stream: self.dial(usable).await?,
                via_proxy: None,
            });
        };
        // Behind a proxy, outside names often do not resolve. When one does, the proxy may pick any
        // of its addresses.
        let addresses = match rules {
            Some(_) => self.resolve(target).await.unwrap_or_default(),
            None => Vec::new(),
        };
        refuse_denied(rules, &addresses)?;
        if let Some(address) = addresses.iter().find(|address| !permitted(address)) {
            return Err(Refusal::Private(*address).into());
        }
        // The child chose a name that only `@public` allows, so it may have chosen what the proxy's
        // own lookup would find. The proxy gets the address that was checked.
        let checked = match rules {
            Some(rules) if rules.allows_only_as_public(target) => {
                let address = addresses.iter().min_by_key(|address| address.is_ipv6());
                Some(Target::from(*address.ok_or(Refusal::Unchecked)?))
            }
            _ => None,
        };
        let whole_urls = payload == Payload::Http && checked.is_none();
        let target = checked.as_ref().unwrap_or(target);
        let through = async {
            let mut stream = self.dial(self.resolve(&hop.target).await?).await?;
            if hop.tls {
                stream = self.tls.wrap(&hop.target.host, stream).await?;
            }
            if !whole_urls {
                open_tunnel(&mut stream, target, hop.authorization.as_ref()).await?;
            }
            Ok(Link {
                stream,
                via_proxy: whole_urls.then_some(hop.authorization),
            })
        };
        through.await.map_err(|failure| match failure {
            Failure::Unreachable(reason) => Failure::because(format!("upstream proxy: {reason}")),
            other => other,
        })
    }

    pub(crate) async fn resolve(&self, target: &Target) -> Result<Vec<SocketAddr>, Failure> {
        let addresses = match &target.host {
            Host::Address(address) => vec![*address],
            host if host.is_localhost() => LOCALHOST.to_vec(),
            Host::Name(name) => (self.resolver)(name.clone()).await.unwrap_or_default(),
        };
        if addresses.is_empty() {
            return Err(Failure::because("its name does not resolve"));
        }
        Ok(addresses
            .into_iter()
            .map(|address| (address.to_canonical(), target.port).into())
            .collect())
    }

    async fn dial(&self, addresses: Vec<SocketAddr>) -> io::Result<Stream> {
        let mut waiting = addresses.into_iter().take(MAX_ADDRESSES);
        let mut attempts = JoinSet::new();
        let mut first_error = None;
        loop {
            if let Some(address) = waiting.next() {
                attempts.spawn((self.dialer)(address));
            }
            tokio::select! {
                attempt = attempts.join_next() => match attempt {
                    Some(Ok(Ok(stream))) => {
                        stream.set_nodelay(true)?;
                        return Ok(Box::new(stream));
                    }
                    Some(Ok(Err(error))) => first_error = first_error.or(Some(error)),
                    Some(Err(_)) => {}
                    None => return Err(first_error.unwrap_or(io::ErrorKind::HostUnreachable.into())),
                },
                () = sleep(STAGGER), if waiting.len() > 0 => {}
            }
        }
    }
}

/// One denied address is enough, since the others may be the same machine's.
fn refuse_denied(rules: Option<&HostRules>, addresses: &[SocketAddr]) -> Result<(), Failure> {
    let denial = |address: &SocketAddr| rules?.denial(&(*address).into());
    match addresses.iter().find_map(denial) {
        Some(rule) => Err(Refusal::Denied(rule.clone()).into()),
        None => Ok(()),
    }
}

async fn open_tunnel(
    proxy: &mut Stream,
    target: &Target,
    authorization: Option<&HeaderValue>,
) -> Result<(), Failure> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n").into_bytes();
    if let Some(value) = authorization {
        request.extend([b"Proxy-Authorization: ", value.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    proxy.write_all(&request).await?;
    proxy.flush().await?;
    // One byte at a time, because what follows the answer belongs to the tunnel.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_PROXY_ANSWER {
        answer.push(proxy.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    match (response.parse(&answer), response.code) {
        (Ok(httparse::Status::Complete(_)), Some(200..300)) => Ok(()),
        (Ok(httparse::Status::Complete(_)), Some(407)) => {
            Err(Failure::because(match authorization {
                Some(_) => {
                    "it answered 407 to the login in its URL; check that, and if it wants NTLM or Kerberos, use a local relay"
                }
                None => {
                    "it answered 407, and so wants a login; put one in its URL, as in http://USER:PASSWORD@HOST:PORT"
                }
            }))
        }
        (Ok(httparse::Status::Complete(_)), Some(status)) => {
            Err(Failure::because(format!("it answered {status}")))
        }
        _ => Err(Failure::because("its answer is malformed")),
    }
}
