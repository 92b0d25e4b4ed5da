//! Runs as root: loads the programs, attaches them to a cgroup, and opens the listeners.

use std::{
    net::{IpAddr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result, bail, ensure};
use aya::{Ebpf, EbpfLoader, maps::Map, programs::Program};
use rustix::{
    io::Errno,
    mount::{MountFlags, mount},
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
};

use super::{Handoff, abi, from_abi, to_abi};
use crate::os::raw;

static OBJECT: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/capture/programs.o"));

/// Each program with its `enum bpf_attach_type`. The filter is first, so a half-done install lets nothing out.
const PROGRAMS: [(&str, u32); 10] = [
    ("egress", 1),
    ("handshake", 3),
    ("getpeername4", 29),
    ("getpeername6", 30),
    ("recvmsg4", 19),
    ("recvmsg6", 20),
    ("sendmsg4", 14),
    ("sendmsg6", 15),
    ("connect4", 10),
    ("connect6", 11),
];
const BPF_PROG_ATTACH: u32 = 8;
const BPF_F_ALLOW_MULTI: u32 = 2;
/// Less than `ORIGINS` holds.
const BACKLOG: i32 = 4096;

/// The loader spends 20 ms parsing the kernel's types, which our programs don't use. Call this in a
/// private mount namespace to have it find none.
pub fn hide_kernel_types() {
    let _ = mount("none", "/sys/kernel/btf", "tmpfs", MountFlags::RDONLY, None);
}

/// Call it from the network namespace to be captured, and from outside `cgroup`: a socket keeps the
/// cgroup that made it. The programs stay for as long as the cgroup does, whatever becomes of us.
pub fn install(cgroup: BorrowedFd, own: &[IpAddr], identify: OwnedFd) -> Result<Handoff> {
    ensure!(own.len() <= abi::OWN_ADDRESSES, "it has more than {} addresses", abi::OWN_ADDRESSES);
    let settings =
        abi::Settings { own: std::array::from_fn(|index| own.get(index).copied().map_or([0; 4], to_abi)) };
    let listeners = listeners()?;
    let mut ebpf = EbpfLoader::new()
        .override_global("SETTINGS", &settings, true)
        .load(OBJECT)
        .context("creating the eBPF maps")?;
    for (name, attach_type) in PROGRAMS {
        let program = load(&mut ebpf, name).with_context(|| format!("loading the eBPF program {name}"))?;
        // Not by link, as aya would: a link goes when its owner is killed.
        let attributes = [cgroup.as_raw_fd() as u32, program as u32, attach_type, BPF_F_ALLOW_MULTI];
        raw::bpf(BPF_PROG_ATTACH, attributes).with_context(|| format!("BPF_PROG_ATTACH of {name}"))?;
    }
    let map = |name| match ebpf.map(name) {
        Some(Map::LruHashMap(map) | Map::Array(map) | Map::RingBuf(map) | Map::PerCpuArray(map)) => {
            Ok(map.fd().as_fd().try_clone_to_owned()?)
        }
        _ => bail!("the eBPF object has no map {name}"),
    };
    Ok(Handoff {
        maps: [map("ORIGINS")?, map("HOST_PORTS")?, map("DROPS")?, map("LOST")?],
        identify,
        listeners,
    })
}

fn load(ebpf: &mut Ebpf, name: &str) -> Result<i32> {
    let program = ebpf.program_mut(name).context("it is not in the object")?;
    match program {
        Program::CgroupSkb(program) => program.load()?,
        Program::CgroupSockAddr(program) => program.load()?,
        Program::SockOps(program) => program.load()?,
        _ => bail!("it is of an unexpected type"),
    }
    Ok(program.fd()?.as_fd().as_raw_fd())
}

fn listeners() -> Result<Vec<[OwnedFd; 2]>> {
    let mut listeners = Vec::new();
    for address in [abi::LISTENER_V4, abi::LISTENER_V6].map(from_abi) {
        match listen(SocketAddr::new(address, abi::LISTENER_PORT)) {
            // Where IPv6 is switched off, the programs' redirection fails, as the connection itself would.
            Err(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) if address.is_ipv6() => {}
            pair => listeners.push(pair.with_context(|| format!("listening on {address} inside"))?),
        }
    }
    Ok(listeners)
}

fn listen(address: SocketAddr) -> rustix::io::Result<[OwnedFd; 2]> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let open = |kind| net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None);
    let (tcp, udp) = (open(SocketType::STREAM)?, open(SocketType::DGRAM)?);
    // Accepted sockets inherit these, which saves two calls on each connection.
    sockopt::set_tcp_nodelay(&tcp, true)?;
    sockopt::set_tcp_congestion(&tcp, "reno")?;
    sockopt::set_socket_reuseaddr(&tcp, true)?;
    net::bind(&tcp, &address)?;
    net::listen(&tcp, BACKLOG)?;
    net::bind(&udp, &address)?;
    Ok([tcp, udp])
}
