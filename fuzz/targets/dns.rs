//! Only a name that the policy passes is asked upstream; any other gets at most its own stand-in.
//!
//! The input is a byte of switches, and a query.
#![no_main]

// The responder is compiled here, so that it finds the `Resolver` below in place of the one with sockets.
#[path = "../../src/dns/responder.rs"]
mod responder;

use std::{
    cell::RefCell,
    net::{Ipv4Addr, Ipv6Addr},
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use hickory_proto::{
    op::{Message, MessageType, ResponseCode},
    rr::{RData, RecordType},
};
use openshell::{
    config::Settings,
    dns::NameTable,
    net::{self, Name},
    os,
    policy::{self, Outcome, Policy},
};
use parking_lot::Mutex;

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    openshell_fuzz::policy(
        "network: {allow: [a.example, '*.b.example'], deny: [no.b.example], ask: [ask.example]}",
    )
});

struct Resolver {
    proxied: bool,
    asked: RefCell<Vec<(Name, RecordType)>>,
}

struct Answer {
    code: ResponseCode,
    records: Vec<RData>,
    expires: Instant,
}

impl Resolver {
    /// A name's first letter chooses its answer.
    async fn lookup(&self, name: &Name, kind: RecordType) -> Answer {
        self.asked.borrow_mut().push((name.clone(), kind));
        let (code, mut records) = match name.as_str().as_bytes()[0] {
            b'f' => (ResponseCode::ServFail, Vec::new()),
            b'l' => (ResponseCode::NoError, vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
            b'm' => (ResponseCode::NoError, (1..99).map(|n| Ipv4Addr::new(192, 0, 2, n).into()).collect()),
            _ => (ResponseCode::NoError, vec![RData::from(Ipv4Addr::new(192, 0, 2, 1))]),
        };
        records.retain(|data| data.record_type() == kind);
        Answer { code, records, expires: Instant::now() + Duration::from_secs(60) }
    }
}

/// The policy, said another way.
fn may_leave(name: &str, kind: RecordType, audit: bool) -> bool {
    let passes = |name: &str| match name {
        "no.b.example" => false,
        _ => audit || name == "a.example" || name.ends_with(".b.example"),
    };
    let of_service = match name.splitn(3, '.').collect::<Vec<_>>()[..] {
        [service, "_tcp" | "_udp", host] => service.starts_with('_') && service.len() <= 13 && passes(host),
        _ => false,
    };
    passes(name) || (kind == RecordType::SRV && of_service)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((switches, query)) = input.split_first() else { return };
    let [datagram, audit, proxied] = [1, 2, 4].map(|bit| switches & bit != 0);
    let block = Settings::default().stand_ins;
    let (names, upstream) =
        (Mutex::new(NameTable::open(block, None)), Resolver { proxied, asked: RefCell::default() });
    let search = ["corp.lan".parse().unwrap()];
    let resolver = responder::Responder {
        network: &POLICY.network,
        audit,
        names: &names,
        resolver: &upstream,
        search: &search,
    };
    let mut refusal = None;
    let reply =
        resolver.answer(query, datagram, |refused| async { refusal = Some(refused) }).now_or_never().unwrap();
    let asked = upstream.asked.take();
    let Some(reply) = reply else { return assert!(asked.is_empty()) };

    let (query, length) = (Message::from_vec(query).unwrap(), reply.len());
    let reply = Message::from_vec(&reply).unwrap();
    assert_eq!((reply.metadata.id, reply.metadata.message_type), (query.metadata.id, MessageType::Response));
    assert!(length <= if datagram { query.max_payload() } else { u16::MAX }.into());
    let Some(question) = query.queries.first() else { return assert!(asked.is_empty()) };
    let labels: Vec<_> = question.name.iter().map(<[u8]>::to_ascii_lowercase).collect();
    let is_question = |name: &Name| name.as_str().split('.').map(str::as_bytes).eq(&labels);

    assert!(asked.len() <= 1);
    for (name, kind) in &asked {
        assert!(is_question(name) && *kind == question.query_type);
        assert!(may_leave(name.as_str(), *kind, audit), "{name}");
    }
    if let Some(refused) = refusal {
        assert!(!refused.name.contains(os::text::is_unsafe) && refused.kind == question.query_type);
        assert!(asked.is_empty() || refused.decision.outcome == Outcome::Audit);
    }
    for record in &reply.answers {
        let address = record.data.ip_addr().unwrap();
        if address.is_loopback() {
            assert_eq!(labels.last().unwrap(), b"localhost");
        } else {
            assert!(names.lock().names(address).first().is_some_and(is_question));
            let is_stand_in = matches!(address, std::net::IpAddr::V4(v4) if block.contains(&v4));
            assert!(if is_stand_in { record.ttl == 0 } else { !asked.is_empty() });
        }
    }
});
