//! The only way out of a sandbox whose network has nothing but loopback.
//!
//! An [`Egress`] serves two things on listeners that were bound inside the sandbox: an HTTP proxy
//! that reaches only the hosts in its [`HostRules`] and, with the `broker` feature, a `Broker` that
//! adds an API key which the child never holds.
//!
//! ```
//! use std::io::{Read, Write};
//! use stockade_egress::{Egress, HostRules};
//!
//! let rules = HostRules::from_iter(["*.example.com".parse()?, "@npm".parse()?]);
//! assert!(rules.explain(&"docs.example.com".parse()?).is_allowed());
//!
//! let mut egress = Egress::new(rules);
//! # egress = egress.resolver(|_| async { Ok(Vec::new()) });
//! // With a sandbox, have it bind `egress.ports()` and give the child `egress.variables()`.
//! let listeners = egress.bind_on_host()?;
//! let proxy = listeners[0].local_addr()?;
//! let running = egress.start(listeners)?;
//!
//! let mut client = std::net::TcpStream::connect(proxy)?;
//! client.write_all(b"CONNECT other.test:443 HTTP/1.1\r\n\r\n")?;
//! let mut answer = String::new();
//! client.read_to_string(&mut answer)?;
//! assert!(answer.starts_with("HTTP/1.1 403"));
//!
//! let report = running.finish();
//! assert_eq!(report.denials().next().unwrap().fix.as_deref(), Some("setting `allow-host = other.test`"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

#[cfg(feature = "broker")]
mod broker;
mod broker_report;
mod connect;
mod direct;
mod egress;
mod error;
mod http;
mod limits;
mod listen;
mod proxy;
mod report;
mod rules;
mod server;
mod shared;

#[cfg(feature = "broker")]
pub use broker::{Broker, CustomApi, SignIn, Spending};
pub use broker_report::{BrokerReport, Ending, ModelUsage, ProviderFault};
pub use connect::UpstreamProxy;
pub use direct::Gateway;
pub use egress::Egress;
pub use error::Error;
pub use limits::Limits;
pub use proxy::{Permit, Question};
pub use report::{Decision, Monitor, Outcome, Report};
pub use rules::{Explanation, HostRule, HostRules, Target};
pub use server::{Running, Server};
/// The crate whose types a broker takes.
#[cfg(feature = "broker")]
pub use stockade_envguard as envguard;
pub use stockade_outbound::Authorities;

#[cfg(all(doctest, feature = "broker"))]
#[doc = include_str!("../README.md")]
struct Readme;
