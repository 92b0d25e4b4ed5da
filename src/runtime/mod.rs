//! A running gateway: its parts put together, and the lifetime of each run that it serves.

mod answers;
mod requests;
mod runs;
mod serve;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
pub use runs::Runs;

use crate::{
    audit::Audit,
    authorize::Approvals,
    config::{Home, Settings},
    exec,
    jailer::handoff::Handoff,
    os::channel::Channel,
    policy::Folder,
    policy_store::{self, PolicyStore},
    proxy::Proxy,
    workload::RunInfo,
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
    pub policies: Arc<PolicyStore>,
    pub runs: Arc<Runs>,
}

impl Runtime {
    pub fn start(home: Home, settings: Settings, source: Folder, endpoints: Endpoints) -> Result<Arc<Self>> {
        let audit = Audit::start(&home.logs(), settings.log).context("opening the log")?;
        let ports =
            [Some(endpoints.dashboard), endpoints.proxy].iter().flatten().map(SocketAddr::port).collect();
        let proxy = Proxy::new(&home, &settings, &audit, ports)?;
        let runs = Arc::new(Runs::new(&home, &settings, &audit, &proxy)?);
        let enforced_on = runs.clone();
        let policies = PolicyStore::open(
            home.clone(),
            source,
            audit.clone(),
            Box::new(move |set, folder| enforced_on.enforce(set, folder)),
        )?;
        policy_store::watch(policies.clone())?;
        Ok(Arc::new(Self { home, settings, endpoints, audit, proxy, policies, runs }))
    }

    pub fn approvals(&self) -> &Approvals {
        &self.proxy.authorizer.approvals
    }

    /// Starts serving a run. `fingerprint` is that of the files that it was built from; with none, it
    /// was under way before this gateway started.
    pub fn register(
        &self,
        info: RunInfo,
        fingerprint: Option<u64>,
        handoff: Handoff,
        supervision: Option<(exec::Setup, Channel)>,
    ) -> Result<()> {
        let hold = self.policies.hold();
        let is_in_force = || fingerprint.is_none_or(|theirs| theirs == self.policies.in_force().fingerprint);
        if !is_in_force() {
            let reloaded = hold.reload();
            ensure!(reloaded.ok, reloaded.problems);
            if let Some(file) = self.policies.single_file().filter(|_| !is_in_force()) {
                bail!(
                    "the gateway serves only {}, which is not what this run read; `openshell stop` ends it",
                    file.display()
                );
            }
        }
        let in_force = self.policies.in_force();
        let policy = match in_force.set.get(Some(&info.sandbox)) {
            Ok(policy) => runs::for_run(policy, &in_force.folder, &info, &[]),
            Err(_) if fingerprint.is_none() => Arc::default(),
            Err(error) => bail!(error),
        };
        self.runs.start(info, &policy, handoff, supervision, fingerprint.is_some())
    }

    /// Serves the explicit proxy port, under the default sandbox.
    pub fn open_proxy(&self, listener: TcpListener, token: Option<String>) -> Result<()> {
        let _hold = self.policies.hold();
        self.runs.open_proxy(listener, token, &self.policies.in_force().set)
    }
}
