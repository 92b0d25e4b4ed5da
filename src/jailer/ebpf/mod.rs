//! The layout of the eBPF maps, and what the jailer hands to the gateway once the programs are attached.

pub mod abi;
pub mod pod;

use std::{
    net::{IpAddr, Ipv6Addr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

/// All that passes from the jailer to the gateway. It holds no program, so it can't detach one.
#[derive(Debug)]
pub struct Handoff {
    /// `ORIGINS`, `HOST_PORTS`, `DROPS` and `LOST`.
    pub maps: [OwnedFd; 4],
    /// Answers a pid with its executable, where the gateway may not look for itself.
    pub identify: OwnedFd,
    /// A TCP listener and a UDP socket for each address family.
    pub listeners: Vec<[OwnedFd; 2]>,
    /// A sock_diag socket of the run's network namespace. A run that 0.1 started has none.
    pub socket_table: Option<OwnedFd>,
}

impl Handoff {
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.maps
            .iter()
            .chain([&self.identify])
            .chain(self.listeners.iter().flatten())
            .chain(&self.socket_table)
            .map(AsFd::as_fd)
            .collect()
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> anyhow::Result<Self> {
        let mut all = descriptors.into_iter();
        let mut take = || {
            let (maps, identify) = ([all.next()?, all.next()?, all.next()?, all.next()?], all.next()?);
            let listeners: Vec<_> =
                (0..all.len() / 2).map(|_| Some([all.next()?, all.next()?])).collect::<Option<_>>()?;
            (!listeners.is_empty()).then_some(Self { maps, identify, listeners, socket_table: all.next() })
        };
        take().ok_or_else(|| anyhow::anyhow!("the hand-off is missing descriptors"))
    }
}

pub fn to_abi(address: IpAddr) -> abi::Address {
    let octets = match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    };
    std::array::from_fn(|word| u32::from_ne_bytes(octets.as_chunks().0[word]))
}

pub fn from_abi(address: abi::Address) -> IpAddr {
    Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|byte| address[byte / 4].to_ne_bytes()[byte % 4]))
        .to_canonical()
}
