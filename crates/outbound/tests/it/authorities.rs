use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};
use stockade_outbound::Authorities;

type Identity = (Certificate, KeyPair);

fn params(name: &str, is_ca: bool) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    if is_ca {
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    params
}

fn self_signed(params: &CertificateParams) -> Identity {
    let key = KeyPair::generate().unwrap();
    (params.self_signed(&key).unwrap(), key)
}

/// A CA's certificate, and a server's that it issued.
fn issued() -> (Certificate, Identity) {
    let (authority, key) = (params("ca", true), KeyPair::generate().unwrap());
    let (root, root_key) = self_signed(&authority);
    let issuer = Issuer::new(authority, root_key);
    let leaf = params("llm.test", false).signed_by(&key, &issuer).unwrap();
    (root, (leaf, key))
}

fn pem(certificate: &Certificate) -> String {
    use base64::Engine;
    let body = base64::engine::general_purpose::STANDARD.encode(certificate.der());
    format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n")
}

/// Shakes hands with `llm.test` in both versions of TLS, and gives the advice if that fails.
fn refusal(authorities: &Authorities, (certificate, key): &Identity) -> Option<String> {
    let [old, new] = [&rustls::version::TLS12, &rustls::version::TLS13].map(|version| {
        let client = authorities.client_config().unwrap();
        let provider = client.crypto_provider().clone();
        let key = provider
            .key_provider
            .load_private_key(key.serialize_der().try_into().unwrap());
        let identity = CertifiedKey::new(vec![certificate.der().clone()], key.unwrap());
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        let client = ClientConnection::new(client, "llm.test".try_into().unwrap());
        let server = ServerConnection::new(Arc::new(server));
        let mut ends: [Connection; 2] = [client.unwrap().into(), server.unwrap().into()];
        while ends.iter().any(|end| end.is_handshaking()) {
            let mut bytes = Vec::new();
            ends[0].write_tls(&mut bytes).unwrap();
            ends[1].read_tls(&mut &*bytes).unwrap();
            if let Err(error) = ends[1].process_new_packets() {
                return Some(authorities.advice(&error).unwrap());
            }
            ends.reverse();
        }
        None
    });
    assert_eq!(old, new);
    new
}

fn trusting(variable: &str, content: impl AsRef<[u8]>) -> Authorities {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    Authorities::from_vars([(variable, file.path())])
}

#[test]
fn each_tools_variable_adds_a_ca() {
    let (root, server) = issued();
    let advice = refusal(&Authorities::default(), &server).unwrap();
    assert!(advice.contains("add its CA"), "{advice}");
    for variable in "SSL_CERT_FILE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CODEX_CA_CERTIFICATE AWS_CA_BUNDLE".split(' ') {
        assert_eq!(refusal(&trusting(variable, pem(&root)), &server), None, "{variable}");
    }

    let folder = tempfile::tempdir().unwrap();
    let [ours, other] = ["ours.pem", "other.pem"].map(|name| folder.path().join(name));
    fs::write(&ours, pem(&root)).unwrap();
    fs::write(&other, pem(&issued().0)).unwrap();
    let both = [("SSL_CERT_FILE", &other), ("NODE_EXTRA_CA_CERTS", &ours)];
    assert_eq!(refusal(&Authorities::from_vars(both), &server), None);
    let folders = format!("/nonexistent:{}", folder.path().display());
    assert_eq!(
        refusal(
            &Authorities::from_vars([("SSL_CERT_DIR", folders)]),
            &server
        ),
        None
    );
}

#[test]
fn a_bundle_is_read_as_editors_save_it_and_one_that_is_not_is_named() {
    let (root, server) = issued();
    let windows = format!("\u{feff}{}", pem(&root).replace('\n', "\r\n"));
    let damaged = "-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n# note\n";
    for content in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        [damaged.as_bytes(), b"\xff\n", pem(&root).as_bytes()].concat(),
    ] {
        assert_eq!(refusal(&trusting("SSL_CERT_FILE", content), &server), None);
    }
    for authorities in [
        trusting("CURL_CA_BUNDLE", root.der()),
        Authorities::from_vars([("CURL_CA_BUNDLE", "/nonexistent")]),
        Authorities::from_vars([("CURL_CA_BUNDLE", "/dev/zero")]),
    ] {
        let advice = refusal(&authorities, &server).unwrap();
        assert!(advice.contains("CURL_CA_BUNDLE names no"), "{advice}");
    }
}

#[test]
fn a_servers_own_certificate_is_trusted_only_with_its_key_its_name_and_its_dates() {
    let listed = |server: &Identity| refusal(&trusting("SSL_CERT_FILE", pem(&server.0)), server);
    assert_eq!(listed(&issued().1), None);
    for is_ca in [true, false] {
        let good = params("llm.test", is_ca);
        let server = self_signed(&good);
        assert_eq!(listed(&server), None);

        let authorities = trusting("SSL_CERT_FILE", pem(&server.0));
        let twin = self_signed(&good);
        let thief = (server.0, KeyPair::generate().unwrap());
        for impostor in [twin, thief] {
            assert!(
                refusal(&authorities, &impostor)
                    .unwrap()
                    .contains("not trusted")
            );
        }

        let [mut expired, mut early, mut unnamed] = [(); 3].map(|()| good.clone());
        expired.not_after = rcgen::date_time_ymd(2000, 1, 1);
        early.not_before = rcgen::date_time_ymd(3000, 1, 1);
        unnamed.subject_alt_names.clear();
        for (params, why) in [
            (expired, "has expired"),
            (early, "not valid yet"),
            (unnamed, "subjectAltName"),
            (params("other.test", is_ca), "subjectAltName"),
        ] {
            let advice = listed(&self_signed(&params)).unwrap();
            assert!(
                advice.contains(why) && !advice.contains(".test"),
                "{advice}"
            );
        }
    }
}
