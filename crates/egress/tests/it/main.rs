//! The crate's promises, against loopback servers and an injected resolver and dialer.

#[cfg(feature = "broker")]
mod broker;
mod chain;
#[cfg(feature = "broker")]
mod child;
mod denials;
mod proxy;
mod questions;
mod rules;
mod support;
mod tunnels;
#[cfg(feature = "broker")]
mod wiring;
