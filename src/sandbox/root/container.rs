//! Puts the kernel programs on a container's cgroup, and takes them off.

use std::{
    fs::{self, File},
    io::Read,
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    net::{self, AddressFamily, Shutdown, SocketType, sockopt},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use super::{Caller, Informer, vetting};
use crate::{
    capture::{self, Wall},
    os::{self, cgroup, channel::Channel, raw},
    sandbox::protocol::{Attachment, Built},
};

pub(super) fn keep(channel: &Channel, caller: &Caller, attachment: &Attachment) -> Result<()> {
    let place = vetting::own_cgroup(attachment.pid, caller.pid)?;
    let mut target = open(attachment.pid as u32).context("it has ended")?;
    // A container that is still being made has its runtime's privileges; its settings were checked instead.
    if !attachment.at_start {
        vetting::check_processes(&place)?;
    }
    let (name, folder) = (place.name.display().to_string(), File::open(&place.folder)?);
    let (informer, identify) = Informer::new(&name)?;
    let home = File::open("/proc/self/ns/net")?;
    setns(&target, CloneFlags::CLONE_NEWNET).context("joining its network (setns)")?;
    let own = os::own_addresses()?.into_iter().filter(|address| !address.is_loopback()).collect();
    let wall = Wall {
        own,
        container: Some(if attachment.at_start { None } else { Some(attachment.udp_ports.clone()) }),
    };
    let handoff = capture::install(folder.as_fd(), &wall, identify, |mark_inbound| {
        if attachment.at_start { Ok(()) } else { sort_sockets(&place.folder, mark_inbound) }
    });
    setns(&home, CloneFlags::CLONE_NEWNET)?;
    let built = Built {
        init: 0,
        cgroup: name,
        cgroup_folder: place.folder.clone(),
        resolver: resolver_settings(attachment.pid).unwrap_or_default(),
    };
    channel.answer(Ok(built), &handoff?.descriptors())?;

    loop {
        match os::wait_readable([
            Some(channel.as_fd()),
            Some(target.as_fd()),
            Some(informer.channel.as_fd()),
        ])? {
            [true, ..] => return Ok(()),
            [_, true, _] => {
                std::thread::sleep(std::time::Duration::from_millis(20));
                let Some(next) =
                    cgroup::members(&place.folder).unwrap_or_default().into_iter().find_map(open)
                else {
                    return Ok(());
                };
                target = next;
            }
            _ => informer.answer(),
        }
    }
}

/// Whether there was anything to take off.
pub(super) fn release(folder: &Path) -> Result<bool> {
    ensure!(!super::cgroup::is_ours(folder), "that is a run, which can't be detached");
    capture::uninstall(File::open(folder)?.as_fd())
}

/// The filter is in place, and holds every connection made before it. Those that came in may go on. Those
/// that went out were never judged: they are reset, so that their programs connect again and don't hang.
fn sort_sockets(cgroup: &Path, mark_inbound: &mut dyn FnMut(&OwnedFd) -> Result<()>) -> Result<()> {
    let port = |socket: &OwnedFd| Some(SocketAddr::try_from(net::getsockname(socket).ok()?).ok()?.port());
    let ours = raw::network_of(net::socket(AddressFamily::INET, SocketType::DGRAM, None)?.as_fd())?;
    let mut streams = Vec::new();
    for socket in cgroup::members(cgroup)?.into_iter().flat_map(sockets_of) {
        let (family, kind) = (sockopt::socket_domain(&socket)?, sockopt::socket_type(&socket)?);
        ensure!(
            family != AddressFamily::PACKET,
            "it has a packet socket open; it stays closed until `openshell detach`"
        );
        if family == AddressFamily::INET || family == AddressFamily::INET6 {
            ensure!(
                raw::network_of(socket.as_fd())? == ours,
                "it holds a socket of another network; it stays closed until `openshell detach`"
            );
            streams.extend((kind == SocketType::STREAM).then_some(socket));
        }
    }
    let (listeners, connections): (Vec<_>, Vec<_>) =
        streams.iter().partition(|socket| sockopt::socket_acceptconn(socket) == Ok(true));
    let listening: Vec<_> = listeners.into_iter().filter_map(port).collect();
    for socket in connections {
        let local = net::getsockname(socket).ok().and_then(|address| SocketAddr::try_from(address).ok());
        let peer =
            net::getpeername(socket).ok().flatten().and_then(|address| SocketAddr::try_from(address).ok());
        match local.zip(peer) {
            Some((local, _)) if listening.contains(&local.port()) => mark_inbound(socket)?,
            Some((local, peer)) if !local.ip().to_canonical().is_loopback() && local.ip() != peer.ip() => {
                let _ = net::connect_unspec(socket).or_else(|_| net::shutdown(socket, Shutdown::Both));
            }
            _ => {}
        }
    }
    Ok(())
}

fn sockets_of(pid: u32) -> Vec<OwnedFd> {
    let Some((process, entries)) = open(pid).zip(fs::read_dir(format!("/proc/{pid}/fd")).ok()) else {
        return Vec::new();
    };
    let sockets = entries.flatten().filter(|entry| {
        fs::read_link(entry.path()).is_ok_and(|name| name.to_string_lossy().starts_with("socket:"))
    });
    let copies = sockets.filter_map(|entry| {
        pidfd_getfd(&process, entry.file_name().to_str()?.parse().ok()?, PidfdGetfdFlags::empty()).ok()
    });
    copies.filter(|copy| sockopt::socket_type(copy).is_ok()).collect()
}

fn open(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()
}

/// The container's resolv.conf, with no link followed out of its root.
fn resolver_settings(pid: i32) -> Option<String> {
    let root = File::open(format!("/proc/{pid}/root")).ok()?;
    let found =
        rustix::fs::openat2(root, "etc/resolv.conf", OFlags::PATH, Mode::empty(), ResolveFlags::IN_ROOT)
            .ok()?;
    let (found, mut text) = (File::from(found), String::new());
    let path = found
        .metadata()
        .ok()?
        .is_file()
        .then(|| format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&found)))?;
    File::open(path).ok()?.take(1 << 14).read_to_string(&mut text).ok().map(|_| text)
}
