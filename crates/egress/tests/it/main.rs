//! The crate's promises, against loopback servers and an injected resolver and dialer.

#[cfg(feature = "broker")]
mod broker;
mod chain;
#[cfg(feature = "broker")]
mod child;
mod proxy;
mod rules;
mod support;
#[cfg(feature = "broker")]
mod wiring;
