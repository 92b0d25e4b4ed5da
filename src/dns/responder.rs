//! One query in, one reply out. A query leaves the machine only for a name that the policy would pass.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Instant,
};

use hickory_proto::{
    op::{Edns, Message, MessageType, OpCode, Query, ResponseCode},
    rr::{DNSClass, RData, Record, RecordType},
};
use parking_lot::Mutex;

use super::{NameTable, Resolver};
use crate::{
    net::Name,
    os::text::clipped,
    policy::{Action, Builtin, Decision, Network, Outcome, Reason},
};

/// `_NAME._tcp.HOST` is looked up when HOST is allowed. With a free choice of NAME it could carry data out.
const SERVICES: &str = "autodiscover caldav caldavs carddav carddavs http https imap imaps kerberos ldap ldaps matrix \
    matrix-fed minecraft mongodb pop3 pop3s sip sips smtp stun submission submissions turn xmpp-client xmpp-server xmpps-client";

pub struct Responder<'a> {
    pub network: &'a Network,
    pub audit: bool,
    pub names: &'a Mutex<NameTable>,
    pub resolver: &'a Resolver,
    /// The search domains that the sandbox's programs may append.
    pub search: &'a [Name],
}

/// A lookup that the policy does not allow. In audit mode it was answered all the same.
pub struct Refused {
    pub name: String,
    pub kind: RecordType,
    pub decision: Decision,
}

struct Reply {
    code: ResponseCode,
    records: Vec<RData>,
    ttl: u32,
}

impl Responder<'_> {
    /// `None` for bytes that are not a query. `refused` is awaited before any lookup.
    pub async fn answer<F: Future<Output = ()>>(
        &self,
        bytes: &[u8],
        datagram: bool,
        refused: impl FnOnce(Refused) -> F,
    ) -> Option<Vec<u8>> {
        let mut request = Message::from_vec(bytes)
            .ok()
            .filter(|request| request.metadata.message_type == MessageType::Query)?;
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        let reply = match request.queries.as_slice() {
            [query] if request.metadata.op_code == OpCode::Query && query.query_class == DNSClass::IN => {
                self.reply(query, refused).await
            }
            _ => Reply::empty(ResponseCode::NotImp),
        };
        response.metadata.recursion_desired = request.metadata.recursion_desired;
        response.metadata.recursion_available = true;
        response.metadata.response_code = reply.code;
        response.queries.extend(request.queries.drain(..).next());
        if let Some(query) = response.queries.first() {
            response.answers = reply
                .records
                .into_iter()
                .map(|data| Record::from_rdata(query.name.clone(), reply.ttl, data))
                .collect();
        }
        if request.edns.is_some() {
            response.edns.insert(Edns::new()).set_max_payload(1232);
        }
        let bytes = response.to_vec().ok()?;
        if datagram && bytes.len() > request.max_payload().into() {
            response.truncate().to_vec().ok()
        } else {
            Some(bytes)
        }
    }

    async fn reply<F: Future<Output = ()>>(
        &self,
        query: &Query,
        refused: impl FnOnce(Refused) -> F,
    ) -> Reply {
        let (text, kind) = (query.name.to_ascii(), query.query_type);
        let Ok(name) = text.parse::<Name>() else {
            refused(Refused {
                name: clipped(text.as_bytes(), 255),
                kind,
                decision: Decision::denied(Reason::Builtin(Builtin::BAD_NAME)),
            })
            .await;
            return Reply::empty(ResponseCode::NXDomain);
        };
        if name.is_localhost() || name.as_str().ends_with(".localhost") {
            let addresses = [RData::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
            return Reply::of(addresses.into_iter().filter(|data| data.record_type() == kind).collect());
        }
        // HTTPS and SVCB records would start an encrypted hello, which hides the name that we check.
        if matches!(
            kind,
            RecordType::HTTPS | RecordType::SVCB | RecordType::ANY | RecordType::AXFR | RecordType::IXFR
        ) {
            return Reply::of(Vec::new());
        }
        let host = if kind == RecordType::SRV { service_host(&name) } else { None };
        let decision = self.network.best_for(host.as_ref().unwrap_or(&name), self.audit);
        let passes = decision.outcome.passes();
        let is_asked_by_rule = decision.outcome == Outcome::Ask && matches!(decision.reason, Reason::Rule(_));
        let base = self.before_search_domain(&name).filter(|_| !passes && !is_asked_by_rule);
        let harmless =
            base.as_ref().is_some_and(|base| self.network.best_for(base, self.audit).outcome.passes());
        // `db.corp.lan` may well be the name that was meant, unless `db` is allowed.
        let base = base.filter(|base| harmless || base.as_str().contains('.'));
        if decision.outcome != Outcome::Allow && !harmless {
            refused(Refused { name: name.to_string(), kind, decision }).await;
        }
        if passes {
            self.real(&name, kind).await
        } else if kind == RecordType::PTR || base.is_some() || self.extends_allowed_name(&name) {
            Reply::empty(ResponseCode::NXDomain)
        } else {
            self.stand_in(&name, kind)
        }
    }

    async fn real(&self, name: &Name, kind: RecordType) -> Reply {
        let answer = self.resolver.lookup(name, kind).await;
        // Inside, these addresses are the run's own. A stand-in brings the connection to us.
        let is_local = |data: &RData| {
            data.ip_addr().map(|a| a.to_canonical()).is_some_and(|a| a.is_loopback() || a.is_unspecified())
        };
        if answer.records.iter().any(is_local)
            || (self.resolver.proxied && answer.code != ResponseCode::NoError)
        {
            return self.stand_in(name, kind);
        }
        let mut names = self.names.lock();
        answer
            .records
            .iter()
            .filter_map(RData::ip_addr)
            .for_each(|address| names.bind(address.to_canonical(), name));
        let ttl = answer.expires.saturating_duration_since(Instant::now()).as_secs() as u32;
        Reply { code: answer.code, records: answer.records.clone(), ttl }
    }

    fn stand_in(&self, name: &Name, kind: RecordType) -> Reply {
        Reply::of(
            (kind == RecordType::A).then(|| self.names.lock().stand_in(name).into()).into_iter().collect(),
        )
    }

    /// A stand-in for `api.example.com.corp.lan` would stop the client before it asks for the real name.
    fn before_search_domain(&self, name: &Name) -> Option<Name> {
        let starts = self
            .search
            .iter()
            .filter_map(|domain| name.as_str().strip_suffix(domain.as_str())?.strip_suffix('.'));
        starts.min_by_key(|start| start.len())?.parse().ok()
    }

    /// Whether it is an allowed name plus a suffix, as a search domain that we were not told of would give.
    fn extends_allowed_name(&self, name: &Name) -> bool {
        let text = name.as_str();
        let mut starts =
            text.match_indices('.').skip(1).take(8).filter_map(|(end, _)| text[..end].parse().ok());
        self.network.default == Action::Deny
            && starts.any(|start| self.network.best_for(&start, false).outcome == Outcome::Allow)
    }
}

impl Reply {
    fn of(records: Vec<RData>) -> Self {
        Self { code: ResponseCode::NoError, records, ttl: 0 }
    }

    fn empty(code: ResponseCode) -> Self {
        Self { code, records: Vec::new(), ttl: 0 }
    }
}

fn service_host(name: &Name) -> Option<Name> {
    let (service, rest) = name.as_str().strip_prefix('_')?.split_once('.')?;
    let host = rest.strip_prefix("_tcp.").or(rest.strip_prefix("_udp."))?;
    SERVICES.split_whitespace().any(|known| known == service).then(|| host.parse().ok())?
}
