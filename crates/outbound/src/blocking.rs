//! The proxy and the authorities for ureq. Its own TLS takes a list of roots, and no verifier.

use std::io::{Read, Write};
use std::sync::{Arc, OnceLock};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout,
    TcpConnector, Transport, TransportAdapter,
};
use ureq::{Agent, Error, ProxyProtocol};

use crate::{Authorities, InvalidProxy, Proxy};

impl Authorities {
    /// An HTTP client that trusts these, for servers and for an `https` proxy. It reads the system's store at its first
    /// handshake, and ignores the TLS settings in `config`.
    pub fn agent(&self, config: ureq::config::Config) -> Agent {
        let tls = Tls(self.clone(), OnceLock::new());
        let connector = ().chain(ConnectProxyConnector::default());
        let connector = connector.chain(TcpConnector::default()).chain(tls);
        Agent::with_parts(config, connector, DefaultResolver::default())
    }

    /// Why TLS failed for an [`agent`](Self::agent): the [`advice`](Self::advice), or `Some(None)` if no
    /// certificate was at fault. `None` if `error` is not about TLS.
    pub fn tls_fault(&self, error: &Error) -> Option<Option<String>> {
        let Error::Io(error) = error else { return None };
        Some(self.advice(error.get_ref()?.downcast_ref()?))
    }
}

impl Proxy {
    /// The same proxy, as ureq takes it.
    ///
    /// # Errors
    /// When ureq cannot use its host.
    pub fn for_ureq(&self) -> Result<ureq::Proxy, InvalidProxy> {
        let protocol = match self.tls {
            true => ProxyProtocol::Https,
            false => ProxyProtocol::Http,
        };
        let mut proxy = ureq::Proxy::builder(protocol)
            .host(&self.host)
            .port(self.port);
        if let Some((user, password)) = &self.login {
            proxy = proxy.username(user).password(password);
        }
        proxy.build().map_err(|_| InvalidProxy(self.variable))
    }
}

#[derive(Debug)]
struct Tls(
    Authorities,
    OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
);

#[derive(derive_more::Debug)]
#[debug("Encrypted")]
struct Encrypted {
    buffers: LazyBuffers,
    stream: StreamOwned<ClientConnection, TransportAdapter>,
}

impl<In: Transport> Connector<In> for Tls {
    type Out = Either<In, Encrypted>;

    fn connect(
        &self,
        details: &ConnectionDetails<'_>,
        plain: Option<In>,
    ) -> Result<Option<Self::Out>, Error> {
        let plain = match plain {
            Some(plain) if details.needs_tls() => plain,
            other => return Ok(other.map(Either::A)),
        };
        let failed = |error: rustls::Error| Error::Io(std::io::Error::other(error));
        let config = self.1.get_or_init(|| self.0.client_config()).clone();
        let host = details.uri.host().unwrap_or_default();
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|_| Error::HostNotFound)?;
        let mut connection =
            ClientConnection::new(config.map_err(failed)?, name).map_err(failed)?;
        let mut socket = TransportAdapter::new(plain.boxed(), details.current_time.clone());
        socket.set_timeout(details.timeout);
        connection.complete_io(&mut socket)?;
        let config = details.config;
        Ok(Some(Either::B(Encrypted {
            buffers: LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size()),
            stream: StreamOwned::new(connection, socket),
        })))
    }
}

impl Transport for Encrypted {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let count = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
