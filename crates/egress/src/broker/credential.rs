//! What proves a request to the upstream.

use stockade_envguard::Secret;

use super::sigv4::AwsKey;

#[derive(Clone, PartialEq)]
pub(super) enum Credential {
    /// A gateway that knows its callers some other way.
    None,
    /// It goes into the broker's header.
    Key(Secret),
    /// It signs each request.
    Aws(AwsKey),
}

impl Credential {
    /// A key read from a file often keeps its line ending.
    pub(super) fn key(key: &str) -> Self {
        Self::Key(Secret::new(key.trim()))
    }

    pub(super) fn aws(id: &str, secret: &str, session: Option<&str>) -> Self {
        let trimmed = |text: &str| Secret::new(text.trim());
        Self::Aws(AwsKey {
            id: trimmed(id),
            secret: trimmed(secret),
            session: session.map(trimmed),
        })
    }

    pub(super) fn secrets(&self) -> Vec<Secret> {
        match self {
            Self::None => Vec::new(),
            Self::Key(key) => vec![key.clone()],
            Self::Aws(key) => [&key.secret, &key.id]
                .into_iter()
                .chain(&key.session)
                .cloned()
                .collect(),
        }
    }
}
