//! The gateway's side of a hand-off.

use std::{
    net::{SocketAddr, TcpListener, UdpSocket},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use anyhow::Result;
use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray, RingBuf};
use parking_lot::Mutex;

use super::{Handoff, abi, from_abi, pod, to_abi};
use crate::{audit::Protocol, net::PortSet, os::channel::Channel};

pub struct Capture {
    pub maps: Maps,
    pub drops: Drops,
    pub identify: Channel,
    pub listeners: Vec<(TcpListener, UdpSocket)>,
}

pub struct Maps {
    origins: HashMap<MapData, abi::Source, abi::Origin>,
    host_ports: Mutex<Array<MapData, abi::PortBits>>,
}

/// Reports of the packets that the filter dropped.
pub struct Drops {
    ring: RingBuf<MapData>,
    lost: PerCpuArray<MapData, u64>,
    lost_seen: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Origin {
    pub destination: SocketAddr,
    pub protocol: Protocol,
    /// 0 when the kernel could not tell.
    pub pid: u32,
    pub comm: [u8; 16],
}

impl Capture {
    pub fn open(handoff: Handoff) -> Result<Self> {
        let map = |descriptor: OwnedFd| MapData::from_fd(descriptor).and_then(Map::from_map_data);
        let [origins, host_ports, ring, lost] = handoff.maps.map(map);
        let mut drops = Drops { ring: ring?.try_into()?, lost: lost?.try_into()?, lost_seen: 0 };
        drops.take_lost();
        Ok(Self {
            maps: Maps { origins: origins?.try_into()?, host_ports: Mutex::new(host_ports?.try_into()?) },
            drops,
            identify: handoff.identify.into(),
            listeners: handoff.listeners.into_iter().map(|[tcp, udp]| (tcp.into(), udp.into())).collect(),
        })
    }
}

impl Maps {
    /// Where the socket at `peer` was headed. `protocol` is `abi::TCP` or `abi::UDP`.
    pub fn origin(&self, peer: SocketAddr, protocol: u16) -> Option<Origin> {
        self.origins
            .get(&abi::Source { address: to_abi(peer.ip()), port: peer.port(), protocol }, 0)
            .ok()
            .map(Origin::from)
    }

    /// Has connections to these ports of loopback sent to the gateway too.
    pub fn set_host_ports(&self, ports: &PortSet) -> Result<()> {
        let mut bits: abi::PortBits = [0; _];
        for port in ports.ranges().iter().cloned().flatten() {
            bits[usize::from(port / 8)] |= 1 << (port % 8);
        }
        Ok(self.host_ports.lock().set(0, bits, 0)?)
    }
}

impl Drops {
    pub fn take(&mut self) -> Option<Origin> {
        pod::origin_from(&self.ring.next()?).map(Origin::from)
    }

    /// How many reports did not fit in the ring since the last call.
    pub fn take_lost(&mut self) -> u64 {
        let total = self.lost.get(&0, 0).map_or(self.lost_seen, |counts| counts.iter().sum());
        total - std::mem::replace(&mut self.lost_seen, total)
    }
}

impl AsFd for Drops {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl From<abi::Origin> for Origin {
    fn from(origin: abi::Origin) -> Self {
        let protocol = match origin.protocol {
            abi::TCP => Protocol::Tcp,
            abi::UDP => Protocol::Udp,
            1 | 58 => Protocol::Icmp,
            _ => Protocol::Raw,
        };
        Self {
            destination: (from_abi(origin.address), origin.port).into(),
            protocol,
            pid: origin.pid,
            comm: origin.comm,
        }
    }
}
