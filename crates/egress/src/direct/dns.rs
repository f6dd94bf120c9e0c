//! Answers a DNS query from a table. Nothing here can reach a name server.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};

use crate::rules::Host;

const SECONDS_TO_KEEP: u32 = 3600;

/// `stand_in` gives the address for a well-formed name, or `None` if it has no more.
pub(super) fn answer(
    query: &[u8],
    stand_in: impl FnOnce(String) -> Option<Ipv4Addr>,
) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let [question] = &query.questions[..] else {
        return None;
    };
    if query.has_flags(PacketFlag::RESPONSE) || query.opcode() != OPCODE::StandardQuery {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let wants_address = question.qtype == QTYPE::TYPE(TYPE::A);
    let labels: Option<Vec<_>> = question
        .qname
        .as_bytes()
        .map(|label| str::from_utf8(label).ok().filter(|it| !it.contains('.')))
        .collect();
    let address = match labels.map(|labels| Host::parse(&labels.join("."))) {
        Some(Ok(Host::Name(name))) => match name.rsplit('.').next() {
            // These never name a host, and programs count on that.
            Some("invalid" | "arpa") if !name.ends_with(".home.arpa") => Err(RCODE::NameError),
            _ if !wants_address => Err(RCODE::NoError),
            Some("localhost") => Ok(Ipv4Addr::LOCALHOST),
            _ => stand_in(name).ok_or(RCODE::ServerFailure),
        },
        _ => Err(RCODE::NameError),
    };
    match address {
        Ok(address) => {
            let (name, data) = (question.qname.clone(), RData::A(address.into()));
            reply
                .answers
                .push(ResourceRecord::new(name, CLASS::IN, SECONDS_TO_KEEP, data));
        }
        Err(code) => *reply.rcode_mut() = code,
    }
    reply.build_bytes_vec_compressed().ok()
}
