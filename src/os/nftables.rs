//! The few nftables statements that OpenShell uses, for one table of the `inet` family.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    os::fd::AsFd,
};

use netlink_packet_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE};
pub use netlink_packet_netfilter::nftables::InetHookNumber as HookPoint;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    nftables::{
        ChainAttribute, ChainMessage, Cmp, DataAttribute, Expressions, Hook, HookNumber, Immediate, Meta,
        MetaKey, NfTablesMessage, Operator, Payload, Register, RuleAttribute, RuleMessage, TableAttribute,
        TableMessage, Verdict, VerdictAttribute,
    },
    none::ControlMessage,
};

use super::netlink;

const TABLE: &str = "openshell";
/// So many changes fit in a socket's default send buffer.
const BATCH: usize = 256;

// From linux/netfilter/nf_tables.h.
const NFTA_TPROXY_FAMILY: u16 = 1;
const NFTA_TPROXY_REG_ADDR: u16 = 2;
const NFTA_TPROXY_REG_PORT: u16 = 3;
const NFTA_LOG_GROUP: u16 = 1;

pub type Change = NfTablesMessage;

/// Conditions, which all have to hold, and then what to do.
#[derive(Default)]
pub struct Rule(Vec<Expressions>);

pub fn new_table() -> Change {
    Change::NewTable(TableMessage { attributes: vec![TableAttribute::Name(TABLE.into())] })
}

/// A chain with a `hook` sees every packet there, and accepts those that no rule decides.
pub fn new_chain(name: &str, hook: Option<HookPoint>) -> Change {
    let mut attributes = vec![ChainAttribute::Table(TABLE.into()), ChainAttribute::Name(name.into())];
    attributes.extend(
        hook.map(|point| {
            ChainAttribute::Hook(vec![Hook::Number(HookNumber::Inet(point)), Hook::Priority(0)])
        }),
    );
    Change::NewChain(ChainMessage { attributes })
}

pub fn flush_chain(name: &str) -> Change {
    Change::DeleteRule(RuleMessage { attributes: rule_place(name) })
}

/// Up to `BATCH` changes apply together or not at all.
pub fn apply(socket: impl AsFd, changes: &[Change]) -> io::Result<()> {
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, libc::NFNL_SUBSYS_NFTABLES as u16);
    let bracket = |control| (0, NetfilterMessage::new(header.clone(), control));
    let message = |change: &Change| {
        let flags = if matches!(change, Change::DeleteRule(_)) { 0 } else { NLM_F_CREATE | NLM_F_APPEND };
        (flags, NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0), change.clone()))
    };
    for batch in changes.chunks(BATCH) {
        netlink::discard_answers(&socket);
        let (begin, end) = (bracket(ControlMessage::BatchBegin), bracket(ControlMessage::BatchEnd));
        netlink::send(&socket, [begin].into_iter().chain(batch.iter().map(message)).chain([end]))?;
        // The kernel answers only to report an error.
        match netlink::receive::<NetfilterMessage>(&socket) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Conditions.
impl Rule {
    pub fn protocol(self, number: u8) -> Self {
        self.meta(MetaKey::L4Proto).compare(Operator::Equal, &[number])
    }

    pub fn other_protocol(self, number: u8) -> Self {
        self.meta(MetaKey::L4Proto).compare(Operator::NotEqual, &[number])
    }

    pub fn mark(self, mark: u32) -> Self {
        self.meta(MetaKey::Mark).compare(Operator::Equal, &mark.to_ne_bytes())
    }

    /// A TCP segment with ACK, and none of the rare flags above it.
    pub fn acknowledges(self) -> Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1)
            .compare(Operator::GreatherThanEqual, &[0x10])
            .compare(Operator::LessThanEqual, &[0x1f])
    }

    /// The answer to a SYN for a port that nothing listens on: RST and ACK, with the sequence number 0.
    pub fn refuses(self) -> Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1)
            .compare(Operator::Equal, &[0x14])
            .payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 4, 4)
            .compare(Operator::Equal, &[0; 4])
    }

    /// A program sent it, and not the kernel: only then has its socket an owner to load.
    pub fn sent_by_program(self) -> Self {
        self.meta(MetaKey::SocketUserId)
    }

    pub fn destination_ports(self, ports: RangeInclusive<u16>) -> Self {
        self.payload(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2)
            .compare(Operator::GreatherThanEqual, &ports.start().to_be_bytes())
            .compare(Operator::LessThanEqual, &ports.end().to_be_bytes())
    }

    pub fn destination(self, address: IpAddr) -> Self {
        self.destination_prefix(address, octets(address).len())
    }

    /// The destination starts with the first `bytes` of `address`.
    pub fn destination_prefix(self, address: IpAddr, bytes: usize) -> Self {
        self.meta(MetaKey::Nfproto)
            .compare(Operator::Equal, &[family(address)])
            .payload(libc::NFT_PAYLOAD_NETWORK_HEADER, if address.is_ipv4() { 16 } else { 24 }, bytes)
            .compare(Operator::Equal, &octets(address)[..bytes])
    }

    fn meta(self, key: MetaKey) -> Self {
        self.then(Expressions::Meta(vec![Meta::Key(key), Meta::DestinationRegister(Register::Reg1)]))
    }

    fn payload(self, base: i32, offset: u32, length: usize) -> Self {
        self.then(Expressions::Payload(vec![
            Payload::DestinationRegister(Register::Reg1),
            Payload::Base(base as u32),
            Payload::Offset(offset),
            Payload::Len(length as u32),
        ]))
    }

    fn compare(self, operator: Operator, value: &[u8]) -> Self {
        let value = Cmp::Data(DataAttribute::Value(value.into()));
        self.then(Expressions::Cmp(vec![Cmp::SourceRegister(Register::Reg1), Cmp::Op(operator), value]))
    }
}

