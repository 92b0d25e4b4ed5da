//! One accepted connection, as the register of open connections knows it.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use super::{Session, permit::Grant, services::Slot};
use crate::{
    audit::{Protocol, Traffic},
    capture::Process,
    net::Target,
    policy::Program,
};

pub struct Connection {
    pub(super) slot: Slot,
    pub session: Arc<Session>,
    /// Which of the run's threads serves it.
    pub seat: usize,
    pub process: Arc<Process>,
    chain: OnceLock<Option<Vec<PathBuf>>>,
    pub traffic: Arc<Traffic>,
    started: Instant,
    /// What it is doing by leave of the policy: one stream, or its requests under way.
    pub grants: Mutex<Vec<Arc<Grant>>>,
    /// What a person allowed it once, so that a tunnel's hello does not ask again.
    pub approved: Mutex<Option<Target>>,
    /// Both sides are to get a reset, and not a clean end.
    pub broken: Arc<AtomicBool>,
    /// Nothing of the client's waits to be passed on: its input has ended, or a whole request is being answered.
    pub delivered: AtomicBool,
    pub closing: Notify,
}

#[derive(Debug, Serialize)]
pub struct OpenConnection {
    pub id: usize,
    pub sandbox: Arc<str>,
    pub run: String,
    pub target: Target,
    pub protocol: Protocol,
    pub address: Option<IpAddr>,
    pub trigger: String,
    pub pid: u32,
    pub sent: u64,
    pub received: u64,
    pub seconds: f64,
}

impl Connection {
    /// `None` when the sandbox has as many as it may.
    pub fn open(session: &Arc<Session>, process: Arc<Process>) -> Option<Arc<Self>> {
        let connection = Arc::new(Self {
            slot: session.services.enter(&session.info.sandbox)?,
            session: session.clone(),
            seat: session.crew.join(),
            process,
            chain: OnceLock::new(),
            traffic: Arc::default(),
            started: Instant::now(),
            grants: Mutex::default(),
            approved: Mutex::default(),
            broken: Arc::default(),
            delivered: AtomicBool::new(false),
            closing: Notify::new(),
        });
        session.connections.lock().insert(connection.slot.id, Arc::downgrade(&connection));
        Some(connection)
    }

    /// Read once, when a rule first needs it.
    pub fn program(&self) -> Program<'_> {
        let (session, pid) = (&self.session, self.process.pid);
        let chain = self.chain.get_or_init(|| {
            let mut chain = session.identifier.chain(pid)?;
            if session.info.kind == super::RunKind::Container {
                chain.extend(session.identifier.aliases(
                    pid,
                    &chain,
                    session.policy().network.program_paths(),
                ));
            }
            Some(chain)
        });
        chain.as_deref().map_or(Program::Unknown, Program::Known)
    }

    pub fn close(&self) {
        self.broken.store(true, Relaxed);
        self.closing.notify_one();
    }

    pub fn describe(&self) -> Option<OpenConnection> {
        let grant = self.grants.lock().last()?.clone();
        Some(OpenConnection {
            id: self.slot.id,
            sandbox: self.session.info.sandbox.clone(),
            run: self.session.info.id.clone(),
            target: grant.intent.target.clone(),
            protocol: grant.intent.protocol,
            address: grant.address.get().copied().flatten(),
            trigger: self.process.trigger.clone(),
            pid: self.process.pid,
            sent: self.traffic.sent.load(Relaxed),
            received: self.traffic.received.load(Relaxed),
            seconds: self.started.elapsed().as_secs_f64(),
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.traffic.lasted_micros.store(self.started.elapsed().as_micros().max(1) as u64, Relaxed);
        self.session.connections.lock().remove(&self.slot.id);
        self.session.crew.leave(self.seat);
    }
}
