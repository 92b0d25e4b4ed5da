//! Keeps a run registered with the gateway, and starts another gateway if that one dies.

use std::{
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::{
    api::control::{Client, Notice, QuestionNotice, Request, Shutdown},
    config::Home,
    exec,
    jailer::{handoff::Handoff, protocol::InitRequest},
    os::{Traced, channel::Channel},
    workload::{RunInfo, Summary},
};

/// After a gateway has left in good order, how long its service manager has to start the next.
const RESTART_GRACE: Duration = Duration::from_secs(3);

pub struct Registration {
    home: Home,
    /// For a gateway's `serve`.
    arguments: Vec<String>,
    info: RunInfo,
    handoff: Handoff,
    /// For a run whose commands are supervised, with the way to its process 1.
    supervision: Option<(exec::Setup, Channel)>,
    /// Locked through each attempt to register, so that none comes after the end.
    finished: Mutex<bool>,
    /// A gateway has gone, and its count of denials with it.
    interrupted: AtomicBool,
}

/// Hears what the gateway tells a run. A container has `()`: it has no terminal, and waits for the next gateway.
pub trait Listener: Send + 'static {
    /// The gateway was stopped by force. The run has no network from then on, unless this returns true and someone
    /// starts a gateway.
    fn outlives_stop(&self) -> bool {
        true
    }

    fn question(&self, _notice: &QuestionNotice) {}
}

impl Listener for () {}

impl Registration {
    pub fn open(
        home: &Home,
        arguments: &[String],
        info: RunInfo,
        fingerprint: u64,
        handoff: Handoff,
        supervision: Option<(exec::Setup, Channel)>,
        listener: impl Listener,
    ) -> Result<Arc<Self>> {
        let registration = Arc::new(Self {
            home: home.clone(),
            arguments: arguments.into(),
            info,
            handoff,
            supervision,
            finished: Mutex::new(false),
            interrupted: AtomicBool::new(false),
        });
        let register = || registration.register(Client::ensure(home, arguments)?, Some(fingerprint));
        let mut client = Some(
            register().or_else(|error| if stop_other_version(home)? { register() } else { Err(error) })?,
        );
        let kept = registration.clone();
        std::thread::Builder::new().spawn(move || {
            while let Some(gateway) = client {
                let notice = loop {
                    match gateway.channel.receive() {
                        Ok((Notice::Question(notice), _)) => listener.question(&notice),
                        Ok((Notice::Shutdown(shutdown), _)) => break Some(shutdown),
                        Err(_) => break None,
                    }
                };
                client = match notice.or_else(|| gateway.was_killed_by_stop().then_some(Shutdown::Stopped)) {
                    Some(Shutdown::Stopped) if !listener.outlives_stop() => None,
                    Some(Shutdown::Stopped) => kept.resume(None),
                    Some(Shutdown::Leaving) => kept.resume(Some(Instant::now() + RESTART_GRACE)),
                    None => kept.resume(Some(Instant::now())),
                };
            }
        })?;
        Ok(registration)
    }

    /// With no gateway there is no summary, and the run's files are ours to remove.
    pub fn finish(&self, how: String) -> Summary {
        *self.finished.lock() = true;
        let summary = Client::connect(&self.home)
            .and_then(|client| client.ask(&Request::Finish { run: self.info.id.clone(), how }));
        self.home.remove_run_files(&self.info.id);
        let partial = summary.is_err() || self.interrupted.load(Relaxed);
        Summary { partial, ..summary.unwrap_or_default() }
    }

    fn register(&self, client: Client, fingerprint: Option<u64>) -> Result<Client> {
        let (for_gateway, for_init) = Channel::pair()?;
        let (supervision, init) =
            self.supervision.as_ref().map(|(setup, init)| (setup.clone().into(), init)).unzip();
        let mut descriptors = self.handoff.descriptors();
        descriptors.extend(init.map(|_| for_gateway.as_fd()));
        client.ask_with::<()>(
            &Request::Register { info: self.info.clone().into(), fingerprint, supervision },
            &descriptors,
        )?;
        // This fails only if the run has ended.
        init.map(|init| {
            init.send(&InitRequest::Gateway, &[for_init.as_fd()]).traced("introducing the gateway")
        });
        Ok(client)
    }

    /// Registers with the next gateway, starting one itself from the time `start` on.
    fn resume(&self, start: Option<Instant>) -> Option<Client> {
        self.interrupted.store(true, Relaxed);
        let mut pause = Duration::from_millis(10);
        loop {
            let finished = self.finished.lock();
            if *finished {
                return None;
            }
            let may_start = start.is_some_and(|start| Instant::now() >= start);
            let client = if may_start {
                Client::ensure(&self.home, &self.arguments)
            } else {
                Client::connect(&self.home)
            };
            if let Ok(client) = client.and_then(|client| self.register(client, None)) {
                return Some(client);
            }
            drop(finished);
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(if may_start { 2000 } else { 200 }));
        }
    }
}

/// A gateway from before an upgrade may not understand this run or its policy. Returns whether one was stopped.
fn stop_other_version(home: &Home) -> Result<bool> {
    #[derive(serde::Deserialize)]
    struct Version {
        version: String,
    }
    let Some(gateway) = Client::find(home)? else { return Ok(false) };
    let Version { version } = gateway.ask(&Request::Status)?;
    if version == env!("CARGO_PKG_VERSION") {
        return Ok(false);
    }
    Client::connect(home)?.stop(false).with_context(|| {
        format!("the gateway is of version {version}, and has to be replaced; end its runs, or use `openshell stop --force`")
    })?;
    Ok(true)
}
