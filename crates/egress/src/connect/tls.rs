use rustls::pki_types::ServerName;
use stockade_outbound::Authorities;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::{Failure, Stream};
use crate::rules::Host;

/// Loads the system's CA store on first use, since most runs start no TLS of their own.
#[derive(Default)]
pub(crate) struct Tls {
    pub(crate) authorities: Authorities,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub(crate) fn trust(&mut self, der: &[u8]) -> Result<(), rustls::Error> {
        self.authorities.add(der)
    }

    pub(super) async fn wrap(&self, host: &Host, stream: Stream) -> Result<Stream, Failure> {
        let connector = self.connector.get_or_try_init(|| self.load()).await?;
        let name = ServerName::try_from(host.bare())
            .map_err(|_| Failure::because("its name cannot be used with TLS"))?;
        // The library's own message would name the host, which may be private.
        let stream = connector.connect(name, stream).await.map_err(|error| {
            let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
            let advice = cause.and_then(|cause| self.authorities.advice(cause));
            Failure::because(advice.as_deref().unwrap_or("the TLS handshake failed"))
        })?;
        Ok(Box::new(stream))
    }

    async fn load(&self) -> Result<TlsConnector, Failure> {
        let authorities = self.authorities.clone();
        match tokio::task::spawn_blocking(move || authorities.client_config()).await {
            Ok(Ok(config)) => Ok(config.into()),
            _ => Err(Failure::because("TLS is not available")),
        }
    }
}
