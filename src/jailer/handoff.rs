//! The descriptors that pass from the jailer to the gateway once a run's traffic is captured.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};

use super::protocol::Backend;

#[derive(Debug)]
pub struct Handoff {
    pub controls: Controls,
    /// A TCP listener and a UDP socket for each address family.
    pub listeners: Vec<[OwnedFd; 2]>,
    /// A sock_diag socket of the run's network namespace. A run that 0.1 started has none.
    pub socket_table: Option<OwnedFd>,
}

/// What the gateway steers a back end by. None of it can open a way out.
#[derive(Debug)]
pub enum Controls {
    Ebpf {
        /// `ORIGINS`, `HOST_PORTS`, `DROPS` and `LOST`.
        maps: [OwnedFd; 4],
        /// Answers a pid with its executable, where the gateway may not look for itself.
        identify: OwnedFd,
    },
    /// Two netlink sockets: for nftables, and for NFLOG.
    Rootless { rules: OwnedFd, drops: OwnedFd },
}

impl Handoff {
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let controls = match &self.controls {
            Controls::Ebpf { maps, identify } => maps.iter().chain([identify]).collect(),
            Controls::Rootless { rules, drops } => vec![rules, drops],
        };
        let sockets = self.listeners.iter().flatten().chain(&self.socket_table);
        controls.into_iter().chain(sockets).map(AsFd::as_fd).collect()
    }

    pub fn from_descriptors(backend: Backend, descriptors: Vec<OwnedFd>) -> Result<Self> {
        let mut all = descriptors.into_iter();
        let mut take = || {
            let controls = match backend {
                Backend::Ebpf => Controls::Ebpf {
                    maps: [all.next()?, all.next()?, all.next()?, all.next()?],
                    identify: all.next()?,
                },
                Backend::Rootless => Controls::Rootless { rules: all.next()?, drops: all.next()? },
            };
            let listeners: Vec<_> =
                (0..all.len() / 2).map(|_| Some([all.next()?, all.next()?])).collect::<Option<_>>()?;
            (!listeners.is_empty()).then_some(Self { controls, listeners, socket_table: all.next() })
        };
        take().context("the hand-off is missing descriptors")
    }
}
