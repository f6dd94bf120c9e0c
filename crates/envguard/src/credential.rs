use std::str::FromStr;

use crate::{Endpoint, Error, ParentEnv, Secret, VarName};

/// Where a credential comes from: a literal, or one exact variable.
///
/// `$NAME`, `${NAME}` and `{env:NAME}` name a variable. Text that another tool would run, read or
/// expand (`$(cmd)`, `!cmd`, `{file:path}`, `key-${NAME}`) is refused, and so is a URL that
/// [`Endpoint`] refuses. It cannot be serialized, so no literal ends up in stored state.
///
/// ```
/// use stockade_envguard::{CredentialRef, ParentEnv};
///
/// let parent = ParentEnv::from_iter([("MODEL_KEY", "dummy")]);
/// let reference: CredentialRef = "${MODEL_KEY}".parse()?;
/// assert_eq!(reference.resolve(&parent)?.expose(), "dummy");
/// assert!("$(cat key)".parse::<CredentialRef>().is_err());
/// # Ok::<(), stockade_envguard::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CredentialRef {
    /// The value itself.
    Literal(Secret),
    /// The variable that holds it.
    Variable(VarName),
}

impl CredentialRef {
    /// The credential's value. A variable's value is taken as it is, never as another reference.
    ///
    /// # Errors
    /// When the variable is unset, empty or not UTF-8.
    pub fn resolve(&self, parent: &ParentEnv) -> Result<Secret, Error> {
        match self {
            Self::Literal(secret) => Ok(secret.clone()),
            Self::Variable(name) => parent
                .secret(name.as_str())?
                .ok_or_else(|| Error::MissingVariable(name.to_string())),
        }
    }
}

impl FromStr for CredentialRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let variable = [("${", "}"), ("{env:", "}"), ("$", "")]
            .iter()
            .find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close)?.parse().ok());
        if let Some(name) = variable {
            return Ok(Self::Variable(name));
        }
        let problem = if text.is_empty() {
            "it is empty; write $NAME to take it from a variable"
        } else if text.starts_with('!') || text.contains('`') || text.contains("$(") {
            "commands are not run; export the result and write $NAME"
        } else if text.contains(['$', '{', '}']) {
            "nothing is expanded; export the whole value and write $NAME"
        } else if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
            "it has a space or a control character; export it and write $NAME"
        } else {
            if text.contains("://") {
                text.parse::<Endpoint>()?;
            }
            return Ok(Self::Literal(Secret::new(text)));
        };
        Err(Error::InvalidCredential(problem))
    }
}
