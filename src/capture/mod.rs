//! The kernel programs from both sides: installing them as root, and reading their maps with no privilege.

pub mod abi;
mod install;
mod maps;
mod pod;
pub mod process;

use std::{
    net::{IpAddr, Ipv6Addr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

pub use install::{Wall, governs, hide_kernel_types, install, uninstall};
pub use maps::{Capture, Drops, Maps};
pub use process::{Identifier, Process};

/// All that passes from the set-up to the gateway. It holds no program, so it can't detach one.
#[derive(Debug)]
pub struct Handoff {
    /// `ORIGINS`, `HOST_PORTS`, `DROPS` and `LOST`.
    pub maps: [OwnedFd; 4],
    /// Answers a pid with its executable, where the gateway may not look for itself.
    pub identify: OwnedFd,
    /// A TCP listener and a UDP socket for each address family.
    pub listeners: Vec<[OwnedFd; 2]>,
}

impl Handoff {
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.maps
            .iter()
            .chain([&self.identify])
            .chain(self.listeners.iter().flatten())
            .map(AsFd::as_fd)
            .collect()
    }

    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> anyhow::Result<Self> {
        let mut all = descriptors.into_iter();
        let mut take = || {
            let (maps, identify) = ([all.next()?, all.next()?, all.next()?, all.next()?], all.next()?);
            let listeners: Vec<_> = std::iter::from_fn(|| Some([all.next()?, all.next()?])).collect();
            (!listeners.is_empty()).then_some(Self { maps, identify, listeners })
        };
        take().ok_or_else(|| anyhow::anyhow!("the hand-off is missing descriptors"))
    }
}

fn to_abi(address: IpAddr) -> abi::Address {
    let octets = match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().octets(),
        IpAddr::V6(v6) => v6.octets(),
    };
    std::array::from_fn(|word| u32::from_ne_bytes(octets.as_chunks().0[word]))
}

fn from_abi(address: abi::Address) -> IpAddr {
    Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|byte| address[byte / 4].to_ne_bytes()[byte % 4]))
        .to_canonical()
}
