use std::net::{SocketAddr, TcpStream};

use stockade_agents::Provider;
use stockade_egress::{Broker, Egress, Running};
use stockade_envguard::{EnvPolicy, Grants, ParentEnv};

use crate::support::*;

pub(crate) const KEY: &str = "sk-decoy-real-key-0123456789";

/// What a child knows of its broker.
pub(crate) struct Child {
    pub(crate) running: Running,
    pub(crate) address: SocketAddr,
    base_path: String,
    pub(crate) placeholder: String,
}

impl Child {
    pub(crate) fn of(broker: Broker, configure: impl FnOnce(Egress) -> Egress) -> Self {
        Self::within(configure(Egress::new(rules(""))), broker)
    }

    pub(crate) fn within(egress: Egress, broker: Broker) -> Self {
        let (key, url) = (
            broker.key_variable().to_owned(),
            broker.base_url_variable().to_owned(),
        );
        let mut egress = egress.broker(broker);
        let listeners = egress.bind_on_host().unwrap();
        let mut env = EnvPolicy::new().build(&ParentEnv::default()).unwrap();
        egress.prepare(&mut env, &mut Grants::new()).unwrap();
        let get = |name| env.get(name).unwrap().to_str().unwrap().to_owned();
        let url = get(url).replace("http://", "");
        let (address, base_path) = url.split_at(url.find('/').unwrap_or(url.len()));
        Self {
            running: egress.start(listeners).unwrap(),
            address: address.parse().unwrap(),
            base_path: base_path.into(),
            placeholder: get(key),
        }
    }

    pub(crate) fn claude(origin: &Origin, caps: impl FnOnce(Broker) -> Broker) -> Self {
        let parent = ParentEnv::from_iter([
            ("ANTHROPIC_API_KEY", KEY),
            ("ANTHROPIC_BASE_URL", "http://private.corp/tenant-7"),
        ]);
        Self::of(
            caps(Broker::for_provider(Provider::Claude, &parent).unwrap()),
            |egress| World::default().around(egress, origin, |_, _| "10.0.0.1"),
        )
    }

    pub(crate) fn open(&self, route: &str, headers: &str, body: &str) -> TcpStream {
        let route = route.replacen(' ', &format!(" {}", self.base_path), 1);
        let headers = headers.replace("PLACEHOLDER", &self.placeholder);
        send(
            self.address,
            &format!(
                "{route} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            ),
        )
    }

    pub(crate) fn ask(&self, route: &str, body: &str) -> String {
        rest(self.open(route, "x-api-key: PLACEHOLDER", body))
    }
}