/// Actions.
impl Rule {
    pub fn accept(self) -> Self {
        self.verdict(vec![VerdictAttribute::Code(Verdict::Other(libc::NF_ACCEPT as u32))])
    }

    pub fn drop(self) -> Self {
        self.verdict(vec![VerdictAttribute::Code(Verdict::Other(libc::NF_DROP as u32))])
    }

    pub fn go_to(self, chain: &str) -> Self {
        self.verdict(vec![VerdictAttribute::Code(Verdict::Goto), VerdictAttribute::Chain(chain.into())])
    }

    /// Gives a packet of the listener's family to it, unless the packet belongs to an ordinary connection.
    pub fn tproxy(self, listener: SocketAddr) -> Self {
        let number = |kind, value: u32| DefaultNla::new(kind, value.to_be_bytes().into());
        let attributes = vec![
            number(NFTA_TPROXY_FAMILY, family(listener.ip()).into()),
            number(NFTA_TPROXY_REG_ADDR, Register::Reg1.into()),
            number(NFTA_TPROXY_REG_PORT, Register::Reg2.into()),
        ];
        self.load(Register::Reg1, DataAttribute::Value(octets(listener.ip())))
            .load(Register::Reg2, DataAttribute::Value(listener.port().to_be_bytes().into()))
            .then(Expressions::Other { expression_type: "tproxy".into(), attributes })
    }

    /// Copies the packet to the socket that is bound to an NFLOG group.
    pub fn log(self, group: u16) -> Self {
        let attributes = vec![DefaultNla::new(NFTA_LOG_GROUP, group.to_be_bytes().into())];
        self.then(Expressions::Other { expression_type: "log".into(), attributes })
    }

    pub fn append_to(self, chain: &str) -> Change {
        let mut attributes = rule_place(chain);
        attributes.push(RuleAttribute::Expressions(self.0.into_iter().map(Into::into).collect()));
        Change::NewRule(RuleMessage { attributes })
    }

    fn verdict(self, verdict: Vec<VerdictAttribute>) -> Self {
        self.load(Register::Verdict, DataAttribute::Verdict(verdict))
    }

    fn load(self, register: Register, data: DataAttribute) -> Self {
        self.then(Expressions::Immediate(vec![
            Immediate::DestinationRegister(register),
            Immediate::Data(data),
        ]))
    }

    fn then(mut self, expression: Expressions) -> Self {
        self.0.push(expression);
        self
    }
}

fn rule_place(chain: &str) -> Vec<RuleAttribute> {
    vec![RuleAttribute::Table(TABLE.into()), RuleAttribute::Chain(chain.into())]
}

fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 }) as u8
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}
