//! Loads the eBPF programs, attaches them to a cgroup, and opens the listeners.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result, bail, ensure};
use aya::{
    Ebpf, EbpfLoader,
    maps::{HashMap, Map, SkStorage},
    programs::{CgroupAttachMode, CgroupSockopt, Program, ProgramInfo},
};
use rustix::{
    io::Errno,
    mount::{MountFlags, mount},
};

use super::listeners;
use crate::{
    jailer::{
        ebpf::{abi, from_abi, to_abi},
        handoff::{Controls, Handoff},
    },
    os::{Traced, raw, socket_table::SocketTable},
};

static OBJECT: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("CARGO_MANIFEST_DIR"), "/src/jailer/ebpf/programs.o"));

/// Each program with its `enum bpf_attach_type`. The filter is first, so a half-done install lets nothing out.
const PROGRAMS: [(&str, u32); 11] = [
    ("osh_egress", 1),
    ("osh_handshake", 3),
    ("osh_peername4", 29),
    ("osh_peername6", 30),
    ("osh_recvmsg4", 19),
    ("osh_recvmsg6", 20),
    ("osh_sendmsg4", 14),
    ("osh_sendmsg6", 15),
    ("osh_connect4", 10),
    ("osh_connect6", 11),
    ("osh_ingress", 0),
];
const BPF_PROG_DETACH: u32 = 9;
const BPF_PROG_ATTACH: u32 = 8;
const BPF_F_ALLOW_MULTI: u32 = 2;

/// What the programs are attached to.
pub enum Subject<'a> {
    Run,
    /// A container that may answer datagrams on any port.
    NewContainer,
    /// A container that may answer datagrams on these ports.
    RunningContainer(&'a [u16]),
}

/// The loader spends 20 ms parsing the kernel's types, which our programs don't use. Call this in a
/// private mount namespace to have it find none.
pub fn hide_kernel_types() {
    mount("none", "/sys/kernel/btf", "tmpfs", MountFlags::RDONLY, None).traced("hiding the kernel's BTF");
}

