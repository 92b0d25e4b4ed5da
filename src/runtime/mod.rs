//! The policy in force, its reloads, and the register of runs.

mod edits;
mod reload;
mod runs;
mod serve;
mod status;
mod watch;

use std::{
    collections::BTreeMap,
    net::{SocketAddr, TcpListener},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
pub use reload::{InForce, Reloaded, last_good, with_providers};
pub use status::Status;

use crate::{
    audit::Audit,
    authorize::Approvals,
    config::{Home, Settings},
    policy::Folder,
    proxy::Proxy,
    workload::{MemoryPool, Resources, Slots, WorkerPool},
};

/// Where the gateway listens.
pub struct Endpoints {
    pub dashboard_url: String,
    pub dashboard: SocketAddr,
    pub proxy: Option<SocketAddr>,
}

pub struct Runtime {
    pub home: Home,
    pub settings: Settings,
    pub endpoints: Endpoints,
    pub audit: Arc<Audit>,
    pub proxy: Arc<Proxy>,
    resources: Resources,
    /// Where the policy is read from.
    source: Folder,
    in_force: Mutex<Arc<InForce>>,
    /// Held through a reload or a registration, so that no run misses a policy.
    changing: Mutex<()>,
    runs: Mutex<BTreeMap<String, runs::Run>>,
    /// The explicit proxy's listener and token, if it has been opened.
    proxy_port: OnceLock<(TcpListener, Option<String>)>,
}

impl Runtime {
    pub fn start(home: Home, settings: Settings, source: Folder, endpoints: Endpoints) -> Result<Arc<Self>> {
        let audit = Audit::start(&home.logs(), settings.log).context("opening the log")?;
        let ports =
            [Some(endpoints.dashboard), endpoints.proxy].iter().flatten().map(SocketAddr::port).collect();
        let runtime = Arc::new(Self {
            proxy: Proxy::new(&home, &settings, &audit, ports)?,
            resources: Resources {
                audit: audit.clone(),
                workers: WorkerPool::start()?,
                slots: Slots::new(
                    settings.max_connections,
                    crate::os::raise_file_limit(),
                    audit.faults.clone(),
                ),
                memory: MemoryPool::default(),
            },
            home,
            settings,
            endpoints,
            audit,
            source,
            in_force: Mutex::default(),
            changing: Mutex::default(),
            runs: Mutex::default(),
            proxy_port: OnceLock::new(),
        });
        runtime.first_load()?;
        watch::start(runtime.clone())?;
        Ok(runtime)
    }

    pub fn in_force(&self) -> Arc<InForce> {
        self.in_force.lock().clone()
    }

    /// The policy folder as it is on disk now.
    pub fn folder(&self) -> Folder {
        with_providers(&self.home, self.source.clone())
    }

    pub fn approvals(&self) -> &Approvals {
        &self.proxy.authorizer.approvals
    }
}
