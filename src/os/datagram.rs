//! Sockets that speak for addresses that are not theirs, and UDP replies from the address that was asked.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd},
};

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
};

/// The two ends of a datagram that was received.
#[derive(Debug, Clone, Copy)]
pub struct Ends {
    pub peer: SocketAddr,
    /// Known only on a socket that `report_destinations` was called on.
    local: Option<IpAddr>,
}

/// Sets `IP_TRANSPARENT`, which is one flag for both families.
pub fn make_transparent(socket: &impl AsFd) -> io::Result<()> {
    Ok(setsockopt(socket, sockopt::IpTransparent, &true)?)
}

/// Sets `SO_MARK`.
pub fn mark(socket: &impl AsFd, mark: u32) -> io::Result<()> {
    Ok(setsockopt(socket, sockopt::Mark, &mark)?)
}

pub fn report_destinations(socket: &impl AsFd, is_ipv6: bool) -> io::Result<()> {
    Ok(match is_ipv6 {
        true => setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &true),
        false => setsockopt(socket, sockopt::Ipv4PacketInfo, &true),
    }?)
}

pub fn receive(socket: &impl AsRawFd, buffer: &mut [u8]) -> io::Result<(usize, Ends)> {
    let (mut buffers, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(libc::in6_pktinfo));
    let message =
        recvmsg::<SockaddrStorage>(socket.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let local = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::Ipv4PacketInfo(info) => Some(info.ipi_addr.s_addr.to_ne_bytes().into()),
        ControlMessageOwned::Ipv6PacketInfo(info) => Some(info.ipi6_addr.s6_addr.into()),
        _ => None,
    });
    let peer = message.address.and_then(|address| {
        address.as_sockaddr_in().map(|v4| (*v4).into()).or(address.as_sockaddr_in6().map(|v6| (*v6).into()))
    });
    Ok((message.bytes, Ends { peer: peer.ok_or(io::ErrorKind::NotConnected)?, local }))
}

pub fn reply(socket: &impl AsRawFd, bytes: &[u8], ends: Ends) -> io::Result<usize> {
    let send = |control: &[ControlMessage]| {
        let peer = SockaddrStorage::from(ends.peer);
        sendmsg(socket.as_raw_fd(), &[IoSlice::new(bytes)], control, MsgFlags::empty(), Some(&peer))
    };
    Ok(match ends.local {
        None => send(&[]),
        Some(IpAddr::V4(local)) => {
            let source = libc::in_addr { s_addr: u32::from_ne_bytes(local.octets()) };
            let info = libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: source };
            send(&[ControlMessage::Ipv4PacketInfo(&info)])
        }
        Some(IpAddr::V6(local)) => {
            let info =
                libc::in6_pktinfo { ipi6_ifindex: 0, ipi6_addr: libc::in6_addr { s6_addr: local.octets() } };
            send(&[ControlMessage::Ipv6PacketInfo(&info)])
        }
    }?)
}
