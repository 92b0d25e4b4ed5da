//! The register of runs.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use tokio::task::JoinSet;

use super::Runtime;
use crate::{
    audit::{Event, Kind},
    capture::{Capture, Handoff, Identifier},
    proxy::{self, RunInfo, RunKind, Session, Summary},
};

/// The id of the explicit proxy's run.
const PROXY: &str = "proxy";

pub(super) struct Run {
    pub session: Arc<Session>,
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
        let Capture { maps, drops, identify, listeners } = Capture::open(handoff)?;
        let identifier = Identifier::new(&info.cgroup, info.init, identify);
        let verb = if fingerprint.is_some() { "started" } else { "is served again" };
        let started = event(&info, Kind::Start, verb);
        let session = Arc::new(Session::new(info, self.services.clone(), identifier, Some((maps, drops))));
        session.set_policy(policy)?;
        self.serve(session, |session| Ok(proxy::serve_capture(session, listeners)?))?;
        self.services.audit.notice(started);
        Ok(())
    }

    /// Serves the explicit proxy port, under the default sandbox.
    pub fn open_proxy(&self, listener: std::net::TcpListener, token: Option<String>) -> Result<()> {
        let _changing = self.changing.lock();
        listener.set_nonblocking(true)?;
        self.proxy.get_or_init(|| (listener, token));
        self.place_proxy()
    }

    /// Puts the proxy port under the default sandbox, unless it is there. The caller holds `changing`.
    pub(super) fn place_proxy(&self) -> Result<()> {
        let Some((listener, token)) = self.proxy.get() else { return Ok(()) };
        let policy = self.in_force().set.get(None)?.clone();
        let old = self.runs.lock().get(PROXY).map(|run| run.session.clone());
        if old.as_ref().is_some_and(|old| old.info.sandbox == policy.name) {
            return Ok(());
        }
        let info = RunInfo {
            id: PROXY.into(),
            kind: RunKind::Proxy,
            sandbox: policy.name.clone(),
            started: Timestamp::now(),
            ..RunInfo::default()
        };
        let session = Arc::new(Session::new(info, self.services.clone(), Identifier::default(), None));
        session.set_policy(policy)?;
        self.serve(session, |session| {
            let mut tasks = JoinSet::new();
            tasks.spawn(proxy::serve_explicit(
                session.clone(),
                listener.try_clone()?,
                token.as_deref().map(Into::into),
            )?);
            Ok(tasks)
        })?;
        if let Some(old) = old {
            old.close(None);
        }
        Ok(())
    }

    /// Ends a run's connections and forgets it. When this returns, its events are on disk.
    pub fn finish(&self, id: &str, how: &str) -> Option<Summary> {
        let session = self.runs.lock().get(id)?.session.clone();
        session.see_out();
        self.runs.lock().remove(id)?;
        let summary = session.summary();
        session.close(None);
        self.services.audit.flush(|run| run == id);
        self.services.audit.notice(event(&session.info, Kind::Exit, how));
        self.services.audit.flush(|run| run == id);
        self.services.home.remove_run_files(id);
        Some(summary)
    }

    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.runs.lock().values().map(|run| run.session.clone()).collect()
    }

    fn serve(
        &self,
        session: Arc<Session>,
        start: impl FnOnce(&Arc<Session>) -> Result<JoinSet<()>>,
    ) -> Result<()> {
        let mut runs = self.runs.lock();
        let _inside = session.crew.listener().enter();
        let _tasks = start(&session)?;
        runs.insert(session.info.id.clone(), Run { session, _tasks });
        Ok(())
    }
}

fn event(info: &RunInfo, kind: Kind, what: &str) -> Event {
    let notice = Event::notice(kind, format!("run {} ({}) {what}", info.id, info.command));
    Event { run: info.id.clone(), sandbox: info.sandbox.to_string(), ..notice }
}
