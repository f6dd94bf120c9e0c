//! The crate's tests, in one binary. Every agent is scripted, and every file and server is a decoy.

mod asynchronous;
mod authorizer;
mod files;
mod frames;
mod permissions;
mod policy;
mod presets;
mod support;
mod text;
mod turn;
