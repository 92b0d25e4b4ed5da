//! One accepted connection: who made it, what it may reach, and whether its client is still there.

use std::{
    net::IpAddr,
    path::PathBuf,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::{net::TcpStream, runtime::Handle};

use super::{Latch, Lease, RunKind, Slot, Workload, read_proc};
use crate::{
    audit::Traffic,
    capture::{Process, ProcessId},
    net::{Protocol, Target},
    os,
    policy::{Policy, Program, Request, Requester, Standing},
};

/// Most waits for a client to go are cut short by something else, so the kernel is asked only after this.
const FIRST_CHECK: Duration = Duration::from_millis(50);

/// What an open connection takes with no buffer. It is never refused for this, and leaves less for HTTP.
const CONNECTION_COST: usize = 6 << 10;

pub struct Connection {
    pub workload: Arc<Workload>,
    pub traffic: Arc<Traffic>,
    /// What it is doing with the policy's leave: one stream, or its HTTP requests under way.
    pub accesses: Mutex<Vec<Arc<Access>>>,
    /// What a person allowed it once, so that the ClientHello inside a tunnel does not ask again.
    pub approved: Mutex<Option<Target>>,
    /// It is to end at once, with an RST to both sides.
    pub aborted: Latch,
    /// No process holds the client's socket any more. What the client wrote may still be waiting to be read.
    pub client_gone: Latch,
    /// Where it was last allowed to go, for what outlasts its accesses.
    pub last_target: Mutex<Option<Target>>,
    process_id: ProcessId,
    process: OnceLock<Arc<Process>>,
    /// The process's executable, then those of its ancestors.
    executables: OnceLock<Option<Vec<PathBuf>>>,
    client: OnceLock<Weak<TcpStream>>,
    upstreams: Mutex<Vec<Weak<TcpStream>>>,
    bytes_written_upstream: AtomicU64,
    slot: Slot,
    _memory: Lease,
    worker: usize,
    started: Instant,
}

/// A request that was allowed and is under way. A reload checks it again.
pub struct Access {
    pub request: Request,
    pub route: Mutex<Route>,
    /// A reload has denied it.
    pub revoked: Latch,
    /// It is one HTTP/2 stream, which can be ended without ending the connection.
    pub multiplexed: bool,
}

/// Where an access has been connected.
#[derive(Debug, Clone, Copy, Default)]
pub enum Route {
    #[default]
    NotYet,
    Direct(IpAddr),
    ByParentProxy,
}

impl Access {
    pub fn address(&self) -> Option<IpAddr> {
        if let Route::Direct(address) = *self.route.lock() { Some(address) } else { None }
    }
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
    pub fn open(workload: &Arc<Workload>, process_id: ProcessId) -> Option<Arc<Self>> {
        let connection = Arc::new(Self {
            slot: workload.take_slot()?,
            _memory: workload.memory.charge(CONNECTION_COST),
            worker: workload.workers.acquire(),
            workload: workload.clone(),
            process_id,
            process: OnceLock::new(),
            last_target: Mutex::default(),
            traffic: Arc::default(),
            accesses: Mutex::default(),
            approved: Mutex::default(),
            aborted: Latch::default(),
            client_gone: Latch::default(),
            executables: OnceLock::new(),
            client: OnceLock::new(),
            upstreams: Mutex::default(),
            bytes_written_upstream: AtomicU64::new(0),
            started: Instant::now(),
        });
        workload.connections.lock().insert(connection.id(), Arc::downgrade(&connection));
        Some(connection)
    }

    pub fn id(&self) -> usize {
        self.slot.id
    }

    /// The thread that serves it.
    pub fn worker(&self) -> &Handle {
        self.workload.workers.thread(self.worker)
    }

    pub fn abort(&self) {
        self.aborted.set();
    }

    pub fn describe(&self) -> Option<OpenConnection> {
        let access = self.accesses.lock().last()?.clone();
        Some(OpenConnection {
            id: self.id(),
            sandbox: self.workload.info.sandbox.clone(),
            run: self.workload.info.id.clone(),
            target: access.request.target().clone(),
            protocol: access.request.endpoint().protocol,
            address: access.address(),
            trigger: self.process().trigger.clone(),
            pid: self.process_id.pid,
            sent: self.traffic.sent.load(Relaxed),
            received: self.traffic.received.load(Relaxed),
            seconds: self.started.elapsed().as_secs_f64(),
        })
    }
}

/// The program behind it.
impl Connection {
    /// Finds out what the log, and any `process` rule, will need to know. Call it before the connection is served.
    pub async fn identify(self: &Arc<Self>) {
        let executables = async {
            if self.workload.policy().network.names_programs {
                self.executables().await;
            }
        };
        self.set_process(tokio::join!(executables, self.workload.label(self.process_id)).1);
    }

    pub fn set_process(&self, process: Arc<Process>) {
        self.process.get_or_init(|| process);
    }

    pub fn process(&self) -> &Arc<Process> {
        self.process.get_or_init(|| Arc::new(self.process_id.into()))
    }

    /// It blocks only if a reload has brought the first `process` rule since `identify`. A reload therefore calls
    /// it for every connection, before the new policy is in force.
    pub fn requester(&self, policy: &Policy) -> Requester<'_> {
        let read = || {
            let read = self.executables.get().is_none().then(|| self.read_executables(policy));
            self.executables.get_or_init(|| read.flatten()).as_deref()
        };
        let program =
            policy.network.names_programs.then(read).flatten().map_or(Program::Unknown, Program::Known);
        let info = &self.workload.info;
        let is_guest = info.kind != RunKind::Command;
        Requester {
            program,
            audit: info.audit,
            standing: Standing { remotes: &info.remotes, signs_in: info.signs_in, is_guest },
        }
    }

    /// The process's executable, then those of its ancestors. They are read once.
    pub async fn executables(self: &Arc<Self>) -> Option<&[PathBuf]> {
        if self.executables.get().is_none() {
            let connection = self.clone();
            let read = read_proc(move || connection.read_executables(&connection.workload.policy())).await;
            self.executables.get_or_init(|| read.flatten());
        }
        self.executables.get()?.as_deref()
    }

    fn read_executables(&self, policy: &Policy) -> Option<Vec<PathBuf>> {
        let (identifier, pid) = (&self.workload.identifier, self.process_id.pid);
        let mut chain = identifier.chain(pid)?;
        if self.workload.info.kind == RunKind::Container {
            chain.extend(identifier.aliases(pid, &chain, policy.network.program_paths()));
        }
        Some(chain)
    }
}

