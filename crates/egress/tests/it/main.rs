//! The crate's promises, against loopback servers and an injected resolver and dialer.

#[cfg(feature = "broker")]
mod broker;
mod chain;
#[cfg(feature = "broker")]
mod child;
#[cfg(all(feature = "broker", unix))]
mod clouds;
mod denials;
mod proxy;
mod questions;
#[cfg(feature = "broker")]
mod reach;
mod rules;
#[cfg(feature = "broker")]
mod spending;
mod support;
mod tunnels;
#[cfg(feature = "broker")]
mod wiring;
