//! Asking for results, reading them, and finding tests in their source.

mod embedded;
mod probe;
mod read;
mod source;
