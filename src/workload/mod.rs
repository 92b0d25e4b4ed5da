//! The gateway's state for one run: its policy, its open connections and its share of the gateway's resources.

mod connection;
mod info;
mod issued_urls;
mod latch;
mod memory;
mod refused_lookups;
mod slots;
mod summary;
mod workers;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

pub use connection::{Access, Connection, OpenConnection, Route};
pub use info::{ProjectPlace, RunInfo, RunKind};
pub use issued_urls::IssuedUrls;
pub use latch::Latch;
pub use memory::{Budget, Lease, MemoryPool, OverBudget};
use parking_lot::Mutex;
pub use refused_lookups::{DueLookups, FOLLOW_WINDOW, RefusedLookups};
pub use slots::{Slot, Slots};
pub use summary::{Denial, Summary, Tally};
use tokio::sync::watch;
pub use workers::{WorkerPool, Workers};

use crate::{
    audit::Audit,
    capture::{Identifier, Process, ProcessId},
    dns::NameTable,
    net::Target,
    os::{self, Traced, socket_table::SocketTable},
    policy::{Fixed, Policy},
};

/// What all runs draw on.
pub struct Resources {
    pub audit: Arc<Audit>,
    pub workers: WorkerPool,
    pub slots: Arc<Slots>,
    pub memory: MemoryPool,
}

pub struct Workload {
    pub info: RunInfo,
    pub policy: watch::Sender<Arc<Policy>>,
    /// Tells which program is behind a pid.
    pub identifier: Identifier,
    /// The addresses that the run's DNS lookups were given.
    pub names: Mutex<NameTable>,
    pub refused_lookups: Mutex<RefusedLookups>,
    pub tally: Mutex<Tally>,
    /// The hosts that a person has allowed for this run alone.
    pub granted_hosts: Mutex<Vec<Target>>,
    /// What the run was built from, with the files that it has been granted since.
    pub fixed: Mutex<Fixed>,
    pub issued_urls: IssuedUrls,
    pub audit: Arc<Audit>,
    pub workers: Workers,
    pub memory: Arc<Budget>,
    slots: Arc<Slots>,
    /// Of the clients' network namespace. A run that an older version started has none.
    client_sockets: Option<Arc<SocketTable>>,
    connections: Mutex<HashMap<usize, Weak<Connection>>>,
}

impl Workload {
    /// It denies everything until it is given a policy.
    pub fn new(
        info: RunInfo,
        resources: &Resources,
        identifier: Identifier,
        names: NameTable,
        client_sockets: Option<Arc<SocketTable>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            granted_hosts: Mutex::default(),
            fixed: Mutex::new(info.fixed.clone()),
            info,
            policy: watch::Sender::default(),
            identifier,
            names: Mutex::new(names),
            refused_lookups: Mutex::default(),
            tally: Mutex::default(),
            issued_urls: IssuedUrls::default(),
            audit: resources.audit.clone(),
            workers: resources.workers.assign(),
            memory: Budget::new(&resources.memory),
            slots: resources.slots.clone(),
            client_sockets,
            connections: Mutex::default(),
        })
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// The parts of its policy that have changed in a way that only a new run would take on.
    pub fn stale_parts(&self, policy: &Policy) -> Vec<&'static str> {
        if self.info.kind == RunKind::Command { self.fixed.lock().differences(policy) } else { Vec::new() }
    }

    /// Reads /proc on another thread, unless the process has been seen lately.
    pub async fn label(self: &Arc<Self>, id: ProcessId) -> Arc<Process> {
        if let Some(process) = self.identifier.recent_label(id) {
            return process;
        }
        let workload = self.clone();
        read_proc(move || workload.identifier.label(id)).await.unwrap_or_else(|| Arc::new(id.into()))
    }

    /// `None` when the sandbox has as many connections as it may.
    pub fn take_slot(&self) -> Option<Slot> {
        self.slots.take(&self.info.sandbox)
    }

    pub fn connections(&self) -> Vec<Arc<Connection>> {
        self.connections.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub fn connection_count(&self) -> usize {
        self.connections.lock().len()
    }

    pub fn connection(&self, id: usize) -> Option<Arc<Connection>> {
        self.connections.lock().get(&id)?.upgrade()
    }

    pub fn abort_connections(&self) {
        self.connections().iter().for_each(|connection| connection.abort());
    }
}

/// A process can stall reads of its files in /proc, so they are done on another thread and given up after a while.
async fn read_proc<T: Send + 'static>(read: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::time::timeout(Duration::from_secs(5), os::unblock(read)).await.traced("reading /proc")
}
