//! The eBPF back end, as the gateway sees it: the maps that the kernel programs fill and read.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    os::fd::{AsFd, OwnedFd},
};

use anyhow::Result;
use aya::maps::{Array, HashMap, Map, MapData, PerCpuArray, RingBuf};
use parking_lot::Mutex;

use super::{Capture, Origin, ProcessId, Sender, protocol_of};
use crate::{
    jailer::ebpf::{abi, from_abi, pod, to_abi},
    net::PortSet,
};

pub struct EbpfCapture {
    origins: HashMap<MapData, abi::Source, abi::Origin>,
    host_ports: Mutex<Array<MapData, abi::PortBits>>,
    drops: Mutex<RingBuf<MapData>>,
    /// Counts the reports that did not fit in `drops`.
    lost: PerCpuArray<MapData, u64>,
    lost_seen: Mutex<u64>,
}

impl EbpfCapture {
    pub fn open(descriptors: [OwnedFd; 4]) -> Result<Self> {
        let map = |descriptor: OwnedFd| MapData::from_fd(descriptor).and_then(Map::from_map_data);
        let [origins, host_ports, drops, lost] = descriptors.map(map);
        let maps = Self {
            origins: origins?.try_into()?,
            host_ports: Mutex::new(host_ports?.try_into()?),
            drops: Mutex::new(drops?.try_into()?),
            lost: lost?.try_into()?,
            lost_seen: Mutex::new(0),
        };
        // An earlier gateway has counted those.
        maps.take_lost_drops();
        Ok(maps)
    }

    fn look_up(&self, peer: SocketAddr, protocol: u16) -> Option<Origin> {
        let source = abi::Source { address: to_abi(peer.ip()), port: peer.port(), protocol };
        self.origins.get(&source, 0).ok().map(Origin::from)
    }
}

impl Capture for EbpfCapture {
    fn origin(&self, _: &TcpStream, peer: SocketAddr) -> Option<Origin> {
        self.look_up(peer, abi::TCP)
    }

    fn query_sender(&self, peer: SocketAddr) -> Sender {
        self.look_up(peer, abi::UDP).map(|origin| origin.sender).unwrap_or_default()
    }

    /// The kernel programs name the process themselves.
    fn identify(&self, sender: Sender) -> ProcessId {
        if let Sender::Process(id) = sender { id } else { ProcessId::default() }
    }

    fn set_host_ports(&self, ports: &PortSet) -> Result<()> {
        let mut bits: abi::PortBits = [0; _];
        for port in ports.ranges().iter().cloned().flatten() {
            bits[usize::from(port / 8)] |= 1 << (port % 8);
        }
        Ok(self.host_ports.lock().set(0, &bits, 0)?)
    }

    fn drop_signal(&self) -> io::Result<OwnedFd> {
        self.drops.lock().as_fd().try_clone_to_owned()
    }

    fn next_drop(&self) -> Option<Origin> {
        pod::origin_from(&self.drops.lock().next()?).map(Origin::from)
    }

    fn take_lost_drops(&self) -> u64 {
        let mut seen = self.lost_seen.lock();
        let total = self.lost.get(&0, 0).map_or(*seen, |counts| counts.iter().sum());
        total - std::mem::replace(&mut *seen, total)
    }
}

impl From<abi::Origin> for Origin {
    fn from(origin: abi::Origin) -> Self {
        Self {
            destination: (from_abi(origin.address), origin.port).into(),
            protocol: protocol_of(origin.protocol),
            sender: Sender::Process(ProcessId { pid: origin.pid, comm: origin.comm }),
        }
    }
}
