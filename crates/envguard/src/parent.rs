use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use crate::{EnvSpec, Error, Secret};

/// The parent's variables, read once. `Debug` shows names only.
///
/// Collect one from name and value pairs, or call [`ParentEnv::ambient`].
#[derive(Clone, Default, derive_more::Debug)]
#[debug("{:?}", _0.keys())]
pub struct ParentEnv(Arc<BTreeMap<OsString, OsString>>);

impl ParentEnv {
    /// Copies this process's environment. Nothing else in the crate reads it.
    pub fn ambient() -> Self {
        std::env::vars_os().collect()
    }

    /// Takes each `NAME=VALUE` as if it had been exported, so that a key or base URL given that way
    /// is found by [`ProviderSpec::key`](crate::ProviderSpec::key) and by a broker.
    #[must_use]
    pub fn with_values<'s>(mut self, specs: impl IntoIterator<Item = &'s EnvSpec>) -> Self {
        let values = specs
            .into_iter()
            .filter_map(|spec| Some((spec.name().into(), spec.value()?.into())));
        Arc::make_mut(&mut self.0).extend(values);
        self
    }

    /// A variable's value.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(name.as_ref()).map(OsString::as_os_str)
    }

    /// Every variable, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    /// A variable's value as a secret; `None` if it is unset or blank.
    ///
    /// # Errors
    /// When the value is not UTF-8.
    pub fn secret(&self, name: &str) -> Result<Option<Secret>, Error> {
        match self.get(name).map(OsStr::to_str) {
            None => Ok(None),
            Some(None) => Err(Error::NotUnicode(name.into())),
            Some(Some(value)) => Ok((!value.trim().is_empty()).then(|| Secret::new(value))),
        }
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for ParentEnv {
    /// Of two variables with one name the first counts, as for `getenv`.
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut vars = BTreeMap::new();
        for (name, value) in pairs {
            vars.entry(name.into()).or_insert_with(|| value.into());
        }
        Self(Arc::new(vars))
    }
}
