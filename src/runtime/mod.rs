//! The policy in force, its reloads, and the register of runs.

mod edits;
mod reload;
mod runs;
mod status;
mod watch;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use parking_lot::Mutex;
pub use reload::{InForce, Reloaded, last_good, with_providers};
pub use status::Status;

use crate::{policy::Folder, proxy::Services};

pub struct Runtime {
    pub services: Arc<Services>,
    /// Where the policy is read from.
    source: Folder,
    in_force: Mutex<Arc<InForce>>,
    /// Held through a reload or a registration, so that no run misses a policy.
    changing: Mutex<()>,
    runs: Mutex<BTreeMap<String, runs::Run>>,
    /// The explicit proxy's listener and token, if it has been opened.
    proxy: OnceLock<(std::net::TcpListener, Option<String>)>,
    /// The dashboard's URL and the explicit proxy's address, once they are bound.
    pub endpoints: OnceLock<(String, Option<std::net::SocketAddr>)>,
}

impl Runtime {
    pub fn start(services: Arc<Services>, source: Folder) -> Result<Arc<Self>> {
        let runtime = Arc::new(Self {
            services,
            source,
            in_force: Mutex::default(),
            changing: Mutex::default(),
            runs: Mutex::default(),
            proxy: OnceLock::new(),
            endpoints: OnceLock::new(),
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
        with_providers(&self.services.home, self.source.clone())
    }
}
