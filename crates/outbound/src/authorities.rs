//! Whose certificates are trusted.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

use crate::verifier::Verifier;

const FILE: &str = "SSL_CERT_FILE";
const FOLDERS: &str = "SSL_CERT_DIR";
/// Those of OpenSSL, curl, Node, Python's requests, Codex and the AWS SDKs.
const BUNDLES: [&str; 6] = [
    FILE,
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "AWS_CA_BUNDLE",
];
/// A system's whole store is a fiftieth of this.
const MAX_BUNDLE: u64 = 16 << 20;

/// The certificates that the system and the operator trust.
///
/// Each variable adds to the system's store. As in OpenSSL, `SSL_CERT_FILE` and `SSL_CERT_DIR` together replace
/// that store. A server may present a trusted certificate itself, such as a self-signed one, and must still
/// meet its names and dates. The default is the system's store, with this process's `SSL_CERT_FILE` and `SSL_CERT_DIR`.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Authorities {{ .. }}")]
pub struct Authorities {
    /// Each variable that names a file, with the file's bytes. They are empty if it could not be read.
    bundles: Vec<(&'static str, Arc<[u8]>)>,
    folders: Vec<PathBuf>,
    added: Vec<CertificateDer<'static>>,
    replaces_system: bool,
}

impl Authorities {
    /// Reads `SSL_CERT_FILE`, `SSL_CERT_DIR`, `CURL_CA_BUNDLE`, `NODE_EXTRA_CA_CERTS`, `REQUESTS_CA_BUNDLE`,
    /// `CODEX_CA_CERTIFICATE` and `AWS_CA_BUNDLE` from the given variables.
    ///
    /// The files are read now, so that a child which starts later cannot add to them. One that cannot be read
    /// adds nothing, and [`advice`](Self::advice) names it.
    pub fn from_vars<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        vars: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let vars = Vec::from_iter(vars);
        let get = |name: &str| {
            let (_, value) = vars.iter().find(|(key, _)| key.as_ref() == name)?;
            Some(value.as_ref()).filter(|value| !value.is_empty())
        };
        let mut authorities = Self {
            replaces_system: get(FILE).and(get(FOLDERS)).is_some(),
            folders: get(FOLDERS)
                .into_iter()
                .flat_map(env::split_paths)
                .collect(),
            ..Self::default()
        };
        let mut seen = Vec::<OsString>::new();
        for name in BUNDLES {
            let Some(path) = get(name).filter(|path| !seen.iter().any(|it| it == path)) else {
                continue;
            };
            seen.push(path.into());
            match Path::new(path) {
                folder if folder.is_dir() => authorities.folders.push(folder.into()),
                file => authorities.bundles.push((name, read(file).into())),
            }
        }
        authorities
    }

    /// Trusts one more certificate, in DER.
    ///
    /// # Errors
    /// When the bytes are not a certificate.
    pub fn add(&mut self, der: &[u8]) -> Result<(), rustls::Error> {
        let certificate = CertificateDer::from(der.to_vec());
        RootCertStore::empty().add(certificate.clone())?;
        self.added.push(certificate);
        Ok(())
    }

    /// Also trusts what `other` names. The system's store is left out if either leaves it out.
    pub fn extend(&mut self, other: Self) {
        self.bundles.extend(other.bundles);
        self.folders.extend(other.folders);
        self.added.extend(other.added);
        self.replaces_system |= other.replaces_system;
    }

    /// Settings for a client that trusts these. It reads the system's store, so keep the result.
    ///
    /// # Errors
    /// When rustls supports no safe version of TLS.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but needs no CMake"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = Verifier::new(self.certificates(), &provider);
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Arc::new(config.with_no_client_auth()))
    }

    /// Why a server's certificate was refused, and what to do: a clause that starts with "its certificate". It names
    /// no host, which may be private. `None` if `error` is about something else.
    pub fn advice(&self, error: &rustls::Error) -> Option<String> {
        use CertificateError::*;
        let rustls::Error::InvalidCertificate(fault) = error else {
            return None;
        };
        let mut bundles = self.bundles.iter();
        let unread = bundles.find(|(_, pem)| parse(pem).next().is_none());
        let rest = match (fault, unread) {
            (UnknownIssuer | BadSignature, Some((name, _))) => &format!(
                "is not trusted, and {name} names no readable file of PEM certificates; correct it"
            ),
            (UnknownIssuer | BadSignature, None) => {
                "is not trusted; add its CA to the system's store, SSL_CERT_FILE or NODE_EXTRA_CA_CERTS"
            }
            (Expired | ExpiredContext { .. }, _) => "has expired; renew it, or check the clock",
            (NotValidYet | NotValidYetContext { .. }, _) => "is not valid yet; check the clock",
            (NotValidForName | NotValidForNameContext { .. }, _) => {
                "is not for that host; use a name or an address that its subjectAltName lists, since a common name does not count"
            }
            _ => {
                "cannot be used; it must be an X.509 version 3 certificate for a server, signed with SHA-256 or better"
            }
        };
        Some(format!("its certificate {rest}"))
    }

    fn certificates(&self) -> Vec<CertificateDer<'static>> {
        let mut all = self.added.clone();
        all.extend(self.bundles.iter().flat_map(|(_, pem)| parse(pem)));
        let mut folders = Vec::from_iter(self.folders.iter().map(PathBuf::as_path));
        if !self.replaces_system {
            all.extend(load_native_certs().certs);
            // With either of these in this process, that loader leaves the system's own store out.
            if env::var_os(FILE).or(env::var_os(FOLDERS)).is_some() {
                for folder in openssl_probe::candidate_cert_dirs() {
                    folders.push(folder);
                }
            }
        }
        for folder in folders {
            all.extend(load_certs_from_paths(None, Some(folder)).certs);
        }
        all
    }
}

/// A pipe or a device might never end.
fn read(path: &Path) -> Vec<u8> {
    let is_bundle = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_BUNDLE);
    let bytes = is_bundle.then(|| fs::read(path).ok()).flatten();
    let text = bytes.as_deref().map(stockade_text::decode);
    match text {
        // Windows writes a byte-order mark, or UTF-16.
        Some(Ok(text)) => text.as_bytes().to_vec(),
        _ => bytes.unwrap_or_default(),
    }
}

fn parse(pem: &[u8]) -> impl Iterator<Item = CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten()
}
