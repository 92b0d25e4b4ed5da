//! The gateway's state for one run.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore, watch};

use super::{
    OpenConnection, Services, accept::Inlets, connection::Connection, crew::Crew, report::Tally,
    unfollowed::Unfollowed,
};
use crate::{
    capture::{Drops, Identifier, Maps},
    dns::Book,
    net::{Name, Target},
    policy::Policy,
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunInfo {
    pub id: String,
    pub kind: RunKind,
    pub sandbox: Arc<str>,
    /// The program's name without its arguments, or the container's.
    pub command: String,
    pub audit: bool,
    pub started: Timestamp,
    /// As `/proc/PID/cgroup` names it.
    pub cgroup: String,
    /// Where that is mounted.
    pub cgroup_folder: std::path::PathBuf,
    /// Our process 1 inside, or 0.
    pub init: u32,
    /// The search domains of its resolv.conf.
    pub search: Vec<Name>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunKind {
    #[default]
    Command,
    Container,
    /// The clients of the `--proxy` port.
    Proxy,
}

/// A target, with the method and path if one request was asked about.
type Asked = (Target, Option<(String, String)>);

pub struct Session {
    pub info: RunInfo,
    pub services: Arc<Services>,
    pub identifier: Identifier,
    pub crew: Crew,
    pub(super) policy: watch::Sender<Arc<Policy>>,
    pub(super) maps: Option<Maps>,
    pub(super) drops: Mutex<Option<Drops>>,
    pub(super) inlets: OnceLock<Inlets>,
    pub(super) book: Mutex<Book>,
    pub(super) unfollowed: Mutex<Unfollowed>,
    pub(super) lookup_refused: Notify,
    pub(super) unfinished: Arc<Semaphore>,
    /// Room for connections whose requests are read.
    pub(super) exchanges: Arc<Semaphore>,
    pub(super) tally: Mutex<Tally>,
    pub(super) connections: Mutex<HashMap<usize, Weak<Connection>>>,
    /// What a person allowed or denied for the rest of the run.
    pub(super) answers: Mutex<HashMap<Asked, bool>>,
}

impl Session {
    pub fn new(
        info: RunInfo,
        services: Arc<Services>,
        identifier: Identifier,
        kernel: Option<(Maps, Drops)>,
    ) -> Self {
        let journal = kernel.is_some().then(|| services.home.run_file(&info.id, "names"));
        let (maps, drops) = kernel.unzip();
        Self {
            book: Mutex::new(Book::open(services.settings.stand_ins, journal)),
            crew: services.threads.crew(),
            info,
            services,
            identifier,
            policy: watch::Sender::default(),
            maps,
            drops: Mutex::new(drops),
            inlets: OnceLock::new(),
            unfollowed: Mutex::default(),
            lookup_refused: Notify::new(),
            unfinished: Arc::new(Semaphore::new(super::sniff::MAX_UNFINISHED)),
            exchanges: Arc::new(Semaphore::new(super::http::MAX_EXCHANGES)),
            tally: Mutex::default(),
            connections: Mutex::default(),
            answers: Mutex::default(),
        }
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Puts a policy in force, and closes the connections that it denies. Returns how many.
    pub fn set_policy(&self, policy: Arc<Policy>) -> anyhow::Result<usize> {
        self.policy.send_replace(policy.clone());
        let closed = self.live().iter().filter(|connection| connection.close_if_denied(&policy)).count();
        self.maps.as_ref().map_or(Ok(()), |maps| maps.set_host_ports(&policy.network.host_ports()))?;
        Ok(closed)
    }

    pub fn remember_answer(&self, target: Target, request: Option<(String, String)>, allow: bool) {
        self.answers.lock().insert((target, request), allow);
    }

    pub fn open_connections(&self) -> Vec<OpenConnection> {
        self.live().iter().filter_map(|connection| connection.describe()).collect()
    }

    pub fn connection_count(&self) -> usize {
        self.connections.lock().len()
    }

    /// Closes one connection, or all. True if there was any.
    pub fn close(&self, id: Option<usize>) -> bool {
        self.live()
            .iter()
            .filter(|connection| id.is_none_or(|id| id == connection.slot.id))
            .map(|connection| connection.close())
            .count()
            > 0
    }

    pub(super) fn live(&self) -> Vec<Arc<Connection>> {
        self.connections.lock().values().filter_map(Weak::upgrade).collect()
    }
}
