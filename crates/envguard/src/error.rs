/// Why a request was refused or, for [`Error::Io`], what failed. No message holds a variable's value.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A variable's name or `NAME[=VALUE]` is malformed. The text is not repeated, since it may be
    /// a secret pasted in the wrong place.
    #[error("invalid variable: {0}")]
    InvalidVariable(&'static str),
    /// None of the provider's key variables is set.
    #[error("no key for {provider}: {fix}")]
    #[non_exhaustive]
    MissingKey {
        /// Whose key is missing.
        provider: String,
        /// What the operator can do.
        fix: String,
    },
    /// A variable that should hold a secret is unset or empty.
    #[error("{0} is unset or empty: export it first")]
    MissingVariable(String),
    /// A variable that should hold a secret is not UTF-8.
    #[error("{0} is not valid UTF-8: export it as text, in base64 for example")]
    NotUnicode(String),
    /// A credential is neither a literal nor one exact variable.
    #[error("invalid credential: {0}")]
    InvalidCredential(&'static str),
    /// An endpoint's URL is malformed or holds a credential.
    #[error("invalid endpoint URL: {0}")]
    InvalidEndpoint(&'static str),
    /// The secrets are too large to search for.
    #[error("the secrets are too large to redact: pass big ones as files")]
    TooLarge,
    /// A subscription login cannot be lent.
    #[error("cannot use the {provider} login: {problem}; {fix}")]
    #[non_exhaustive]
    Login {
        /// Whose login it is.
        provider: String,
        /// What is wrong with it.
        problem: &'static str,
        /// What the operator can do.
        fix: String,
    },
    /// The operating system failed.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The step that failed.
        action: &'static str,
        /// How it failed.
        cause: std::io::Error,
    },
}

impl Error {
    /// Whether a rule refused the request, as opposed to the system failing it.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::Io { .. })
    }
}
