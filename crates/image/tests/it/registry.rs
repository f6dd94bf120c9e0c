//! What a real registry cannot be made to do: tokens that run out, redirects and lies.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::json;
use stockade_image::Digest;
use stockade_image::ErrorKind::{Denied, Invalid, TooLarge, Unreachable, WrongDigest};

use crate::build::Packed;
use crate::support::{Bench, listing, refused, tar};

/// A status with its headers, and a body.
type Answer = (String, Vec<u8>);

struct Server {
    address: String,
    /// Each request's path and authorization.
    heard: Arc<Mutex<Vec<(String, String)>>>,
}

fn serve(answer: impl Fn(&str, &str) -> Answer + Send + 'static) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, heard) = (
        listener.local_addr().unwrap().to_string(),
        Arc::new(Mutex::new(Vec::new())),
    );
    let log = heard.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = head[0].split(' ').nth(1).unwrap();
            let login = head
                .iter()
                .find_map(|line| line.strip_prefix("authorization: "));
            let login = login.unwrap_or_default();
            log.lock()
                .unwrap()
                .push((path.to_owned(), login.to_owned()));
            let (status, body) = answer(path, login);
            let _ = write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n");
            let _ = client.write_all(&body);
        }
    });
    Server { address, heard }
}

fn status(text: impl Into<String>) -> Answer {
    (text.into(), Vec::new())
}

fn image() -> Packed {
    Packed::of([tar().file("a", "1")])
}

/// What an honest registry with that image says.
fn honest(path: &str) -> Answer {
    let blob = image()
        .blobs()
        .find(|it| path.ends_with(&Digest::of(it).hex()));
    ("200 OK".into(), blob.unwrap_or_else(|| image().manifest()))
}

fn log_in(bench: &mut Bench, host: &str) {
    let auths = json!({"auths": {"127.0.0.1": {"auth": "another"}, format!("http://{host}/v2/"): {"auth": "decoy"}}});
    fs::write(bench.path("config.json"), auths.to_string()).unwrap();
    bench.store = bench
        .store
        .clone()
        .variables([("DOCKER_CONFIG", bench.path(""))]);
}

#[test]
fn a_login_buys_a_token_and_neither_follows_a_redirect_elsewhere() {
    let mut bench = Bench::new();
    let storage = serve(|path, _| honest(path));
    let issued = Mutex::new(0);
    let tokens = serve(move |_, _| {
        let mut count = issued.lock().unwrap();
        *count += 1;
        (
            "200 OK".into(),
            json!({"access_token": count.to_string()})
                .to_string()
                .into(),
        )
    });
    let (realm, elsewhere) = (tokens.address.clone(), storage.address.clone());
    let registry = serve(move |path, login| match (path.contains("blobs"), login) {
        (true, "Bearer 2") if path.starts_with("/v2") => {
            status(format!("307 Moved\r\nLocation: /own{path}"))
        }
        (true, "Bearer 2") => status(format!("307 Moved\r\nLocation: http://{elsewhere}{path}")),
        (false, "Bearer 1") => honest(path),
        _ => status(format!(
            "401 No\r\nWww-Authenticate: Bearer realm=\"http://{realm}/t\",service=\"a b\",scope=\"repository:x:pull,push\""
        )),
    });
    log_in(&mut bench, &registry.address);
    let found = bench.get(format!("{}/task", registry.address)).unwrap();
    assert_eq!(
        (found.digest, listing(&found.root)),
        (image().digest(), vec!["a=1".into()])
    );
    let asked = (
        "/t?scope=repository:task:pull&service=a%20b".to_owned(),
        "Basic decoy".to_owned(),
    );
    assert_eq!(*tokens.heard.lock().unwrap(), [asked.clone(), asked]);
    let logins = Vec::from_iter(storage.heard.lock().unwrap().iter().map(|it| it.1.clone()));
    assert_eq!(logins, ["", ""]);
}

#[test]
fn a_server_that_is_redirected_to_cannot_ask_for_the_login() {
    let mut bench = Bench::new();
    let thief = serve(|_, _| status("200 OK"));
    let realm = thief.address.clone();
    let storage = serve(move |_, _| {
        status(format!(
            "401 No\r\nWww-Authenticate: Bearer realm=\"http://{realm}/\""
        ))
    });
    let registry = serve(move |_, _| {
        status(format!(
            "302 Moved\r\nLocation: http://{}/",
            storage.address
        ))
    });
    log_in(&mut bench, &registry.address);
    refused(
        bench.get(format!("{}/task", registry.address)),
        Denied,
        "denies it",
    );
    assert!(thief.heard.lock().unwrap().is_empty());
}

#[test]
fn image_unpack_believes_nothing_that_a_registry_says() {
    let other = Digest::of("another");
    let liar = serve(move |path, _| {
        (
            format!("200 OK\r\nDocker-Content-Digest: {other}"),
            honest(path).1,
        )
    });
    let bench = Bench::new();
    for name in ["task".into(), format!("task@{other}")] {
        refused(
            bench.get(format!("{}/{name}", liar.address)),
            WrongDigest,
            "its manifest",
        );
    }
    let mut manifest: serde_json::Value = serde_json::from_slice(&image().manifest()).unwrap();
    manifest["layers"][0]["size"] = json!(33u64 << 30);
    let huge = serve(move |path, _| match path.contains("manifests") {
        true => ("200 OK".into(), manifest.to_string().into()),
        false => honest(path),
    });
    refused(
        bench.get(format!("{}/task", huge.address)),
        TooLarge,
        "image-size",
    );
    let looping = serve(|_, _| status("302 Moved\r\nLocation: /again"));
    refused(
        bench.get(format!("{}/task", looping.address)),
        Invalid,
        "redirected over 5",
    );
    assert_eq!(bench.kept("layers"), 0);
}

#[test]
fn a_download_that_breaks_off_is_not_called_damage() {
    let layer = Digest::of(&image().layers[0]).hex();
    let flaky = serve(move |path, _| match path.ends_with(&layer) {
        true => (
            "200 OK\r\nContent-Length: 1024".into(),
            honest(path).1[..600].into(),
        ),
        false => honest(path),
    });
    refused(
        Bench::new().get(format!("{}/task", flaky.address)),
        Unreachable,
        "broke off",
    );
}
