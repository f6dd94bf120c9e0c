use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, classify};

fn check_name(name: &str, wildcards: bool) -> Result<(), Error> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b == b'_' || (wildcards && b == b'*');
    let problem = match name.bytes().next() {
        None => "the name is empty",
        Some(b'$') => "give the bare name, without `$`",
        Some(b'0'..=b'9') => "a name cannot start with a digit",
        _ if name.bytes().all(allowed) => return Ok(()),
        _ if name.contains('=') => "give the name only, and export the value",
        _ if !wildcards && name.contains('*') => "give one exact name, without `*`",
        _ => "a name has only letters, digits and `_`",
    };
    Err(Error::InvalidVariable(problem))
}

/// The exact name of one variable: letters, digits and `_`, not starting with a digit.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display,
)]
#[serde(try_from = "String")]
pub struct VarName(String);

impl VarName {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for VarName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        check_name(name, false).map(|()| Self(name.into()))
    }
}

impl TryFrom<String> for VarName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

/// One entry of an operator's list: `NAME`, `NAME=VALUE`, or a pattern with `*` such as `CARGO_*`.
///
/// A `NAME=VALUE` that looks like a credential prints and serializes as `NAME` alone, so a stored
/// policy holds no secret and takes that value from the parent when it is loaded again.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[serde(try_from = "String", into = "String")]
#[debug("EnvSpec({self})")]
pub struct EnvSpec {
    name: String,
    value: Option<String>,
}

impl EnvSpec {
    /// The name or pattern.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text after the first `=`, if there is one.
    pub fn value(&self) -> Option<&str> {
        self.value.as_deref()
    }

    pub(crate) fn is_pattern(&self) -> bool {
        self.name.contains('*')
    }

    pub(crate) fn without_value(&self) -> Self {
        Self {
            name: self.name.clone(),
            value: None,
        }
    }
}

impl FromStr for EnvSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, value) = match text.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (text, None),
        };
        check_name(name, value.is_none())?;
        if text.contains('\0') {
            return Err(Error::InvalidVariable("a value cannot hold a NUL byte"));
        }
        Ok(Self {
            name: name.into(),
            value: value.map(Into::into),
        })
    }
}

impl TryFrom<String> for EnvSpec {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<EnvSpec> for String {
    fn from(spec: EnvSpec) -> Self {
        spec.to_string()
    }
}

impl fmt::Display for EnvSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) if !classify::is_credential(&self.name, value.as_bytes()) => {
                write!(f, "{}={value}", self.name)
            }
            _ => f.write_str(&self.name),
        }
    }
}