/// Call it from the network namespace to be captured, and from outside `cgroup`: a socket keeps the
/// cgroup that made it. The programs stay for as long as the cgroup does, whatever becomes of us.
///
/// `own_addresses` are the namespace's, besides loopback. Once the programs are in place, `sort` is given a way to
/// mark a socket as one that was accepted.
pub fn install(
    cgroup: BorrowedFd,
    subject: &Subject,
    own_addresses: &[IpAddr],
    identify: OwnedFd,
    sort: impl FnOnce(&mut dyn FnMut(&OwnedFd) -> Result<()>) -> Result<()>,
) -> Result<Handoff> {
    let (settings, container, listeners) = (subject.settings()?, !matches!(subject, Subject::Run), listen()?);
    let mut loader = EbpfLoader::new();
    if !container {
        loader.map_max_entries("PEERS", 1);
    }
    let mut ebpf =
        loader.override_global("SETTINGS", &settings, true).load(OBJECT).context("creating the eBPF maps")?;
    let mut local = HashMap::<_, abi::Address, u8>::try_from(
        ebpf.map_mut("LOCAL").context("the eBPF object has no map LOCAL")?,
    )?;
    // The kernel reads an unspecified destination as loopback.
    let localhost = [
        Ipv4Addr::LOCALHOST.into(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::LOCALHOST.into(),
        Ipv6Addr::UNSPECIFIED.into(),
    ];
    for (address, kind) in own_addresses
        .iter()
        .map(|own| (*own, abi::OWN))
        .chain(localhost.map(|address| (address, abi::LOCALHOST)))
    {
        local.insert(&to_abi(address), &kind, 0).context("it has more than 60 addresses")?;
    }
    // Those of a jailer that died keep the container closed until ours are in place.
    let earlier = if container { loaded() } else { Vec::new() };
    for (name, attach_type) in &PROGRAMS[..PROGRAMS.len() - usize::from(!container)] {
        let program = load(&mut ebpf, name).with_context(|| format!("loading the eBPF program {name}"))?;
        // Not by link, as aya would: a link goes when its owner is killed.
        let attributes = [cgroup.as_raw_fd() as u32, program as u32, *attach_type, BPF_F_ALLOW_MULTI];
        raw::bpf(BPF_PROG_ATTACH, attributes).with_context(|| format!("BPF_PROG_ATTACH of {name}"))?;
    }
    detach(cgroup, earlier)?;
    let mut sockets =
        SkStorage::try_from(ebpf.map_mut("SOCKETS").context("the eBPF object has no map SOCKETS")?)?;
    sort(&mut |socket| {
        Ok(sockets.insert(socket, &abi::Origin { protocol: abi::INBOUND, ..Default::default() }, 0)?)
    })?;
    let map = |name| match ebpf.map(name) {
        Some(Map::LruHashMap(map) | Map::Array(map) | Map::RingBuf(map) | Map::PerCpuArray(map)) => {
            Ok(map.fd().as_fd().try_clone_to_owned()?)
        }
        _ => bail!("the eBPF object has no map {name}"),
    };
    Ok(Handoff {
        controls: Controls::Ebpf {
            maps: [map("ORIGINS")?, map("HOST_PORTS")?, map("DROPS")?, map("LOST")?],
            identify,
        },
        listeners,
        socket_table: SocketTable::open().traced("opening sock_diag"),
    })
}

/// Whether the programs of `cgroup` would see all these sockets. A socket stays in the cgroup in which it
/// was made, wherever its process goes.
pub fn governs(cgroup: BorrowedFd, sockets: &[OwnedFd]) -> Result<bool> {
    if sockets.is_empty() {
        return Ok(true);
    }
    let mut ebpf = Ebpf::load(OBJECT).context("creating the eBPF maps")?;
    let program: &mut CgroupSockopt =
        ebpf.program_mut("osh_member").context("the eBPF object has no osh_member")?.try_into()?;
    program.load().context("loading the eBPF program osh_member")?;
    // By link, which goes with `ebpf`.
    program.attach(cgroup, CgroupAttachMode::default()).context("attaching osh_member")?;
    Ok(sockets.iter().all(|socket| raw::socket_option(socket.as_fd(), abi::MEMBER_OPTION).is_ok()))
}

/// Takes our programs off a cgroup, and no others. False if it had none.
pub fn uninstall(cgroup: BorrowedFd) -> Result<bool> {
    detach(cgroup, loaded())
}

/// Every program of ours in the kernel, each with its place in `PROGRAMS`.
fn loaded() -> Vec<(usize, ProgramInfo)> {
    let ours = |program: ProgramInfo| {
        Some((PROGRAMS.iter().position(|(name, _)| program.name() == name.as_bytes())?, program))
    };
    // One that is unloaded meanwhile gives an error.
    aya::programs::loaded_programs().flatten().filter_map(ours).collect()
}

fn detach(cgroup: BorrowedFd, mut programs: Vec<(usize, ProgramInfo)>) -> Result<bool> {
    programs.sort_by_key(|(index, _)| std::cmp::Reverse(*index));
    let mut found = false;
    for (index, program) in programs.iter().filter_map(|(index, program)| Some((*index, program.fd().ok()?)))
    {
        let attributes =
            [cgroup.as_raw_fd() as u32, program.as_fd().as_raw_fd() as u32, PROGRAMS[index].1, 0];
        match raw::bpf(BPF_PROG_DETACH, attributes) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            result => found = result.map(|()| true).context("BPF_PROG_DETACH")?,
        }
    }
    Ok(found)
}

impl Subject<'_> {
    fn settings(&self) -> Result<abi::Settings> {
        let ports = match self {
            Self::Run => &[][..],
            Self::NewContainer => &[abi::ANY_PORT],
            Self::RunningContainer(ports) => ports,
        };
        ensure!(
            ports.len() <= abi::UDP_PORTS,
            "it publishes more than {} UDP ports; attach it by the hook",
            abi::UDP_PORTS
        );
        Ok(abi::Settings {
            container: (!matches!(self, Self::Run)).into(),
            udp_ports: std::array::from_fn(|index| ports.get(index).copied().unwrap_or(0)),
        })
    }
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

fn listen() -> Result<Vec<[OwnedFd; 2]>> {
    let mut pairs = Vec::new();
    for address in [abi::LISTENER_V4, abi::LISTENER_V6].map(from_abi) {
        let place = SocketAddr::new(address, abi::LISTENER_PORT);
        let pair =
            listeners::tcp(place, |_| Ok(())).and_then(|tcp| Ok([tcp, listeners::udp(place, |_| Ok(()))?]));
        match pair.as_ref().err().and_then(Errno::from_io_error) {
            // Where IPv6 is switched off, the programs' redirection fails, as the connection itself would.
            Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) if address.is_ipv6() => {}
            Some(Errno::ADDRINUSE) => bail!(
                "port {} inside is taken, which most likely means that it is attached already",
                abi::LISTENER_PORT
            ),
            _ => pairs.push(pair.with_context(|| format!("listening on {address} inside"))?),
        }
    }
    Ok(pairs)
}
