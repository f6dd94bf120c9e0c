#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod authorities;
#[cfg(feature = "ureq")]
mod blocking;
mod proxies;
mod verifier;

pub use authorities::Authorities;
pub use proxies::{InvalidProxy, Proxies, Proxy};
