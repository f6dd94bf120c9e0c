use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stockade_egress::{Egress, HostRules, Running};

/// A public address. The injected dialer never sends anything to it.
pub(crate) const PUBLIC: &str = "93.184.216.34";
pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello";

pub(crate) trait Duplex: Read + Write {}
impl<T: Read + Write> Duplex for T {}

#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub(crate) fn add(&self, note: impl ToString) {
        self.0.lock().unwrap().push(note.to_string());
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// A loopback server that notes each request and lets a script answer it.
pub(crate) struct Origin {
    pub(crate) address: SocketAddr,
    pub(crate) requests: Notes,
}

impl Origin {
    pub(crate) fn answering(answer: impl Into<String>) -> Self {
        let answer = answer.into();
        Self::new(None, move |_, stream| stream.write_all(answer.as_bytes()))
    }

    pub(crate) fn new(
        tls: Option<Arc<rustls::ServerConfig>>,
        script: impl Fn(&str, &mut dyn Duplex) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = Self {
            address: listener.local_addr().unwrap(),
            requests: Notes::default(),
        };
        let requests = origin.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut stream = match &tls {
                    Some(config) => secure(config, stream),
                    None => Box::new(stream),
                };
                if let Ok(request) = read_request(&mut stream) {
                    requests.add(&request);
                    let _ = script(&request, &mut stream).and_then(|()| stream.flush());
                }
            }
        });
        origin
    }
}

pub(crate) fn secure<'s>(
    config: &Arc<rustls::ServerConfig>,
    stream: impl Duplex + 's,
) -> Box<dyn Duplex + 's> {
    Box::new(rustls::StreamOwned::new(
        rustls::ServerConnection::new(config.clone()).unwrap(),
        stream,
    ))
}

/// A server's TLS settings for `name`, and the certificate to trust.
pub(crate) fn certificate(name: &str) -> (Arc<rustls::ServerConfig>, Vec<u8>) {
    let made = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated)]
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ));
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key);
    (Arc::new(config.unwrap()), made.cert.der().to_vec())
}

pub(crate) fn read_until(stream: &mut impl Read, end: &str) -> io::Result<String> {
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with(end) {
        stream.read_exact(&mut byte)?;
        text.push(byte[0].into());
    }
    Ok(text)
}

pub(crate) fn read_request(stream: &mut impl Read) -> io::Result<String> {
    let mut request = read_until(stream, "\r\n\r\n")?;
    let head = request.to_lowercase();
    if head.contains("transfer-encoding: chunked") {
        request += &read_until(stream, "0\r\n\r\n")?;
    } else if let Some(length) = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "))
    {
        stream
            .take(length.parse().unwrap())
            .read_to_string(&mut request)?;
    }
    Ok(request)
}

/// A pretend internet in which every address leads to one origin.
#[derive(Default)]
pub(crate) struct World {
    pub(crate) lookups: Notes,
    pub(crate) dials: Notes,
}

impl World {
    /// `dns` gets the name and the number of earlier lookups, and gives addresses between spaces.
    pub(crate) fn around(
        &self,
        egress: Egress,
        origin: &Origin,
        dns: impl Fn(&str, usize) -> &'static str + Send + Sync + 'static,
    ) -> Egress {
        let (lookups, dials, origin) = (self.lookups.clone(), self.dials.clone(), origin.address);
        egress
            .resolver(move |name| {
                let found: Vec<IpAddr> = dns(&name, lookups.all().len())
                    .split_whitespace()
                    .map(|ip| ip.parse().unwrap())
                    .collect();
                lookups.add(name);
                async { Ok(found) }
            })
            .dialer(move |address| {
                dials.add(address);
                tokio::net::TcpStream::connect(origin)
            })
    }
}

pub(crate) fn rules(texts: &str) -> HostRules {
    texts
        .split_whitespace()
        .map(|text| text.parse().unwrap())
        .collect()
}

/// Starts on the host's loopback, and gives the first listener's address.
pub(crate) fn start(mut egress: Egress) -> (Running, SocketAddr) {
    let listeners = egress.bind_on_host().unwrap();
    let address = listeners[0].local_addr().unwrap();
    (egress.start(listeners).unwrap(), address)
}

pub(crate) fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

pub(crate) fn rest(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    if let Err(error) = stream.read_to_string(&mut answer) {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    answer
}

pub(crate) fn ask(address: SocketAddr, request: &str) -> String {
    rest(send(address, request))
}

/// Opens a tunnel, with a request right behind the CONNECT.
pub(crate) fn tunnel(proxy: SocketAddr, target: &str) -> String {
    ask(
        proxy,
        &format!("CONNECT {target} HTTP/1.1\r\n\r\nGET /inner HTTP/1.1\r\n\r\n"),
    )
}

pub(crate) fn status(answer: &str) -> &str {
    answer.get(9..12).unwrap_or(answer)
}
