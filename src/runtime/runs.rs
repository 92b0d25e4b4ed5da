//! The register of runs: each from its start, through reloads, to its end.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::serve::ServedRun;
use crate::{
    audit::{Audit, Event, Notice, Part},
    capture::{Capture, EbpfCapture, Identifier, RootlessCapture},
    config::{Home, Settings},
    dns::NameTable,
    exec::{self, Commands},
    jailer::handoff::{Controls, Handoff},
    net::Target,
    os::{self, Traced, channel::Channel, socket_table::SocketTable, text::counted},
    policy::{Folder, Policy, PolicySet},
    project::trust::ProjectFile,
    proxy::Proxy,
    workload::{MemoryPool, Resources, RunInfo, RunKind, Slots, Summary, WorkerPool, Workload},
};

/// The id of the explicit proxy's run.
const PROXY: &str = "proxy";

pub struct Runs {
    home: Home,
    stand_ins: Ipv4Net,
    proxy: Arc<Proxy>,
    resources: Resources,
    /// By id. Dropping an entry ends its tasks.
    served: Mutex<BTreeMap<String, Entry>>,
    /// The explicit proxy's listener and token, if it has been opened.
    proxy_port: OnceLock<(TcpListener, Option<Arc<str>>)>,
}

struct Entry {
    run: Arc<ServedRun>,
    _tasks: JoinSet<()>,
}

impl Runs {
    pub(super) fn new(
        home: &Home,
        settings: &Settings,
        audit: &Arc<Audit>,
        proxy: &Arc<Proxy>,
    ) -> Result<Self> {
        Ok(Self {
            home: home.clone(),
            stand_ins: settings.stand_ins,
            proxy: proxy.clone(),
            resources: Resources {
                audit: audit.clone(),
                workers: WorkerPool::start()?,
                slots: Slots::new(settings.max_connections, os::raise_file_limit(), audit.faults.clone()),
                memory: MemoryPool::default(),
            },
            served: Mutex::default(),
            proxy_port: OnceLock::new(),
        })
    }

    pub fn workloads(&self) -> Vec<Arc<Workload>> {
        self.all().iter().map(|run| run.workload.clone()).collect()
    }

    pub fn workload(&self, id: &str) -> Result<Arc<Workload>> {
        Ok(self.get(id).context("the run has ended")?.workload.clone())
    }

    /// A run's summary so far.
    pub fn denials(&self, id: &str) -> Result<Summary> {
        Ok(self.get(id).context("the run has ended")?.sum_up())
    }

    /// Ends a run's connections and forgets it. When this returns, its events are on disk.
    pub fn finish(&self, id: &str, how: &str) -> Option<Summary> {
        let (run, audit) = (self.get(id)?, &self.resources.audit);
        run.drain();
        self.served.lock().remove(id)?;
        let summary = run.wind_down();
        run.workload.abort_connections();
        self.proxy.authorizer.approvals.forget_run(id);
        audit.flush(|run| run == id);
        audit.notice(event(&run.workload.info, Notice::Exit, how));
        audit.flush(|run| run == id);
        self.home.remove_run_files(id);
        Some(summary)
    }

    /// Writes out all that the runs have pending, before the gateway exits. They go on, for the next gateway.
    pub fn wind_down(&self) {
        for run in self.all() {
            run.drain();
            run.wind_down();
        }
        self.resources.audit.flush(|_| true);
    }

    /// `is_new` is false for a run that was under way before this gateway started.
    pub(super) fn start(
        &self,
        info: RunInfo,
        policy: &Arc<Policy>,
        handoff: Handoff,
        supervision: Option<(exec::Setup, Channel)>,
        is_new: bool,
    ) -> Result<()> {
        let started = event(&info, Notice::Start, if is_new { "started" } else { "is served again" });
        let Handoff { controls, listeners, socket_table } = handoff;
        let socket_table = socket_table.map(|socket| Arc::new(SocketTable::from(socket)));
        let (capture, jailer): (Arc<dyn Capture>, _) = match controls {
            Controls::Ebpf { maps, identify } => (Arc::new(EbpfCapture::open(maps)?), Some(identify.into())),
            Controls::Rootless { rules, drops } => {
                let sockets = socket_table.clone().context("the hand-off has no sock_diag socket")?;
                (Arc::new(RootlessCapture::new(rules, drops, sockets, info.members(), info.init)), None)
            }
        };
        let identifier = Identifier::new(info.members(), info.init, jailer);
        let names = NameTable::open(self.stand_ins, Some(self.home.run_file(&info.id, "names")));
        let workload = Workload::new(info, &self.resources, identifier, names, socket_table);
        // Connections may be waiting already, from before this gateway started.
        workload.policy.send_replace(policy.clone());
        let sockets = listeners.into_iter().map(|[tcp, udp]| (tcp.into(), udp.into())).collect();
        let (mut run, tasks) = ServedRun::captured(&self.proxy, workload, capture, sockets)?;
        let serve =
            |link| Commands::serve(run.workload.clone(), self.proxy.authorizer.clone(), link, !is_new);
        run.commands = supervision.map(serve).transpose()?;
        run.set_policy(policy)?;
        self.insert(run, tasks);
        self.resources.audit.notice(started);
        Ok(())
    }

