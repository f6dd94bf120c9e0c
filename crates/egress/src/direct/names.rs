//! Which name each stand-in address stands for.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use crate::rules::Host;

/// The first of a range that is set aside for benchmarks, and so is no host's.
const FIRST: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const MAX_NAMES: usize = 65_000;

/// An address is never given to a second name, because a client may keep it for as long as it likes.
#[derive(Default)]
pub(super) struct StandIns {
    names: Vec<String>,
    places: HashMap<String, u32>,
}

impl StandIns {
    /// `None` once the range is used up.
    pub(super) fn address(&mut self, name: String) -> Option<Ipv4Addr> {
        let place = match self.places.get(&name) {
            Some(place) => *place,
            None if self.names.len() == MAX_NAMES => return None,
            None => {
                let place = self.names.len() as u32;
                self.names.push(name.clone());
                self.places.insert(name, place);
                place
            }
        };
        Some(Ipv4Addr::from_bits(FIRST.to_bits() + place))
    }

    pub(super) fn name(&self, address: IpAddr) -> Option<&str> {
        let IpAddr::V4(address) = address else {
            return None;
        };
        let place = address.to_bits().checked_sub(FIRST.to_bits())?;
        self.names.get(place as usize).map(String::as_str)
    }
}

/// How a client's resolver lengthens a name. Its first try is always answered, so only the first domain matters.
#[derive(Default)]
pub(super) struct Search {
    /// With its leading dot.
    domain: String,
    /// A name with fewer dots than this is tried with the domain first.
    dots: usize,
}

impl Search {
    /// As the C library does, it passes over lines that it does not know.
    pub(super) fn read(text: &[u8]) -> Self {
        let (settings, _) = resolv_conf::Config::parse_with_errors(text);
        let first = settings.get_last_search_or_domain().next();
        let domain = first.map(|it| format!(".{}", it.trim_end_matches('.').to_ascii_lowercase()));
        Self {
            domain: domain.unwrap_or_default(),
            dots: settings.ndots as usize,
        }
    }

    /// The names that a client may have started from when it asked about this one, the likeliest first.
    pub(super) fn meanings(&self, asked: &str) -> Vec<Host> {
        let short = asked
            .strip_suffix(&self.domain)
            .filter(|short| *short != asked && short.matches('.').count() < self.dots);
        let mut names = vec![Host::Name(asked.into())];
        if let Some(Ok(Host::Name(short))) = short.map(Host::parse) {
            names.insert(if short.contains('.') { 0 } else { 1 }, Host::Name(short));
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_when_the_range_is_used_up() {
        let mut table = StandIns::default();
        let all = Vec::from_iter((0..=MAX_NAMES).map(|number| table.address(format!("n{number}"))));
        assert_eq!(all[MAX_NAMES], None);
        assert_eq!(all[MAX_NAMES - 1].unwrap().octets()[..2], [198, 19]);
        assert_eq!(table.address("n7".into()), all[7]);
        assert_eq!(table.name(all[7].unwrap().into()), Some("n7"));
    }

    #[test]
    fn a_search_domain_is_taken_off_only_where_a_resolver_would_add_it() {
        let pod =
            "\u{feff}# ours\r\nsearch NS.svc.local. svc.local\r\nnonsense\r\noptions ndots:5\r\n";
        for (settings, asked, meant) in [
            (
                pod,
                "git.test.ns.svc.local",
                "git.test git.test.ns.svc.local",
            ),
            (pod, "db.ns.svc.local", "db.ns.svc.local db"),
            (pod, "10.0.0.1.ns.svc.local", "10.0.0.1.ns.svc.local"),
            ("search corp.test", "a.b.corp.test", "a.b.corp.test"),
            ("domain corp.test", "wiki.corp.test", "wiki.corp.test wiki"),
            ("", "wiki", "wiki"),
        ] {
            let names = Search::read(settings.as_bytes()).meanings(asked);
            assert_eq!(
                Vec::from_iter(names.iter().map(Host::bare)).join(" "),
                meant
            );
        }
    }
}
