//! Netlink requests and their answers. Nothing here blocks: the kernel has queued its answer by the time that `send`
//! returns.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use netlink_packet_core::{
    NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

/// A socket of the current network namespace, for routing if there is no `protocol`.
pub fn open(protocol: Option<Protocol>) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, protocol)?)
}

/// Returns the kernel's message, or `None` for a plain acknowledgement.
pub fn request<T: NetlinkSerializable + NetlinkDeserializable>(
    socket: impl AsFd,
    flags: u16,
    message: T,
) -> io::Result<Option<T>> {
    send(&socket, [(flags, message)])?;
    receive(&socket)
}

/// Sends messages, each with its flags, in one datagram.
pub fn send<T: NetlinkSerializable>(
    socket: impl AsFd,
    messages: impl IntoIterator<Item = (u16, T)>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for (flags, message) in messages {
        let mut message =
            NetlinkMessage::new(NetlinkHeader::default(), NetlinkPayload::InnerMessage(message));
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let start = bytes.len();
        bytes.resize(start + message.buffer_len(), 0);
        message.serialize(&mut bytes[start..]);
    }
    Ok(net::send(&socket, &bytes, SendFlags::DONTWAIT).map(drop)?)
}

/// The next message, or `None` for a plain acknowledgement. `WouldBlock` if there is neither.
pub fn receive<T: NetlinkDeserializable>(socket: impl AsFd) -> io::Result<Option<T>> {
    let mut bytes = [0; 2048];
    let (length, _) = net::recv(&socket, &mut bytes, RecvFlags::DONTWAIT)?;
    let answer = NetlinkMessage::<T>::deserialize(&bytes[..length])
        .map_err(|error| io::Error::other(error.to_string()))?;
    match answer.payload {
        NetlinkPayload::InnerMessage(answer) => Ok(Some(answer)),
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(None),
    }
}

/// Drops unread answers, such as one that a killed process left on a socket that it shared.
pub fn discard_answers(socket: impl AsFd) {
    while net::recv(&socket, &mut [0], RecvFlags::DONTWAIT).is_ok() {}
}
