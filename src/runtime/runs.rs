//! The register of runs.

use std::{net::TcpListener, sync::Arc};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::{Runtime, serve::ServedRun};
use crate::{
    audit::{Event, Kind},
    capture::{Handoff, Identifier, Maps},
    dns::NameTable,
    os::{Traced, socket_table::SocketTable},
    workload::{RunInfo, RunKind, Summary, Workload},
};

/// The id of the explicit proxy's run.
const PROXY: &str = "proxy";

pub(super) struct Run {
    served: Arc<ServedRun>,
    _tasks: JoinSet<()>,
}

impl Runtime {
    /// Starts serving a run. `fingerprint` is that of the files that it was built from; with none, it
    /// was under way before this gateway started.
    pub fn register(&self, info: RunInfo, fingerprint: Option<u64>, handoff: Handoff) -> Result<()> {
        let _changing = self.changing.lock();
        if fingerprint.is_some_and(|theirs| theirs != self.in_force().fingerprint) {
            let reloaded = self.apply(self.folder().load());
            ensure!(reloaded.ok, reloaded.problems);
            ensure!(
                !self.source.alone || fingerprint == Some(self.in_force().fingerprint),
                "the gateway serves only {}, which is not what this run read; `openshell stop` ends it",
                self.source.path.join(&self.source.main).display()
            );
        }
        let policy = match self.in_force().set.get(Some(&info.sandbox)) {
            Ok(policy) => policy.clone(),
            Err(_) if fingerprint.is_none() => Arc::default(),
            Err(error) => bail!(error),
        };
        let started =
            event(&info, Kind::Start, if fingerprint.is_some() { "started" } else { "is served again" });
        let Handoff { maps, identify, listeners, socket_table } = handoff;
        let identifier = Identifier::new(&info.cgroup, info.init, identify.into());
        let names = NameTable::open(self.settings.stand_ins, Some(self.home.run_file(&info.id, "names")));
        let workload = Workload::new(info, &self.resources, identifier, names, socket_table.map(Into::into));
        // Connections may be waiting already, from before this gateway started.
        workload.policy.send_replace(policy.clone());
        let sockets = listeners.into_iter().map(|[tcp, udp]| (tcp.into(), udp.into())).collect();
        let (served, tasks) =
            ServedRun::captured(&self.proxy, workload, Arc::new(Maps::open(maps)?), sockets)?;
        served.set_policy(&policy)?;
        self.insert(served, tasks);
        self.audit.notice(started);
        Ok(())
    }

    /// Serves the explicit proxy port, under the default sandbox.
    pub fn open_proxy(&self, listener: TcpListener, token: Option<String>) -> Result<()> {
        let _changing = self.changing.lock();
        listener.set_nonblocking(true)?;
        self.proxy_port.get_or_init(|| (listener, token));
        self.place_proxy()
    }

    /// Puts the proxy port under the default sandbox, unless it is there. The caller holds `changing`.
    pub(super) fn place_proxy(&self) -> Result<()> {
        let Some((listener, token)) = self.proxy_port.get() else { return Ok(()) };
        let (policy, old) = (self.in_force().set.get(None)?.clone(), self.run(PROXY));
        if old.as_ref().is_some_and(|old| old.workload.info.sandbox == policy.name) {
            return Ok(());
        }
        let info = RunInfo {
            id: PROXY.into(),
            kind: RunKind::Proxy,
            sandbox: policy.name.clone(),
            started: Timestamp::now(),
            ..RunInfo::default()
        };
        let names = NameTable::open(self.settings.stand_ins, None);
        let sockets = SocketTable::open().traced("opening sock_diag").map(Into::into);
        let workload = Workload::new(info, &self.resources, Identifier::default(), names, sockets);
        workload.policy.send_replace(policy);
        let (served, tasks) = ServedRun::explicit(
            &self.proxy,
            workload,
            listener.try_clone()?,
            token.as_deref().map(Into::into),
        )?;
        self.approvals().forget_run(PROXY);
        self.insert(served, tasks);
        if let Some(old) = old {
            old.workload.abort_connections();
        }
        Ok(())
    }

    /// Ends a run's connections and forgets it. When this returns, its events are on disk.
    pub fn finish(&self, id: &str, how: &str) -> Option<Summary> {
        let run = self.run(id)?;
        run.drain();
        self.runs.lock().remove(id)?;
        let summary = run.summary();
        run.workload.abort_connections();
        self.approvals().forget_run(id);
        self.audit.flush(|run| run == id);
        self.audit.notice(event(&run.workload.info, Kind::Exit, how));
        self.audit.flush(|run| run == id);
        let journal = run.workload.names.lock().detach_journal();
        drop(journal);
        self.home.remove_run_files(id);
        Some(summary)
    }

    /// Writes out all that the runs have pending, before the gateway exits. They go on, for the next gateway.
    pub fn wind_down(&self) {
        for run in self.served() {
            run.drain();
            run.summary();
            let journal = run.workload.names.lock().detach_journal();
            drop(journal);
        }
        self.audit.flush(|_| true);
    }

    pub fn workloads(&self) -> Vec<Arc<Workload>> {
        self.served().iter().map(|run| run.workload.clone()).collect()
    }

    pub(super) fn served(&self) -> Vec<Arc<ServedRun>> {
        self.runs.lock().values().map(|run| run.served.clone()).collect()
    }

    fn run(&self, id: &str) -> Option<Arc<ServedRun>> {
        Some(self.runs.lock().get(id)?.served.clone())
    }

    fn insert(&self, served: ServedRun, _tasks: JoinSet<()>) {
        self.runs.lock().insert(served.workload.info.id.clone(), Run { served: Arc::new(served), _tasks });
    }
}

fn event(info: &RunInfo, kind: Kind, what: &str) -> Event {
    let notice = Event::notice(kind, format!("run {} ({}) {what}", info.id, info.command));
    Event { run: info.id.clone(), sandbox: info.sandbox.to_string(), ..notice }
}
