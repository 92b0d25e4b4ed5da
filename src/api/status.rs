//! The gateway's state, as `status` and the dashboard show it.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    audit::{Health, Part},
    capture::Process,
    credentials::Redactor,
    credentials::Registry,
    jailer::protocol::Backend,
    policy::Action,
    runtime::Runtime,
    workload::{RunKind, Workload},
    yaml::Problems,
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub running: bool,
    pub pid: u32,
    pub version: String,
    pub dashboard: String,
    pub proxy: Option<SocketAddr>,
    pub last_reload: Timestamp,
    /// Why the files on disk are not in force.
    pub reload_error: Option<Problems>,
    pub sandboxes: Vec<SandboxStatus>,
    pub runs: Vec<RunStatus>,
    pub health: Health,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SandboxStatus {
    pub name: Arc<str>,
    pub file: Arc<str>,
    pub default: Action,
    pub audit: bool,
    pub allow: usize,
    pub deny: usize,
    pub ask: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunStatus {
    pub id: String,
    pub kind: RunKind,
    #[serde(default)]
    pub capture: Backend,
    pub sandbox: Arc<str>,
    /// The root of its project.
    #[serde(default)]
    pub project: Option<std::path::PathBuf>,
    /// Whether that has a layer of policy in force.
    #[serde(default)]
    pub has_project_layer: bool,
    pub command: String,
    pub audit: bool,
    pub started: Timestamp,
    pub connections: usize,
    /// Since this gateway began to serve it.
    #[serde(default)]
    pub denials: u64,
    /// The parts of its policy that have changed, and that only a new run would take on.
    #[serde(default)]
    pub stale: Vec<String>,
}

impl RunStatus {
    pub fn staleness(&self) -> Option<String> {
        (!self.stale.is_empty())
            .then(|| format!("stale: changes to {} apply only to a new run", self.stale.join(", ")))
    }
}

impl Status {
    /// It may block.
    pub fn of(runtime: &Runtime) -> Self {
        let in_force = runtime.policies.in_force();

        let mut sandboxes: Vec<_> = in_force.set.sandboxes.values().collect();
        sandboxes.sort_by_key(|policy| policy.name != in_force.set.default);
        let sandboxes = sandboxes.into_iter().map(|policy| {
            let [allow, deny, ask] =
                [Action::Allow, Action::Deny, Action::Ask].map(|action| policy.network.count(action));
            SandboxStatus {
                name: policy.name.clone(),
                file: policy.file.clone(),
                default: policy.network.default,
                audit: policy.network.audit,
                allow,
                deny,
                ask,
            }
        });
        let mut runs: Vec<_> = runtime
            .runs
            .workloads()
            .iter()
            .filter(|workload| workload.info.kind != RunKind::Proxy)
            .map(|workload| run(workload))
            .collect();
        runs.sort_by_key(|run| run.started);
        Self {
            running: true,
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            dashboard: runtime.endpoints.dashboard_url.clone(),
            proxy: runtime.endpoints.proxy,
            last_reload: in_force.since,
            reload_error: in_force.failure.clone(),
            sandboxes: sandboxes.collect(),
            runs,
            health: health(runtime),
        }
    }
}

/// It reads the providers' file, and so may block.
pub fn health(runtime: &Runtime) -> Health {
    let faults = &runtime.audit.faults;
    faults.set(Part::Keys, Registry::load(&runtime.home).err().map(|error| format!("{error:#}")));
    faults.health()
}

/// The first 200 processes of each run. An agent may be able to read this, so their keys are taken out.
pub fn processes(runtime: &Runtime) -> BTreeMap<String, Vec<Process>> {
    let list = |workload: &Workload| {
        let processes =
            workload.identifier.processes().take(200).filter(|process| !process.trigger.is_empty());
        processes
            .map(|process| Process { command: Redactor::default().line(&process.command).into(), ..process })
            .collect()
    };
    runtime
        .runs
        .workloads()
        .iter()
        .filter(|workload| workload.info.kind != RunKind::Proxy)
        .map(|workload| (workload.info.id.clone(), list(workload)))
        .collect()
}

fn run(workload: &Workload) -> RunStatus {
    let info = workload.info.clone();
    RunStatus {
        id: info.id,
        kind: info.kind,
        capture: info.capture,
        sandbox: info.sandbox,
        project: info.project.map(|place| place.root),
        has_project_layer: workload.policy().project_file.is_some(),
        command: info.command,
        audit: info.audit,
        started: info.started,
        connections: workload.connection_count(),
        stale: workload.stale_parts(&workload.policy()).into_iter().map(String::from).collect(),
        denials: workload.tally.lock().summary().denied(),
    }
}
