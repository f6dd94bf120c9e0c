//! Asking for results, reading them, and finding tests in their source.

mod embedded;
mod probe;
mod reach;
mod read;
mod source;
