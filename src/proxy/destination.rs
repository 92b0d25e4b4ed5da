//! Which host a stream is for: a guess from its address, until it names one.

use std::net::{IpAddr, SocketAddr};

use super::{connection::Connection, judge::Intent, report::Refusal, sniff::Opening};
use crate::{
    audit::Protocol,
    net::{Host, Name, Target},
    policy::{Builtin, Outcome, Reason},
};

/// Where a stream is headed before it has said anything.
#[derive(Clone)]
pub struct Destination {
    pub target: Target,
    /// The address that the client connected to. `None` in a tunnel, where names on the wire must be the target's.
    pub dialled: Option<IpAddr>,
}

impl Destination {
    /// With no name on the wire yet: the latest of the address's names that may pass, else the address itself.
    pub fn guess(connection: &Connection, address: SocketAddr) -> Destination {
        let (ip, port) = (address.ip(), address.port());
        let to = |host| Destination { target: Target { host, port }, dialled: Some(ip) };
        if ip.is_loopback() || ip.is_unspecified() {
            return to(Host::Name(Name::localhost()));
        }
        let names = connection.session.book.lock().names(ip).to_vec();
        let policy = connection.session.policy();
        let mut candidates = names.iter().cloned().map(Host::Name).chain([ip.into()]).map(to);
        let open = |destination: &Destination| {
            connection.decide(&policy, &destination.intent(Protocol::Connect)).outcome != Outcome::Deny
        };
        // A stand-in is nothing but its name.
        let real = names.first().is_none_or(|name| connection.session.gave_out(ip, name));
        let first = || to(names.first().cloned().map_or(ip.into(), Host::Name));
        if real { candidates.find(open).unwrap_or_else(first) } else { first() }
    }

    pub fn intent(&self, protocol: Protocol) -> Intent {
        Intent { target: self.target.clone(), protocol, request: None, dialled: self.dialled }
    }

    pub fn named(&self, name: &Name, protocol: Protocol) -> Intent {
        Intent {
            target: Target { host: Host::Name(name.clone()), port: self.target.port },
            ..self.intent(protocol)
        }
    }

    /// Logs the denial of a client that left before it spoke, as a port scanner does.
    pub fn abandoned(&self, connection: &Connection) {
        let decision = connection.decide(&connection.session.policy(), &self.intent(Protocol::Connect));
        if decision.outcome == Outcome::Deny {
            connection.refuse(&self.intent(Protocol::Tcp), decision.reason);
        }
    }

    /// What is to be judged, now that the client has spoken.
    pub fn on_the_wire(&self, connection: &Connection, opening: &Opening) -> Result<Intent, Refusal> {
        let refuse = |intent: &Intent, builtin| Err(connection.refuse(intent, Reason::Builtin(builtin)));
        match opening {
            Opening::Tls(Some(name)) => match self.named(name, Protocol::Tls) {
                intent if self.dialled.is_none() && intent.target != self.target => {
                    refuse(&intent, Builtin::MISMATCH)
                }
                intent => Ok(intent),
            },
            // A client sends no name when it was given an address, which then must be allowed as one.
            Opening::Tls(None) => {
                let host = self.dialled.map_or(self.target.host.clone(), Host::from);
                let bare =
                    Intent { target: Target { host, port: self.target.port }, ..self.intent(Protocol::Tls) };
                let by_address = matches!(bare.target.host, Host::Addr(_))
                    && (bare.target == self.target
                        || connection.decide(&connection.session.policy(), &bare).outcome.passes());
                Ok(if by_address { bare } else { self.intent(Protocol::Tcp) })
            }
            Opening::Crowded => refuse(&self.intent(Protocol::Tcp), Builtin::HELLOS),
            Opening::Malformed => refuse(&self.intent(Protocol::Tls), Builtin::MALFORMED),
            _ => Ok(self.intent(Protocol::Tcp)),
        }
    }
}
