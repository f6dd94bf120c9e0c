use std::time::Duration;

use serde_json::json;
use stockade_acp::permission::{Authorizer, AuthorizerError, Containment, Ground, Mode, Policy};
use stockade_harness::HttpAuthorizer;
use stockade_scripted_agent::Step;

use super::support::*;

const ALLOW: &str = r#"{"decision":"allow"}"#;

fn contained() -> Containment {
    Containment {
        limited: true,
        restricted_egress: true,
        asks_before_commands: false,
    }
}

fn at(url: &str) -> HttpAuthorizer {
    HttpAuthorizer::new(url).unwrap().timeout(PATIENCE)
}

#[test]
fn authorizer_rules_and_every_failure_of_it_denies() {
    let (url, requests) = http_server(|head, body| match body["toolCall"]["title"].as_str() {
        _ if head.starts_with("get ") => ("200 OK", ALLOW.into()),
        Some("yes") => ("200 OK", ALLOW.into()),
        Some("no") => (
            "200 OK",
            r#"{"decision":"deny","reason":"not today"}"#.into(),
        ),
        Some("broken") => ("500 Oops", ALLOW.into()),
        Some("moved") => ("302 Found\r\nLocation: /elsewhere", ALLOW.into()),
        Some("huge") => ("200 OK", ALLOW.to_owned() + &" ".repeat(1 << 17)),
        other => ("200 OK", other.unwrap().into()),
    });
    let titles = [
        "yes",
        "no",
        "broken",
        "moved",
        "huge",
        "",
        "{}",
        r#"["allow"]"#,
        r#"{"decision":"maybe"}"#,
    ];
    for mode in [Mode::Deny, Mode::AllowAll] {
        let policy = Policy::new(mode)
            .governed(at(&url).bearer("decoy").unwrap(), contained())
            .unwrap();
        let log = policy.log();
        let decisions = allowed(
            builder().permissions(policy),
            titles.map(|title| Step::permission("execute", title)),
        );
        assert_eq!((decisions[0], &decisions[1..]), (true, &[false; 8][..]));
        assert_eq!(
            log.records()[1].ground,
            Ground::Authorizer("not today".into())
        );
        assert!(
            log.records()[2..]
                .iter()
                .all(|record| matches!(record.ground, Ground::AuthorizerFailed(_)))
        );
    }
    assert!(requests.recv().unwrap().0.starts_with("get /health "));
    let (head, body) = requests.recv().unwrap();
    assert!(head.contains("authorization: bearer decoy"));
    assert_eq!(
        (&body["version"], &body["kind"]),
        (&json!(1), &json!("execute"))
    );
}

#[test]
fn authorizer_that_is_too_slow_denies() {
    /// Spares the health check the short timeout.
    struct Healthy(HttpAuthorizer);
    impl Authorizer for Healthy {
        fn check_health(&self) -> Result<(), AuthorizerError> {
            Ok(())
        }
        fn authorize(
            &self,
            request: &stockade_acp::permission::Request,
        ) -> Result<stockade_acp::permission::Ruling, AuthorizerError> {
            self.0.authorize(request)
        }
    }
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let slow =
        at(&format!("http://{}", silent.local_addr().unwrap())).timeout(Duration::from_millis(50));
    let policy = Policy::new(Mode::AllowAll)
        .governed(Healthy(slow), contained())
        .unwrap();
    let log = policy.log();
    assert_eq!(
        allowed(
            builder().permissions(policy),
            [Step::permission("read", "a")]
        ),
        [false]
    );
    assert!(format!("{:?}", log.records()[0].ground).contains("in time"));
}

#[test]
fn authorizer_must_be_healthy() {
    let (url, _requests) = http_server(|_, _| ("503 Down", String::new()));
    let error = Policy::default()
        .governed(at(&url), contained())
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("503") && !error.contains("127.0.0.1"),
        "{error}"
    );
}

#[test]
fn authorizer_allows_no_shell_without_limits_and_restricted_egress() {
    let (url, _requests) = http_server(|_, _| ("200 OK", ALLOW.into()));
    for weak in [
        Containment {
            limited: false,
            ..contained()
        },
        Containment {
            restricted_egress: false,
            ..contained()
        },
    ] {
        assert_eq!(
            Policy::default().governed(at(&url), weak).unwrap_err(),
            AuthorizerError::Uncontained
        );
        let policy = Policy::default()
            .governed(
                at(&url),
                Containment {
                    asks_before_commands: true,
                    ..weak
                },
            )
            .unwrap();
        let steps = ["edit", "execute", "other", "shell"].map(|kind| Step::permission(kind, "a"));
        assert_eq!(
            allowed(builder().permissions(policy), steps),
            [true, false, false, false]
        );
    }
}

#[test]
fn an_authorizer_url_that_could_leak_is_refused_unsent() {
    for url in [
        "http://authorizer.invalid/",
        "https://user:decoy@authorizer.invalid/",
        "ftp://localhost/",
        "/path",
        "",
    ] {
        let error = HttpAuthorizer::new(url).unwrap_err();
        assert!(
            matches!(error, AuthorizerError::Invalid(_)) && !error.to_string().contains("decoy"),
            "{url}"
        );
    }
}

#[test]
fn an_https_authorizer_that_does_not_speak_tls_is_unhealthy() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, mut first) = (listener.accept().unwrap().0, [0]);
        std::io::Read::read_exact(&mut stream, &mut first).unwrap();
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
        first
    });
    assert!(matches!(
        at(&url).check_health(),
        Err(AuthorizerError::Failed(_))
    ));
    assert_eq!(
        server.join().unwrap(),
        [22],
        "a TLS handshake starts with 22"
    );
}

#[test]
fn authorizer_is_not_replaced_by_a_second() {
    let (url, _requests) = http_server(|_, _| ("200 OK", "{}".into()));
    let governed = Policy::default().governed(at(&url), contained()).unwrap();
    let second = governed.governed(at(&url), contained());
    assert!(matches!(second, Err(AuthorizerError::Invalid(_))));
}
