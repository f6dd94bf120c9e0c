use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use crate::connect::Connector;
use crate::proxy::{Permit, Question, Questions};
use crate::rules::Host;
use crate::server::Service;
use crate::shared::{OnDenial, Shared};
use crate::{
    Decision, Error, HostRule, HostRules, Limits, Monitor, Report, Running, Server, Target,
    UpstreamProxy,
};

/// Above Linux's ephemeral range, and unlikely to be wanted by a program in the sandbox.
const FIRST_PORT: u16 = 61_080;
const LOOPBACK_SPELLINGS: [&str; 3] = ["127.0.0.1", "localhost", "::1"];

/// One sandbox's network: its proxy and its brokers.
///
/// 1. Configure it.
/// 2. Give the child [`variables`](Self::variables) or, with the `broker` feature, call `prepare`.
/// 3. Have the sandbox bind each of [`ports`](Self::ports) on its own 127.0.0.1.
/// 4. Pass those listeners to [`start`](Self::start), or to [`server`](Self::server) under tokio.
#[derive(Default, derive_more::Debug)]
#[debug("Egress {{ rules: {rules:?}, ports: {:?}, .. }}", self.ports())]
pub struct Egress {
    pub(crate) rules: HostRules,
    forwarded_elsewhere: Vec<u16>,
    pub(crate) host_network: bool,
    always_proxy: bool,
    /// Ports from `bind_on_host`, in the order of `services`.
    host_ports: Option<Vec<u16>>,
    limits: Limits,
    connector: Connector,
    on_denial: Option<OnDenial>,
    questions: Option<Questions>,
    #[cfg(feature = "broker")]
    pub(crate) brokers: Vec<Arc<crate::Broker>>,
    /// Whether a broker was added that `prepare` has not seen.
    #[cfg(feature = "broker")]
    pub(crate) unprepared: std::sync::atomic::AtomicBool,
    #[cfg(all(feature = "broker", unix))]
    pub(crate) login: Option<stockade_envguard::Login>,
}

impl Egress {
    /// A network that reaches what `rules` allow and nothing else.
    pub fn new(rules: HostRules) -> Self {
        Self {
            rules,
            ..Self::default()
        }
    }

    /// Says that the sandbox forwards this port itself. No service here takes its number, and it
    /// stays reachable when a rule sends loopback requests through the proxy.
    #[must_use]
    pub fn forwarded_elsewhere(mut self, port: u16) -> Self {
        self.forwarded_elsewhere.push(port);
        self
    }

    /// Says that the child shares the host's network. Only brokers are served then, on listeners
    /// from [`bind_on_host`](Self::bind_on_host), and host rules are an error since nothing could
    /// enforce them.
    #[must_use]
    pub fn host_network(mut self, shared: bool) -> Self {
        self.host_network = shared;
        self
    }

    /// Serves the proxy even with no rule, broker or login, so that each attempt is reported with
    /// its fix. Otherwise such a run has no proxy and costs nothing.
    #[must_use]
    pub fn always_proxy(mut self, always: bool) -> Self {
        self.always_proxy = always;
        self
    }

    /// Sends the proxy's and the brokers' connections through the operator's own proxy.
    #[must_use]
    pub fn upstream_proxy(mut self, proxy: UpstreamProxy) -> Self {
        self.connector.upstream = Some(proxy);
        self
    }

    /// Replaces the default bounds.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Calls back once for each distinct denial that enters the report, before the child hears of
    /// it. The callback runs on the serving thread and must not block.
    #[must_use]
    pub fn on_denial(mut self, callback: impl Fn(&Decision) + Send + Sync + 'static) -> Self {
        self.on_denial = Some(Box::new(callback));
        self
    }

    /// Asks `answer` about each host that no rule allows, before its name is looked up. It is never
    /// asked about a host that is [denied](crate::HostRules::deny). This also turns the proxy on.
    ///
    /// `answer` gets one question at a time, on a thread where it may block. Only the connections
    /// that need an answer wait. It should return once the question [is withdrawn](Question::is_withdrawn).
    #[must_use]
    pub fn on_question(
        mut self,
        answer: impl Fn(&Question) -> Permit + Send + Sync + 'static,
    ) -> Self {
        self.questions = Some(Questions::new(answer));
        self
    }

