//! The crate's tests, in one binary. Every agent is scripted, and every file and server is a decoy.

mod asynchronous;
mod files;
mod frames;
mod permissions;
mod support;
mod text;
mod turn;
