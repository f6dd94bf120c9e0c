//! The way out for clients that ignore proxy variables: they look up a name and connect to the answer.

mod dns;
mod names;

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::mpsc;

use crate::Target;
use crate::listen::{self, Client};
use crate::proxy::{self, tunnel};
use crate::rules::{Host, LOCALHOST};
use crate::shared::Shared;
use names::{Search, StandIns};

/// Serves a sandbox's name lookups and its connections to other hosts, by the proxy's rules and into the proxy's report.
///
/// Every name gets a stand-in address of 198.19.0.0/16, and is not looked up. So the decision comes with the connection,
/// when the port is known too. No call blocks, and all fail once the [`Egress`](crate::Egress) has stopped.
///
/// With the `sandbox` feature, it can be given to `stockade-sandbox`'s `Sandbox::set_gateway`.
#[derive(derive_more::Debug)]
#[debug("Gateway {{ .. }}")]
pub struct Gateway {
    shared: Arc<Shared>,
    stand_ins: Mutex<StandIns>,
    search: Search,
    arrivals: mpsc::Sender<(TcpStream, Target)>,
}

/// The connections that a [`Gateway`] has taken.
pub(crate) struct Arrivals(mpsc::Receiver<(TcpStream, Target)>);

impl Gateway {
    pub(crate) fn new(shared: Arc<Shared>) -> (Self, Arrivals) {
        let (arrivals, queue) = mpsc::channel(shared.limits.connections);
        let gateway = Self {
            shared,
            stand_ins: Mutex::default(),
            search: Search::default(),
            arrivals,
        };
        (gateway, Arrivals(queue))
    }

    /// Gives the `resolv.conf` that clients read, if that is the host's own. They add its search domain to the names that they ask about.
    #[must_use]
    pub fn resolver_settings(mut self, text: &[u8]) -> Self {
        self.search = Search::read(text);
        self
    }

    /// Answers a DNS query. `None` if it is too malformed for an answer.
    pub fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        dns::answer(query, |name| self.stand_ins().address(name))
    }

    /// Whether to take a connection: a rule allows it, or someone can be asked. A refusal is reported, unless the address is
    /// a loopback one, where the sandbox's own servers are.
    pub fn admits(&self, to: SocketAddr) -> bool {
        let target = self.target(to);
        if is_local(to) {
            return self.shared.rules.explain(&target).is_allowed();
        }
        let refusal = proxy::refusal(&self.shared, &target);
        refusal.inspect(|it| self.shared.record(it)).is_none() && !self.arrivals.is_closed()
    }

    /// Connects a client to the host that it meant, or resets it. It decides anew, whatever [`admits`](Self::admits) said.
    pub fn carry(&self, client: TcpStream, to: SocketAddr) {
        let _ = self.arrivals.try_send((client, self.target(to)));
    }

    /// What a client may have meant by an address. Of several meanings, a rule picks one.
    fn target(&self, to: SocketAddr) -> Target {
        let ip = to.ip().to_canonical();
        let hosts = match self.stand_ins().name(ip) {
            Some(name) => self.search.meanings(name),
            None if LOCALHOST.contains(&ip) => {
                vec![Host::Address(ip), Host::Name("localhost".into())]
            }
            None => vec![Host::Address(ip)],
        };
        let port = to.port();
        let mut targets = Vec::from_iter(hosts.into_iter().map(|host| Target { host, port }));
        let is_settled = |target| {
            let explained = self.shared.rules.explain(target);
            explained.is_allowed() || explained.denial.is_some()
        };
        let chosen = targets.iter().position(is_settled);
        targets.swap_remove(chosen.unwrap_or(0))
    }

    fn stand_ins(&self) -> MutexGuard<'_, StandIns> {
        self.stand_ins
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(feature = "sandbox")]
impl stockade_jail::Gateway for Gateway {
    fn admits(&self, to: SocketAddr) -> bool {
        self.admits(to)
    }

    fn carry(&self, client: TcpStream, to: SocketAddr) {
        self.carry(client, to);
    }

    fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.answer(query)
    }
}

fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

impl listen::Source for Arrivals {
    type Label = Target;

    async fn next(&mut self) -> std::io::Result<(tokio::net::TcpStream, Target)> {
        let Some((stream, target)) = self.0.recv().await else {
            return std::future::pending().await;
        };
        stream.set_nonblocking(true)?;
        Ok((tokio::net::TcpStream::from_std(stream)?, target))
    }
}

pub(crate) async fn serve(shared: Arc<Shared>, client: Client, target: Target) {
    if let Some((client, _)) = tunnel::carry(&shared, client, &target, Default::default()).await {
        client.reset();
    }
}
