//! What development tools keep outside a project, and how to read it without its credentials.

pub(crate) mod filter;
mod formats;
pub(crate) mod row;
pub(crate) mod table;

use crate::Host;
use row::Place;
use std::ffi::OsString;

/// The operator's variables that are safe settings. The local paths that they name are added to `paths`.
pub(crate) fn variables(host: &Host, paths: &mut Vec<String>) -> Vec<(OsString, OsString)> {
    let safe = |(name, value): (&OsString, &OsString)| {
        let (key, text) = name.to_str().zip(value.to_str())?;
        let mut tools = table::TOOLS.iter();
        let kept = tools.find_map(|tool| tool.variables.text(key, text, paths))?;
        Some((name.clone(), kept.into()))
    };
    host.variables().iter().filter_map(safe).collect()
}

/// Those, and the variables that say where the stores are, for a command that sees the whole host.
pub(crate) fn unconfined_variables(host: &Host) -> Vec<(OsString, OsString)> {
    let stores = table::TOOLS.iter().flat_map(|tool| tool.stores);
    let location = |place: &Place| match place {
        Place::Variable(name, _) => {
            Some((OsString::from(name), OsString::from(host.folder(name)?)))
        }
        _ => None,
    };
    let locations = stores.flat_map(|store| store.at).filter_map(location);
    locations.chain(variables(host, &mut Vec::new())).collect()
}
