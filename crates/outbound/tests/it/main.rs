//! Proxies and certificates, against curl and against loopback servers.

mod authorities;
mod proxies;