/// Its sockets.
impl Connection {
    pub fn set_client(&self, socket: &Arc<TcpStream>) {
        self.client.get_or_init(|| Arc::downgrade(socket));
    }

    pub fn client(&self) -> Option<Arc<TcpStream>> {
        self.client.get()?.upgrade()
    }

    pub fn add_upstream(&self, socket: &Arc<TcpStream>) {
        let mut upstreams = self.upstreams.lock();
        upstreams.retain(|upstream| upstream.strong_count() > 0);
        upstreams.push(Arc::downgrade(socket));
    }

    pub fn count_written_upstream(&self, bytes: usize) {
        self.bytes_written_upstream.fetch_add(bytes as u64, Relaxed);
    }

    /// A value that changes for as long as the client's bytes move toward a server.
    pub fn upload_progress(&self) -> (u64, usize) {
        let upstreams: Vec<_> = self.upstreams.lock().iter().filter_map(Weak::upgrade).collect();
        let unsent = upstreams.iter().map(|socket| os::raw::unsent_bytes(&**socket)).sum();
        (self.bytes_written_upstream.load(Relaxed), unsent)
    }

    /// Asks the kernel whether the client has gone, and sets `client_gone` if so.
    pub fn check_client_gone(&self) -> bool {
        let is_closed = || {
            let Some(socket) = self.client() else { return Some(false) };
            // A socket that has been reset has no peer.
            let Ok(peer) = socket.peer_addr() else { return Some(true) };
            // Of another machine's sockets, the kernel knows nothing.
            let is_remote =
                self.workload.info.kind == RunKind::Proxy && !peer.ip().to_canonical().is_loopback();
            let table = self.workload.client_sockets.as_ref().filter(|_| !is_remote)?;
            let closed = table.is_peer_closed(socket.local_addr().ok()?, peer);
            closed.inspect_err(|error| tracing::debug!("sock_diag failed: {error}")).ok()
        };
        if !self.client_gone.is_set() && is_closed() == Some(true) {
            self.client_gone.set();
        }
        self.client_gone.is_set()
    }

    /// Waits for `client_gone`. After the first check here, the run's reaper checks each second.
    pub async fn until_client_gone(&self) {
        if Box::pin(tokio::time::timeout(FIRST_CHECK, self.client_gone.wait())).await.is_err()
            && !self.check_client_gone()
        {
            self.client_gone.wait().await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.traffic.lasted_micros.store(self.started.elapsed().as_micros().max(1) as u64, Relaxed);
        self.workload.connections.lock().remove(&self.slot.id);
        self.workload.workers.release(self.worker);
    }
}
