/// Why egress cannot start. All but [`Error::Io`] refuse a policy, and name the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A host, a port or a rule is malformed.
    #[error("invalid host: {0}")]
    InvalidHost(&'static str),
    /// No named set has this name.
    #[error("unknown host set {0:?}: use @public, or one of @{sets}", sets = crate::rules::sets::all().map(|set| set.0).collect::<Vec<_>>().join(", @"))]
    UnknownSet(String),
    /// The named variable is not a proxy that can be chained through.
    #[error(
        "cannot chain through {0}: set it to http://HOST:PORT or https://HOST:PORT, or unset it; in a password, write / as %2F"
    )]
    InvalidProxy(&'static str),
    /// The settings contradict each other, or cannot be enforced.
    #[error("{0}")]
    Policy(&'static str),
    /// The listeners are not one for each of [`Egress::ports`](crate::Egress::ports).
    #[error("port {0} needs exactly one listener and one use: bind each of `Egress::ports`")]
    Listeners(u16),
    /// A broker's key or upstream is missing or malformed.
    #[cfg(feature = "broker")]
    #[error("{}{cause}", .variable.as_ref().map(|name| format!("{name}: ")).unwrap_or_default())]
    #[non_exhaustive]
    Credential {
        /// The variable at fault, unless the cause names it.
        variable: Option<String>,
        /// What is wrong.
        cause: stockade_envguard::Error,
    },
    /// A cloud's settings or its sign-in cannot be used. The text names the fix.
    #[error("{0}")]
    Cloud(String),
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
    /// Whether a rule refused the settings, as opposed to the system failing.
    pub fn is_refusal(&self) -> bool {
        match self {
            #[cfg(feature = "broker")]
            Self::Credential { cause, .. } => cause.is_refusal(),
            other => !matches!(other, Self::Io { .. }),
        }
    }

    pub(crate) fn io(action: &'static str) -> impl Fn(std::io::Error) -> Self {
        move |cause| Self::Io { action, cause }
    }
}

#[cfg(feature = "broker")]
impl From<stockade_envguard::Error> for Error {
    fn from(cause: stockade_envguard::Error) -> Self {
        Self::Credential {
            variable: None,
            cause,
        }
    }
}
