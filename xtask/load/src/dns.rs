//! Just enough DNS to ask for an A record and to give one.

use std::net::{Ipv4Addr, UdpSocket};

use crate::Result;

const HEADER: usize = 12;
const A_IN: [u8; 4] = [0, 1, 0, 1];
const TTL: u32 = 3600;

pub fn query(name: &str) -> Vec<u8> {
    let mut query = vec![0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.').chain([""]) {
        query.push(label.len() as u8);
        query.extend(label.as_bytes());
    }
    query.extend(A_IN);
    query
}

/// Whether the reply has the query's id, no error, and a record of that address.
pub fn is_answer(reply: &[u8], query: &[u8], address: Ipv4Addr) -> bool {
    reply.len() > query.len()
        && reply[..2] == query[..2]
        && reply[3] & 15 == 0
        && reply[query.len()..].windows(4).any(|bytes| bytes == address.octets())
}

pub fn serve(socket: &UdpSocket, address: Ipv4Addr) -> Result<()> {
    let mut buffer = [0; 1500];
    loop {
        let (length, client) = socket.recv_from(&mut buffer)?;
        if let Some(reply) = reply(&buffer[..length], address) {
            socket.send_to(&reply, client)?;
        }
    }
}

fn reply(query: &[u8], address: Ipv4Addr) -> Option<Vec<u8>> {
    let name_length = query.get(HEADER..)?.iter().position(|byte| *byte == 0)? + 1;
    let question = query.get(HEADER..HEADER + name_length + A_IN.len())?;
    let wants_address = question.ends_with(&A_IN);
    let mut reply =
        [&query[..2], &[0x81, 0x80, 0, 1, 0, wants_address.into(), 0, 0, 0, 0], question].concat();
    if wants_address {
        reply.extend(
            [&[0xc0, HEADER as u8][..], &A_IN, &TTL.to_be_bytes(), &[0, 4], &address.octets()].concat(),
        );
    }
    Some(reply)
}
