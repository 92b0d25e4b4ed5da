//! The sockets that a container has open when it is attached. Call these from its network namespace.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rustix::{
    io::Errno,
    net::{self, AddressFamily, Shutdown, SocketType, sockopt},
    process::{PidfdGetfdFlags, pidfd_getfd},
};

use crate::{
    jailer::root::{container::open, ebpf},
    os::{Traced, cgroup, raw},
};

/// Refuses a container with a socket that the filter would never see.
pub fn check(cgroup: &Path) -> Result<()> {
    let ours = raw::network_of(net::socket(AddressFamily::INET, SocketType::DGRAM, None)?.as_fd())?;
    ensure!(all(cgroup, &[AddressFamily::PACKET])?.is_empty(), "it has a packet socket open");
    let sockets = all(cgroup, &[AddressFamily::INET, AddressFamily::INET6])?;
    for socket in &sockets {
        ensure!(sockopt::socket_type(socket)? != SocketType::RAW, "it has a raw socket open");
        ensure!(raw::network_of(socket.as_fd())? == ours, "it holds a socket of another network");
    }
    ensure!(
        ebpf::governs(File::open(cgroup)?.as_fd(), &sockets)?,
        "it holds a socket that was made outside its cgroup; start it in the cgroup, and don't move it there"
    );
    Ok(())
}

/// The filter is in place, and holds every connection made before it. Those that came in may go on. Those
/// that went out were never checked: they are reset, so that their programs connect again and don't hang.
pub fn keep_inbound_reset_outbound(
    cgroup: &Path,
    mark_inbound: &mut dyn FnMut(&OwnedFd) -> Result<()>,
) -> Result<()> {
    let local = |socket: &OwnedFd| SocketAddr::try_from(net::getsockname(socket).ok()?).ok();
    let peer = |socket: &OwnedFd| SocketAddr::try_from(net::getpeername(socket).ok()??).ok();
    let sockets = all(cgroup, &[AddressFamily::INET, AddressFamily::INET6])?;
    let (listeners, connections): (Vec<_>, Vec<_>) = sockets
        .iter()
        .filter(|socket| sockopt::socket_type(socket) == Ok(SocketType::STREAM))
        .partition(|socket| sockopt::socket_acceptconn(socket) == Ok(true));
    let listening: Vec<_> = listeners.into_iter().filter_map(local).collect();
    for socket in connections {
        let Some((local, peer)) = local(socket).zip(peer(socket)) else { continue };
        // One that was made since is the gateway's, though its peer reads as the address that it asked for.
        let stays_inside = local.ip().to_canonical().is_loopback() || local.ip() == peer.ip();
        let is_its_listener = |listener: &SocketAddr| {
            listener.port() == local.port() && (listener.ip().is_unspecified() || listener.ip() == local.ip())
        };
        if stays_inside {
            continue;
        } else if listening.iter().any(is_its_listener) {
            mark_inbound(socket)?;
        } else {
            net::connect_unspec(socket)
                .or_else(|_| net::shutdown(socket, Shutdown::Both))
                .traced("resetting a connection");
        }
    }
    Ok(())
}

/// A copy of each socket of these families. Only one that has gone meanwhile is passed over.
fn all(cgroup: &Path, families: &[AddressFamily]) -> Result<Vec<OwnedFd>> {
    let mut sockets = Vec::new();
    for (pid, process) in cgroup::members(cgroup)?.into_iter().filter_map(|pid| Some((pid, open(pid)?))) {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let numbers = entries
            .filter(|entry| {
                fs::read_link(entry.path()).is_ok_and(|name| name.to_string_lossy().starts_with("socket:"))
            })
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for number in numbers {
            let copy = match pidfd_getfd(&process, number, PidfdGetfdFlags::empty()) {
                Err(Errno::BADF | Errno::SRCH) => continue,
                copy => copy.with_context(|| format!("looking at a socket of process {pid}"))?,
            };
            if sockopt::socket_domain(&copy).is_ok_and(|family| families.contains(&family)) {
                sockets.push(copy);
            }
        }
    }
    Ok(sockets)
}
