//! A name server for every name.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};
use parking_lot::Mutex;

use super::Internet;
use crate::address::{DNS, OTHER_DNS, WEB};

/// A name that no test has set has one record: an A for [`WEB`]. Every TTL is one second.
#[derive(Default)]
pub struct Dns {
    zone: Mutex<HashMap<String, Result<Vec<RData>, ResponseCode>>>,
    delays: Mutex<HashMap<RecordType, Duration>>,
    queries: Mutex<Vec<Query>>,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// In lower case, with no final dot.
    pub name: String,
    pub kind: RecordType,
    /// The whole message.
    pub bytes: Vec<u8>,
}

impl Dns {
    /// Gives the name these addresses, in this order, and nothing else.
    pub fn set(&self, name: &str, addresses: &[&str]) {
        let record = |text: &&str| RData::from(text.parse::<IpAddr>().unwrap());
        self.set_records(name, addresses.iter().map(record).collect());
    }

    pub fn alias(&self, name: &str, target: &str) {
        self.set_records(name, vec![RData::CNAME(CNAME(Self::name(target)))]);
    }

    pub fn set_records(&self, name: &str, records: Vec<RData>) {
        self.zone.lock().insert(name.into(), Ok(records));
    }

    pub fn fail(&self, name: &str, code: ResponseCode) {
        self.zone.lock().insert(name.into(), Err(code));
    }

    /// Holds back every answer of this type over UDP.
    pub fn delay(&self, kind: RecordType, by: Duration) {
        self.delays.lock().insert(kind, by);
    }

    pub fn queries(&self) -> Vec<Query> {
        self.queries.lock().clone()
    }

    /// A name as records hold it.
    pub fn name(text: &str) -> Name {
        Name::from_ascii(format!("{text}.")).unwrap()
    }

    fn answer(&self, bytes: &[u8]) -> Option<(Vec<u8>, Option<Duration>)> {
        let request = Message::from_vec(bytes).ok()?;
        let question = request.queries.first()?;
        let (mut name, kind) = (question.name().clone(), question.query_type());
        self.queries.lock().push(Query { name: key(&name), kind, bytes: bytes.into() });

        let mut reply = Message::response(request.metadata.id, OpCode::Query);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(question.clone());
        for _alias in 0..8 {
            let usual = || Ok(vec![RData::from(WEB.parse::<IpAddr>().unwrap())]);
            let records = self.zone.lock().get(&key(&name)).cloned().unwrap_or_else(usual);
            let records = records.unwrap_or_else(|code| {
                reply.metadata.response_code = code;
                vec![]
            });
            let wanted =
                records.iter().filter(|data| [kind, RecordType::CNAME].contains(&data.record_type()));
            reply.add_answers(wanted.map(|data| Record::from_rdata(name.clone(), 1, data.clone())));
            let Some(RData::CNAME(target)) = records.first() else { break };
            name = target.0.clone();
        }
        Some((reply.to_vec().ok()?, self.delays.lock().get(&kind).copied()))
    }
}

pub(super) fn serve(internet: &Internet) {
    for address in [DNS, OTHER_DNS] {
        let (dns, socket) =
            (internet.dns.clone(), internet.machine.enter(|| UdpSocket::bind((address, 53))).unwrap());
        socket.set_nonblocking(true).unwrap();
        internet.runtime.spawn(async move {
            let socket = Arc::new(tokio::net::UdpSocket::from_std(socket).unwrap());
            let mut buffer = [0; 4096];
            while let Ok((length, client)) = socket.recv_from(&mut buffer).await {
                let Some((reply, delay)) = dns.answer(&buffer[..length]) else { continue };
                let socket = socket.clone();
                tokio::spawn(async move {
                    if let Some(delay) = delay {
                        tokio::time::sleep(delay).await;
                    }
                    socket.send_to(&reply, client).await
                });
            }
        });
    }
    let dns = internet.dns.clone();
    internet.tcp(53, move |mut stream| {
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut query)?;
            let Some((reply, _)) = dns.answer(&query) else { return Ok(()) };
            stream.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat())?;
        }
    });
}

fn key(name: &Name) -> String {
    name.to_ascii().trim_end_matches('.').to_lowercase()
}