    /// Replaces the system's resolver. Its answers are checked like any other.
    #[must_use]
    pub fn resolver<F>(mut self, resolve: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<IpAddr>>> + Send + 'static,
    {
        self.connector.resolver = Box::new(move |name| Box::pin(resolve(name)));
        self
    }

    /// Replaces the call that opens every outgoing connection.
    #[must_use]
    pub fn dialer<F>(mut self, dial: impl Fn(SocketAddr) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<tokio::net::TcpStream>> + Send + 'static,
    {
        self.connector.dialer = Arc::new(move |address| Box::pin(dial(address)));
        self
    }

    /// Also trusts these for brokers' upstreams and an `https` upstream proxy, such as those that the operator's variables name.
    #[must_use]
    pub fn authorities(mut self, authorities: crate::Authorities) -> Self {
        self.connector.tls.authorities.extend(authorities);
        self
    }

    /// Trusts one more CA, in DER, for brokers' upstreams and an `https` upstream proxy.
    ///
    /// The system's store is trusted too, with this process's `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    ///
    /// # Errors
    /// When the bytes are not a certificate.
    pub fn trust(mut self, der: &[u8]) -> Result<Self, Error> {
        self.connector
            .tls
            .trust(der)
            .map_err(|_| Error::Policy("a CA to trust must be one certificate in DER"))?;
        Ok(self)
    }

    /// The ports to bind on the sandbox's 127.0.0.1. With none, there is nothing to start.
    pub fn ports(&self) -> Vec<u16> {
        self.services().into_iter().map(|(port, _)| port).collect()
    }

    /// Binds free ports on the host's loopback instead, for a child without a network namespace.
    /// Call it after all settings and before taking the child's variables, which name those ports.
    ///
    /// Any local process can connect to them. A broker still demands its placeholder key.
    ///
    /// # Errors
    /// When a port cannot be bound.
    pub fn bind_on_host(&mut self) -> Result<Vec<TcpListener>, Error> {
        let bind = |_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let failed = Error::io("bind a loopback port");
        let listeners: Vec<_> = self
            .ports()
            .into_iter()
            .map(bind)
            .collect::<Result<_, _>>()
            .map_err(&failed)?;
        let ports = listeners
            .iter()
            .map(|listener| Ok(listener.local_addr()?.port()));
        self.host_ports = Some(ports.collect::<Result<_, _>>().map_err(failed)?);
        Ok(listeners)
    }

    /// The host to write in the URL of a server inside the sandbox, such as a verdict endpoint.
    ///
    /// It is `127.0.0.1`, unless a rule sends that spelling through the proxy to the host's loopback.
    pub fn inside_host(&self) -> &'static str {
        // Connecting to the unspecified address reaches 127.0.0.1.
        ["127.0.0.1", "localhost"]
            .into_iter()
            .find(|host| !self.rules.names(host))
            .unwrap_or("0.0.0.0")
    }

    /// The variables that send a child's HTTP clients to the proxy; none if there is no proxy.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let Some((port, _)) = self
            .services()
            .into_iter()
            .find(|(_, service)| matches!(service, Service::Proxy))
        else {
            return Vec::new();
        };
        let mut inside: Vec<_> = LOOPBACK_SPELLINGS
            .into_iter()
            .filter(|host| !self.rules.names(host))
            .collect();
        if !inside.contains(&self.inside_host()) {
            inside.push(self.inside_host());
        }
        let proxy = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"]
            .map(|name| (name, format!("http://127.0.0.1:{port}")));
        let except = ["NO_PROXY", "no_proxy"].map(|name| (name, inside.join(",")));
        proxy
            .into_iter()
            .chain(except)
            .chain([("NODE_USE_ENV_PROXY", "1".into())])
            .collect()
    }

    /// Checks the settings, so that a refusal can come before the child starts.
    ///
    /// # Errors
    /// When there are host rules on the host's network, or no connection is allowed.
    pub fn check(&self) -> Result<(), Error> {
        if self.host_network && !self.rules.is_empty() {
            return Err(Error::Policy(
                "setting `allow-host` cannot be enforced with setting `network = host`: drop one of them",
            ));
        }
        if self.host_network && self.rules.has_denials() {
            return Err(Error::Policy(
                "setting `deny-host` cannot be enforced with setting `network = host`: drop one of them",
            ));
        }
        if self.limits.connections == 0 {
            return Err(Error::Policy("the limit on connections must be at least 1"));
        }
        Ok(())
    }