    pub(super) fn open_proxy(
        &self,
        listener: TcpListener,
        token: Option<String>,
        policies: &PolicySet,
    ) -> Result<()> {
        listener.set_nonblocking(true)?;
        self.proxy_port.get_or_init(|| (listener, token.map(Into::into)));
        self.place_proxy(policies)
    }

    /// Gives each run its sandbox's new policy. Returns remarks for the log.
    pub(super) fn enforce(&self, policies: &PolicySet, folder: &Folder) -> Vec<String> {
        let faults = &self.resources.audit.faults;
        if let Err(error) = self.place_proxy(policies) {
            faults.note(
                Part::Connections,
                format!("can't move the proxy port to {}: {error}", policies.default),
            );
        }
        let (mut remarks, mut closed) = (Vec::new(), 0);
        for run in self.all() {
            let (info, before) = (&run.workload.info, run.workload.policy());
            let after = policies
                .sandboxes
                .get(&info.sandbox)
                .map(|policy| for_run(policy, folder, info, &run.workload.granted_hosts.lock()))
                .unwrap_or_default();
            let (mut fixed, changed) = (run.workload.stale_parts(&after), before.fixed().differences(&after));
            fixed.retain(|part| changed.contains(part));
            if !after.command_rules.is_empty() && !run.commands.as_ref().is_some_and(Commands::is_supervised)
            {
                fixed.push("commands");
            }
            let fixed = fixed.join(", ");
            let remark = format!("changes to {fixed} apply only to the next run of {}", info.sandbox);
            if info.kind == RunKind::Command && !fixed.is_empty() && !remarks.contains(&remark) {
                remarks.push(remark);
            }
            match run.set_policy(&after) {
                Ok(count) => closed += count,
                Err(error) => faults.note(Part::Ebpf, format!("can't update run {}: {error}", info.id)),
            }
        }
        remarks.extend((closed > 0).then(|| format!("{} closed", counted(closed, "connection"))));
        remarks
    }

    /// Puts the proxy port under the default sandbox, unless it is there.
    fn place_proxy(&self, policies: &PolicySet) -> Result<()> {
        let Some((listener, token)) = self.proxy_port.get() else { return Ok(()) };
        let (policy, old) = (policies.get(None)?.clone(), self.get(PROXY));
        if old.as_ref().is_some_and(|old| old.workload.info.sandbox == policy.name) {
            return Ok(());
        }
        let (id, sandbox) = (PROXY.into(), policy.name.clone());
        let info =
            RunInfo { id, kind: RunKind::Proxy, sandbox, started: Timestamp::now(), ..RunInfo::default() };
        let sockets = SocketTable::open().traced("opening sock_diag").map(|socket| Arc::new(socket.into()));
        let workload = Workload::new(
            info,
            &self.resources,
            Identifier::default(),
            NameTable::open(self.stand_ins, None),
            sockets,
        );
        workload.policy.send_replace(policy);
        self.proxy.authorizer.approvals.forget_run(PROXY);
        let (run, tasks) = ServedRun::explicit(&self.proxy, workload, listener.try_clone()?, token.clone())?;
        self.insert(run, tasks);
        if let Some(old) = old {
            old.workload.abort_connections();
        }
        Ok(())
    }

    fn all(&self) -> Vec<Arc<ServedRun>> {
        self.served.lock().values().map(|entry| entry.run.clone()).collect()
    }

    fn get(&self, id: &str) -> Option<Arc<ServedRun>> {
        Some(self.served.lock().get(id)?.run.clone())
    }

    fn insert(&self, run: ServedRun, _tasks: JoinSet<()>) {
        self.served.lock().insert(run.workload.info.id.clone(), Entry { run: Arc::new(run), _tasks });
    }
}

/// A sandbox's policy with what is a run's own: its project's layer as it is now, its agent's, and the hosts it was granted.
pub(super) fn for_run(
    policy: &Arc<Policy>,
    folder: &Folder,
    info: &RunInfo,
    grants: &[Target],
) -> Arc<Policy> {
    let mut policy = policy.clone();
    if let Some(place) = info.project.clone() {
        policy = ProjectFile::at(place).apply_or_restrict(&policy, folder);
    }
    if let Some(agent) = info.agent.as_ref().filter(|_| policy.is_defined) {
        policy = policy.with_agent(agent, folder).into();
    }
    if grants.is_empty() || !policy.is_defined { policy } else { policy.with_grants(grants).into() }
}

fn event(info: &RunInfo, kind: Notice, what: &str) -> Event {
    Event::notice(kind, format!("run {} ({}) {what}", info.id, info.command)).in_run(&info.id, &info.sandbox)
}
