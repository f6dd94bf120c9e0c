//! The drivers. `link` is the state that threads or tasks share, and `ops` is each operation, written once.

#[cfg(feature = "tokio")]
mod asynchronous;
mod blocking;
mod conversations;
mod link;
mod methods;
mod ops;
mod read_ahead;
mod session;
mod settings;

use std::sync::Arc;

#[cfg(feature = "tokio")]
pub use self::asynchronous::AsyncClient;
pub use self::blocking::Client;
pub use self::link::Canceller;
pub use self::session::{Session, SessionConfig};
use crate::schema::{Implementation, SessionNotification};
use crate::service::Services;
use crate::{Files, Limits, Permissions, Terminals};

/// Sets up a client. Begin with [`Client::builder`], and end with [`connect`](Self::connect).
#[derive(derive_more::Debug)]
#[must_use]
#[debug("ClientBuilder {{ limits: {limits:?}, .. }}")]
pub struct ClientBuilder {
    limits: Limits,
    info: Implementation,
    services: Services,
    canceller: Canceller,
    on_update: OnUpdate,
}

type OnUpdate = Box<dyn FnMut(SessionNotification) + Send>;

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            info: Implementation::new("stockade", env!("CARGO_PKG_VERSION")),
            services: Services::default(),
            canceller: Canceller::default(),
            on_update: Box::new(drop),
        }
    }
}

impl ClientBuilder {
    /// Replaces the default sizes and deadlines.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// The name and version that the agent is told.
    pub fn client_info(mut self, name: impl Into<String>, version: impl Into<String>) -> Self {
        self.info = Implementation::new(name, version);
        self
    }

    /// Advertises and serves `fs/*`.
    pub fn files(mut self, files: impl Files + 'static) -> Self {
        self.services.files = Some(Arc::new(files));
        self
    }

    /// Advertises and serves `terminal/*`.
    pub fn terminals(mut self, terminals: impl Terminals + 'static) -> Self {
        self.services.terminals = Some(Arc::new(terminals));
        self
    }

    /// Decides permission requests. Without it, all are denied.
    pub fn permissions(mut self, permissions: impl Permissions + 'static) -> Self {
        self.services.permissions = Some(Arc::new(permissions));
        self
    }

    /// Lets another thread stop the client, even while it connects.
    pub fn canceller(mut self, canceller: &Canceller) -> Self {
        self.canceller = canceller.clone();
        self
    }

    /// Receives each update, in order; all of a turn's come before its end.
    ///
    /// It runs where the agent is read, so a slow callback slows the agent, and one that waits for the agent's
    /// answer waits in vain. It may cancel.
    pub fn on_update(mut self, callback: impl FnMut(SessionNotification) + Send + 'static) -> Self {
        self.on_update = Box::new(callback);
        self
    }
}