    /// Serves on a thread of its own until the handle is dropped. With no listeners, it starts none.
    ///
    /// # Errors
    /// As [`server`](Self::server), and when the thread or its runtime cannot start.
    pub fn start(self, listeners: impl IntoIterator<Item = TcpListener>) -> Result<Running, Error> {
        self.server(listeners)?.spawn()
    }

    /// As [`start`](Self::start), with the port under which the child knows each listener. In a sandbox without
    /// a network namespace, that is not the listener's own.
    ///
    /// # Errors
    /// As [`start`](Self::start).
    pub fn start_at(
        self,
        listeners: impl IntoIterator<Item = (u16, TcpListener)>,
    ) -> Result<Running, Error> {
        self.server_at(listeners)?.spawn()
    }

    /// Pairs the listeners, in any order, with their uses, to serve on the caller's tokio runtime.
    ///
    /// # Errors
    /// As [`check`](Self::check), unless there is exactly one listener for each port, and when
    /// `prepare` was not called after the last broker was added.
    pub fn server(self, listeners: impl IntoIterator<Item = TcpListener>) -> Result<Server, Error> {
        let with_port = |listener: TcpListener| Ok((listener.local_addr()?.port(), listener));
        let listeners: Result<Vec<_>, _> = listeners.into_iter().map(with_port).collect();
        self.server_at(listeners.map_err(Error::io("read a listener's port"))?)
    }

    /// As [`server`](Self::server), with the ports given as for [`start_at`](Self::start_at).
    ///
    /// # Errors
    /// As [`server`](Self::server).
    pub fn server_at(
        self,
        listeners: impl IntoIterator<Item = (u16, TcpListener)>,
    ) -> Result<Server, Error> {
        self.check()?;
        #[cfg(feature = "broker")]
        if self.unprepared.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(Error::Policy(
                "call `prepare` after adding the last broker: until then the child's environment keeps the real key",
            ));
        }
        let mut unserved = self.services();
        let mut served = Vec::new();
        for (port, listener) in listeners {
            let index = unserved
                .iter()
                .position(|(wanted, _)| *wanted == port)
                .ok_or(Error::Listeners(port))?;
            served.push((listener, unserved.remove(index).1));
        }
        if let Some((port, _)) = unserved.first() {
            return Err(Error::Listeners(*port));
        }
        let mut rules = self.all_rules();
        let monitor = Monitor::new(self.first_report());
        // A client whose NO_PROXY lacks a loopback spelling asks the proxy for forwarded ports too.
        for port in self.forwarded_elsewhere {
            let hosts = [
                Host::Address(Ipv4Addr::LOCALHOST.into()),
                Host::Name("localhost".into()),
            ];
            let diverted = hosts
                .into_iter()
                .filter(|host| self.rules.names(&host.bare()));
            rules.extend(diverted.map(|host| HostRule::exact(Target { host, port })));
        }
        let shared = Shared {
            rules,
            limits: self.limits,
            connector: self.connector,
            on_denial: self.on_denial,
            questions: self.questions,
            monitor,
        };
        Ok(Server::new(shared, served))
    }

    fn all_rules(&self) -> HostRules {
        let rules = self.rules.clone();
        #[cfg(all(feature = "broker", unix))]
        let rules = self.with_login_hosts(rules);
        rules
    }

    fn first_report(&self) -> Report {
        Report {
            #[cfg(feature = "broker")]
            brokers: self
                .brokers
                .iter()
                .map(|broker| broker.first_report())
                .collect(),
            #[cfg(all(feature = "broker", unix))]
            readable_login: self
                .login
                .as_ref()
                .map(|login| login.provider().name.clone()),
            ..Report::default()
        }
    }

    /// Each service with its port: the proxy, then the brokers.
    pub(crate) fn services(&self) -> Vec<(u16, Service)> {
        let mut ours = Vec::new();
        #[cfg(feature = "broker")]
        ours.extend(
            self.brokers
                .iter()
                .cloned()
                .enumerate()
                .map(|(index, broker)| Service::Broker(index, broker)),
        );
        if !self.host_network
            && (self.always_proxy
                || self.questions.is_some()
                || !ours.is_empty()
                || !self.all_rules().is_empty())
        {
            ours.insert(0, Service::Proxy);
        }
        let free = (FIRST_PORT..=u16::MAX).filter(|port| !self.forwarded_elsewhere.contains(port));
        let mut services: Vec<_> = free.zip(ours).collect();
        for ((port, _), bound) in services.iter_mut().zip(self.host_ports.iter().flatten()) {
            *port = *bound;
        }
        services
    }
}
