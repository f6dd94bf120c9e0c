//! Reading results, and finding tests in their source.

mod read;
mod source;
