//! The gateway's state, as `status` and the dashboard show it.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Runtime;
use crate::{
    capture::Process,
    os::cgroup,
    policy::Action,
    providers::Registry,
    proxy::{RunKind, Session},
    yaml::Problems,
};

/// Each part, with why it is degraded if it is.
pub type Health = BTreeMap<String, Option<String>>;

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
    pub sandbox: Arc<str>,
    pub command: String,
    pub audit: bool,
    pub started: Timestamp,
    pub connections: usize,
}

impl Runtime {
    pub fn status(&self) -> Status {
        let in_force = self.in_force();
        let (dashboard, proxy) = self.endpoints.get().cloned().unwrap_or_default();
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
        let mut runs: Vec<_> = self
            .sessions()
            .iter()
            .filter(|session| session.info.kind != RunKind::Proxy)
            .map(|session| run(session))
            .collect();
        runs.sort_by_key(|run| run.started);
        Status {
            running: true,
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            dashboard,
            proxy,
            last_reload: in_force.since,
            reload_error: in_force.failure.clone(),
            sandboxes: sandboxes.collect(),
            runs,
            health: self.health(),
        }
    }

    pub fn health(&self) -> Health {
        let services = &self.services;
        let policy =
            self.in_force().failure.as_ref().and_then(Problems::first_error).map(|problem| problem.summary());
        let registry = Registry::load(&services.home).err().map(|error| format!("{error:#}"));
        let parts = [
            ("policy", policy),
            ("log", services.audit.fault.lock().clone().or_else(|| services.fault("log"))),
            ("resolver", services.upstream.fault()),
            ("connections", services.fault("connections")),
            ("ebpf", services.fault("ebpf")),
            ("keys", registry.or_else(|| services.fault("keys"))),
            ("webhook", services.fault("webhook")),
        ];
        parts.map(|(part, fault)| (part.to_owned(), fault)).into()
    }

    /// The first 200 processes of each run.
    pub fn processes(&self) -> BTreeMap<String, Vec<Process>> {
        let list = |session: &Session| {
            let pids = cgroup::members(&session.info.cgroup_folder)
                .unwrap_or_default()
                .into_iter()
                .filter(|pid| !session.identifier.is_ours(*pid));
            pids.take(200)
                .map(|pid| session.identifier.describe(pid))
                .filter(|process| !process.trigger.is_empty())
                .collect()
        };
        self.sessions()
            .iter()
            .filter(|session| session.info.kind != RunKind::Proxy)
            .map(|session| (session.info.id.clone(), list(session)))
            .collect()
    }
}

fn run(session: &Session) -> RunStatus {
    let info = session.info.clone();
    RunStatus {
        id: info.id,
        kind: info.kind,
        sandbox: info.sandbox,
        command: info.command,
        audit: info.audit,
        started: info.started,
        connections: session.connection_count(),
    }
}
