//! Endpoints against the `url` crate, and references to credentials against their spellings.
#![no_main]

use stockade_envguard::{CredentialRef, Endpoint, EnvSpec, ParentEnv};
use url::{Host, Url};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(endpoint) = text.parse() {
        same_place(&endpoint, text);
    }
    if let Ok(reference) = text.parse() {
        never_expanded(&reference, text.trim());
    }
    if let Ok(spec) = text.parse::<EnvSpec>() {
        let value = spec.value().map(|value| format!("={value}"));
        assert_eq!(spec.name().to_owned() + &value.unwrap_or_default(), text);
        let stored: EnvSpec = spec.to_string().parse().unwrap();
        assert!(stored == spec || (stored.name(), stored.value()) == (spec.name(), None));
    }
});

/// The agents' own HTTP clients follow the URL standard, so it must lead them to the same place.
fn same_place(endpoint: &Endpoint, text: &str) {
    let url = match Url::parse(text.trim()) {
        Ok(url) => url,
        // No client reaches such a host, and so no wrong one.
        Err(url::ParseError::InvalidIpv4Address | url::ParseError::IdnaError) => return,
        Err(error) => panic!("{error}"),
    };
    assert_eq!(
        url.scheme(),
        ["http", "https"][usize::from(endpoint.is_tls())]
    );
    assert_eq!(url.host().unwrap(), Host::parse(endpoint.host()).unwrap());
    assert_eq!(url.port_or_known_default(), Some(endpoint.port()));
    assert_eq!(
        (url.username(), url.password(), url.query(), url.fragment()),
        ("", None, None, None)
    );
    assert_eq!(segments(url.path()), segments(endpoint.path()));
}

fn segments(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|segment| !["", ".", "%2e", "%2E"].contains(segment))
        .collect()
}

fn never_expanded(reference: &CredentialRef, text: &str) {
    match reference {
        CredentialRef::Variable(name) => {
            let spellings = [
                format!("${name}"),
                format!("${{{name}}}"),
                format!("{{env:{name}}}"),
            ];
            assert!(spellings.iter().any(|spelling| spelling == text));
            let parent = ParentEnv::from_iter([(name.as_str(), "$OTHER")]);
            let value = reference.resolve(&parent).unwrap();
            assert_eq!(value.expose(), "$OTHER");
        }
        CredentialRef::Literal(secret) => {
            assert_eq!(secret.expose(), text);
            assert!(!text.is_empty() && !text.starts_with('!'));
            assert!(!text.contains(['$', '`', '{', '}', ' ', '\r', '\n', '\0']));
            assert_eq!(format!("{reference:?}"), "Literal(Secret([REDACTED]))");
            if text.contains("://") {
                same_place(&text.parse().unwrap(), text);
            }
        }
        other => panic!("the model has no {other:?}"),
    }
}
