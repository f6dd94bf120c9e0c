//! Asking for results, reading them, and finding tests in their source.

mod probe;
mod read;
mod source;
