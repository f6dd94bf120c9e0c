//! Tests play the agent by writing to the staged tree, and use the real git as a witness.

mod apply;
mod checks;
mod diff;
mod reuse;
mod skip;
mod snapshot;
mod staging;
mod support;
mod sweep;
mod withheld;
