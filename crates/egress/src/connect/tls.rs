use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;

use super::{Failure, Stream};
use crate::rules::Host;

/// Loads the system's CA store on first use, since most runs start no TLS of their own.
#[derive(Default)]
pub(crate) struct Tls {
    extra_roots: Vec<rustls::pki_types::TrustAnchor<'static>>,
    connector: OnceCell<TlsConnector>,
}

impl Tls {
    pub(crate) fn trust(&mut self, der: &[u8]) -> Result<(), rustls::Error> {
        let mut store = RootCertStore::empty();
        store.add(CertificateDer::from(der))?;
        self.extra_roots.append(&mut store.roots);
        Ok(())
    }

    pub(super) async fn wrap(&self, host: &Host, stream: Stream) -> Result<Stream, Failure> {
        let connector = self.connector.get_or_try_init(|| self.load()).await?;
        let name = ServerName::try_from(host.bare())
            .map_err(|_| Failure::because("its name cannot be used with TLS"))?;
        // The library's own message would name the host, which may be private.
        match connector.connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(Failure::because(
                match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => {
                        "its certificate is not trusted; add its CA to the system's store or SSL_CERT_FILE"
                    }
                    _ => "the TLS handshake failed",
                },
            )),
        }
    }

    async fn load(&self) -> Result<TlsConnector, Failure> {
        let system =
            tokio::task::spawn_blocking(|| rustls_native_certs::load_native_certs().certs).await;
        let mut roots = RootCertStore {
            roots: self.extra_roots.clone(),
        };
        roots.add_parsable_certificates(system.unwrap_or_default());
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is quick to build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|_| Failure::because("TLS is not available"))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}
