//! The ways in which staged work reaches the operator's project.

mod branch;
mod merge;

pub use self::branch::Branched;
pub use self::merge::{Mender, Merged};
