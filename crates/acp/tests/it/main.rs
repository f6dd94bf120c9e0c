//! The crate's tests, in one binary. Every agent is scripted, and every file and server is a decoy.

mod asynchronous;
mod conformance;
mod frames;
mod permissions;
mod support;
mod terminals;
mod text;
mod turn;
