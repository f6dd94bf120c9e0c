//! A company's proxy and CA, for each connection that Stockade makes and for the tools in a sandbox.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, mpsc};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::support::{Finish, Project};

const CERTIFICATE: &str = "certs/company.pem";

/// A proxy that wants a login and opens every tunnel itself, with the certificate that `openssl req -x509` makes.
struct Company {
    address: SocketAddr,
    /// Each tunnel's `CONNECT`, and the first line of the request in it.
    requests: mpsc::Receiver<String>,
}

fn head(stream: &mut impl Read) -> io::Result<String> {
    let (mut text, mut byte) = (String::new(), [0]);
    while !text.ends_with("\r\n\r\n") {
        stream.read_exact(&mut byte)?;
        text.push(byte[0].into());
    }
    Ok(text)
}

fn accept<S: Read + Write>(tls: &Arc<ServerConfig>, stream: S) -> impl Read + Write + use<S> {
    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream)
}

fn intercept(
    mut stream: impl Read + Write,
    tls: &Arc<ServerConfig>,
    seen: &mpsc::Sender<String>,
) -> io::Result<()> {
    let connect = head(&mut stream)?;
    if !connect.contains(&BASE64_STANDARD.encode(r"CORP\me:p@ss/")) {
        return stream.write_all(b"HTTP/1.1 407 Log in\r\n\r\n");
    }
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let mut stream = accept(tls, stream);
    let request = head(&mut stream)?;
    let [host, path] = [&connect, &request].map(|it| it.split(' ').nth(1).unwrap());
    let _ = seen.send(format!("{host}{path}"));
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}")?;
    stream.flush()
}

impl Company {
    fn start(project: &Project, has_tls: bool) -> Self {
        project.sh(&format!(
            "mkdir ~/certs; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=company \
            -addext 'subjectAltName=DNS:*.corp.invalid,IP:127.0.0.1' -keyout ../outside/key -out ~/{CERTIFICATE}"
        ));
        let certificate = CertificateDer::from_pem_file(project.home.join(CERTIFICATE)).unwrap();
        let key = PrivateKeyDer::from_pem_file(project.outside.join("key")).unwrap();
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key);
        let (tls, (seen, requests)) = (Arc::new(tls.unwrap()), mpsc::channel());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match has_tls {
                    true => intercept(accept(&tls, stream), &tls, &seen),
                    false => intercept(stream, &tls, &seen),
                };
            }
        });
        Self { address, requests }
    }
}

/// A broker, an image pull and an authorizer, each with the start of its first request.
fn connections(project: &Project) -> [(Command, &'static str); 3] {
    let [mut broker, mut image, mut authorizer] = [(); 3].map(|()| project.stockade("run"));
    let ask = r#"curl -s -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/models"#;
    broker
        .args(["--provider=claude", "--", "sh", "-c", ask])
        .env("ANTHROPIC_API_KEY", "decoy-key-of-a-test")
        .env("ANTHROPIC_BASE_URL", "https://llm.corp.invalid");
    image.args(["--image=images.corp.invalid/app", "--", "true"]);
    let policy = project.write(
        "../outside/policy.toml",
        "version = 1\nauthorizer = 'https://rules.corp.invalid/ask'",
    );
    authorizer.arg("--policy").arg(policy).args(["--", "true"]);
    [
        (broker, "llm.corp.invalid:443/v1/models"),
        (image, "images.corp.invalid:443/v2/"),
        (authorizer, "rules.corp.invalid:443/health"),
    ]
}

#[test]
fn every_connection_goes_through_the_proxy_and_trusts_only_the_named_certificate() {
    for (proxy, scheme, bundle) in [
        ("https_proxy", "", "NODE_EXTRA_CA_CERTS"),
        ("ALL_PROXY", "https://", "SSL_CERT_FILE"),
    ] {
        let project = Project::new();
        let company = Company::start(&project, !scheme.is_empty());
        for (mut command, request) in connections(&project) {
            command.env(
                proxy,
                format!(r"{scheme}CORP\me:p@ss%2F@{}", company.address),
            );
            let refused = format!("{:?}", command.output().unwrap());
            assert!(
                refused.contains("its certificate is not trusted"),
                "{refused}"
            );
            assert_eq!(company.requests.try_iter().next(), None);

            command.env(bundle, project.home.join(CERTIFICATE));
            let (output, seen) = (
                command.output(),
                Vec::from_iter(company.requests.try_iter()),
            );
            assert!(
                seen.iter().any(|it| it.starts_with(request)),
                "{seen:?} {output:?}"
            );
        }
    }
}

#[test]
fn a_ca_under_the_home_folder_is_there_for_tools_in_the_sandbox() {
    let project = Project::new();
    let names = Vec::from_iter(stockade_envguard::certificate_variables());
    let mut command = project.stockade("run");
    let mut script = String::from("test ! -e $0/certs/key || exit; ");
    project.write(project.home.join("certs/key"), "decoy");
    for name in &names {
        let file = project.write(project.home.join("certs").join(name), &format!("{name} "));
        command.env(name, file);
        script += &format!("cat ${name}; ");
    }
    let read = command
        .args(["--", "sh", "-c", &script])
        .arg(&project.home)
        .exits(0);
    assert_eq!(read.stdout.trim(), names.join(" "));

    let files = ["one/a.0", "two/b.0"].map(|it| project.write(project.home.join(it), it));
    let folders = std::env::join_paths(files.iter().filter_map(|it| it.parent())).unwrap();
    let mut command = project.stockade("run");
    command.env("SSL_CERT_DIR", folders).args(["--", "cat"]);
    assert_eq!(command.args(files).exits(0).stdout, "one/a.0two/b.0");
}
