//! One agent's turn, the set-up and the checks. Each runs on whatever tree it is given.

pub(crate) mod adapter;
pub(crate) mod check_grants;
pub(crate) mod checks;
pub(crate) mod differential;
pub(crate) mod disk;
mod ending;
pub(crate) mod evidence;
pub(crate) mod evidence_access;
pub(crate) mod home;
pub(crate) mod job;
pub(crate) mod listener;
pub(crate) mod patterns;
pub(crate) mod permissions;
mod preflight;
pub(crate) mod process;
mod progress;
pub(crate) mod setup;
pub(crate) mod started;
mod trace;
pub(crate) mod transcript;
pub(crate) mod turn;
