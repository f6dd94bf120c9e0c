//! Versioned files in the store.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stockade_confine::Root;

use crate::error::{At, Error, Result};
use crate::tree::{self, Tree};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    data: T,
}

pub(crate) fn to_json(data: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { format: 1, data })
        .map_err(|error| Error::Invalid(format!("cannot store that as JSON: {error}")))
}

pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    serde_json::from_slice::<Versioned<T>>(bytes)
        .ok()
        .filter(|file| file.format == 1)
        .map(|file| file.data)
}

pub(crate) fn save(folder: &Root, name: &str, data: &impl Serialize) -> Result<()> {
    Ok(folder.write(name, to_json(data)?)?)
}

pub(crate) fn load<T: DeserializeOwned>(folder: &Root, name: &str) -> Result<T> {
    from_json(&folder.read(name)?).ok_or_else(|| Error::Damaged(folder.path().join(name)))
}

pub(crate) fn save_tree(folder: &Root, name: &str, tree: &Tree) -> Result<()> {
    Ok(folder.write(name, tree::to_bytes(tree))?)
}

/// Writes a new file without waiting for the disk, for what only has to outlive this process.
pub(crate) fn save_unflushed(folder: &Root, name: &str, bytes: &[u8]) -> Result<()> {
    std::io::Write::write_all(&mut folder.create_new(name, 0o600)?, bytes).at(folder.path())
}

/// As [`save_unflushed`], for a listing.
pub(crate) fn save_tree_unflushed(folder: &Root, name: &str, tree: &Tree) -> Result<()> {
    tree::write(tree, &mut folder.create_new(name, 0o600)?).at(folder.path())
}

/// Twelve random hex digits.
pub(crate) fn new_id() -> Result<String> {
    let random = getrandom::u64()
        .map_err(std::io::Error::from)
        .at("the system's random numbers")?;
    Ok(format!("{:012x}", random >> 16))
}
