//! One netlink request and its answer.

use std::{io, os::fd::AsFd};

use netlink_packet_core::{
    NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use rustix::net::{self, RecvFlags, SendFlags};

/// Returns the kernel's message, or `None` for a plain acknowledgement. It does not block: the kernel has queued
/// its answer by the time that `send` returns.
pub fn request<T: NetlinkSerializable + NetlinkDeserializable>(
    socket: impl AsFd,
    flags: u16,
    message: T,
) -> io::Result<Option<T>> {
    let mut message = NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = [0; 1024];
    message.serialize(&mut bytes[..message.buffer_len()]);
    net::send(&socket, &bytes[..message.buffer_len()], SendFlags::DONTWAIT)?;
    let (length, _) = net::recv(&socket, &mut bytes, RecvFlags::DONTWAIT)?;
    let answer = NetlinkMessage::<T>::deserialize(&bytes[..length])
        .map_err(|error| io::Error::other(error.to_string()))?;
    match answer.payload {
        NetlinkPayload::InnerMessage(answer) => Ok(Some(answer)),
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(None),
    }
}
