//! What all of a gateway's runs share.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{crew::Threads, via::Via};
use crate::{
    approvals::Approvals,
    audit::Audit,
    config::{Home, Settings},
    dns::Upstream,
    providers::{Authority, Keys},
};

pub struct Services {
    pub home: Home,
    pub settings: Settings,
    pub audit: Arc<Audit>,
    pub upstream: Upstream,
    pub approvals: Approvals,
    pub keys: Keys,
    pub(super) threads: Threads,
    pub(super) via: Option<Via>,
    authorities: Mutex<HashMap<Arc<str>, Arc<Authority>>>,
    /// The dashboard's and the explicit proxy's.
    pub own_ports: OnceLock<Vec<u16>>,
    /// How many connections the limit on open files leaves room for.
    capacity: usize,
    open: Mutex<HashMap<Arc<str>, usize>>,
    last_connection: AtomicUsize,
    own_addresses: Mutex<Option<(Instant, Vec<IpAddr>)>>,
    /// Recent trouble, by the part that had it.
    faults: Mutex<HashMap<&'static str, (Instant, String)>>,
}

/// One of a sandbox's open connections, counted until it is dropped.
pub(super) struct Slot {
    pub id: usize,
    services: Arc<Services>,
    sandbox: Arc<str>,
}

impl Services {
    pub fn new(home: Home, settings: Settings, audit: Arc<Audit>, file_limit: u64) -> anyhow::Result<Self> {
        let via = Via::configured(&settings)?;
        let approvals = Approvals::new(*audit.newest.borrow());
        let spare = (file_limit / 16).clamp(48, 4096);
        Ok(Self {
            keys: Keys::new(home.clone()),
            threads: Threads::start()?,
            home,
            settings,
            audit,
            upstream: Upstream::new(via.is_some()),
            via,
            authorities: Mutex::default(),
            approvals,
            own_ports: OnceLock::new(),
            capacity: (file_limit.saturating_sub(spare) / 2) as usize,
            open: Mutex::default(),
            last_connection: AtomicUsize::new(0),
            own_addresses: Mutex::default(),
            faults: Mutex::default(),
        })
    }

    /// Counts a connection in. A sandbox may take nine tenths of the room that the others leave.
    pub(super) fn enter(self: &Arc<Self>, sandbox: &Arc<str>) -> Option<Slot> {
        let mut open = self.open.lock();
        let all: usize = open.values().sum();
        let own = open.entry(sandbox.clone()).or_default();
        if *own >= self.settings.max_connections.min(self.capacity.saturating_sub(all - *own) * 9 / 10) {
            self.note_fault(
                "connections",
                format!("sandbox {sandbox} is at its limit of {own} open connections"),
            );
            return None;
        }
        *own += 1;
        let id = self.last_connection.fetch_add(1, Ordering::Relaxed) + 1;
        Some(Slot { id, services: self.clone(), sandbox: sandbox.clone() })
    }

    pub fn is_stand_in(&self, address: IpAddr) -> bool {
        matches!(address, IpAddr::V4(v4) if self.settings.stand_ins.contains(&v4))
    }

    /// Whether the address is one of this machine's. When that can't be found out, it is.
    pub fn is_own(&self, address: IpAddr) -> bool {
        let mut cached = self.own_addresses.lock();
        if cached.as_ref().is_none_or(|(at, _)| at.elapsed() > Duration::from_secs(1))
            && let Ok(addresses) = crate::os::own_addresses()
        {
            *cached = Some((Instant::now(), addresses));
        }
        address.is_loopback()
            || address.is_unspecified()
            || cached.as_ref().is_none_or(|(_, own)| own.contains(&address))
    }

    pub(super) fn authority(&self, sandbox: &Arc<str>) -> anyhow::Result<Arc<Authority>> {
        let mut authorities = self.authorities.lock();
        if !authorities.contains_key(sandbox) {
            authorities.insert(sandbox.clone(), Arc::new(Authority::open(&self.home, sandbox)?));
        }
        Ok(authorities[sandbox].clone())
    }

    pub fn note_fault(&self, part: &'static str, why: String) {
        self.faults.lock().insert(part, (Instant::now(), why));
    }

    /// A fault is forgotten five seconds after it last happened.
    pub fn fault(&self, part: &str) -> Option<String> {
        self.faults
            .lock()
            .get(part)
            .filter(|(at, _)| at.elapsed() < Duration::from_secs(5))
            .map(|(_, why)| why.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.services.open.lock();
        if open.get_mut(&self.sandbox).map(|own| std::mem::replace(own, *own - 1)) == Some(1) {
            open.remove(&self.sandbox);
        }
    }
}
