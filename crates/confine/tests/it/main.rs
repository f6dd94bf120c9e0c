//! Every test runs with `openat2`, and again with the kernel refusing it in both usual ways.

mod escape;
mod operations;
mod reserved;
mod special;
mod support;
mod transaction;
