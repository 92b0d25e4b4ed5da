//! Answers the control socket, with a thread for each connection.

use std::{
    collections::HashMap,
    fs,
    os::{
        fd::OwnedFd,
        unix::{fs::PermissionsExt, net::UnixListener},
    },
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;

use super::{Notice, QuestionNotice, Request, Shutdown};
use crate::{
    api::Status,
    authorize::About,
    jailer::handoff::Handoff,
    os::{Traced, channel::Channel, paths::Stamp, text::counted},
    runtime::Runtime,
    workload::Workload,
};

pub struct Server {
    runtime: Arc<Runtime>,
    /// Tells our socket from that of a later gateway, which `state/` may have got after it was deleted.
    socket: Option<Stamp>,
    /// It serves one run, and its home goes with it.
    throwaway: bool,
    registered: Mutex<HashMap<String, Arc<Channel>>>,
}

impl Server {
    /// The caller holds the gateway's lock.
    pub fn start(runtime: Arc<Runtime>, throwaway: bool) -> Result<Arc<Self>> {
        let path = runtime.home.socket();
        fs::remove_file(&path).traced("removing an old socket");
        let listener = Channel::listen(&path).with_context(|| format!("listening at {}", path.display()))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        let spare = super::abstract_address(&runtime.home).and_then(|name| UnixListener::bind_addr(&name));
        let spare = spare.inspect_err(|error| tracing::warn!("no abstract control socket: {error}")).ok();
        let socket = Stamp::of(&path);
        let server = Arc::new(Self { runtime, socket, throwaway, registered: Mutex::default() });
        for listener in [Some(listener), spare].into_iter().flatten() {
            let server = server.clone();
            std::thread::Builder::new()
                .name("control".into())
                .spawn(move || server.accept_forever(&listener))?;
        }
        Ok(server)
    }

    /// Tells each run of its questions.
    pub async fn relay_questions(self: Arc<Self>) {
        let mut questions = self.runtime.approvals().subscribe();
        // The channel never closes, and a question that is missed was one of a flood.
        loop {
            let Ok(question) = questions.recv().await else { continue };
            let notice = QuestionNotice {
                subject: question.subject(),
                is_printed: matches!(question.about, About::Command(_)),
            };
            let server = self.clone();
            crate::os::unblock(move || server.tell(&question.run, &Notice::Question(notice))).await;
        }
    }

    /// A run that is suspended reads nothing, and must not hold the others up.
    fn tell(&self, run: &str, notice: &Notice) {
        if let Some(channel) =
            self.registered.lock().get(run).filter(|channel| crate::os::is_writable(&channel.0))
        {
            channel.send(notice, &[]).traced("telling a run of a question");
        }
    }

    /// Tells the runs, writes out the log, and ends the process.
    pub fn exit(&self, notice: Shutdown) -> ! {
        let (home, _no_refresh) = (&self.runtime.home, self.runtime.proxy.keys.finish_refreshing());
        if Stamp::of(home.socket()) == self.socket {
            fs::remove_file(home.socket()).traced("removing the control socket");
        }
        for (id, channel) in self.registered.lock().drain() {
            if notice == Shutdown::Stopped {
                self.runtime.runs.finish(&id, "was cut off by `stop --force`");
            }
            channel.send(&Notice::Shutdown(notice), &[]).traced("telling a run of the shutdown");
        }
        self.runtime.runs.wind_down();
        if self.throwaway && notice == Shutdown::Stopped {
            crate::os::paths::remove_tree(&home.root).traced("removing the temporary home");
        }
        std::process::exit(0)
    }

    fn accept_forever(self: Arc<Self>, listener: &UnixListener) {
        for channel in Channel::incoming(listener).map(Arc::new) {
            let server = self.clone();
            std::thread::Builder::new()
                .name("control".into())
                .spawn(move || server.converse(&channel))
                .traced("starting a thread");
        }
    }

    fn converse(&self, channel: &Arc<Channel>) {
        let mut finished = false;
        while let Ok((request, descriptors)) = channel.receive::<serde_json::Value>() {
            let answered = match serde_json::from_value(request) {
                Ok(request) => {
                    finished |= matches!(request, Request::Finish { .. });
                    self.answer(channel, request, descriptors)
                }
                Err(_) => channel.answer::<()>(
                    Err(anyhow!("the gateway is of another version; run `openshell stop` first")),
                    &[],
                ),
            };
            if answered.traced("answering a command").is_none() {
                break;
            }
        }
        let ours: Vec<_> =
            self.registered.lock().extract_if(|_, theirs| Arc::ptr_eq(theirs, channel)).collect();
        for (id, _) in ours {
            self.runtime.runs.finish(&id, "ended without saying how");
        }
        // A run that finishes in good order stops its gateway itself, and waits for it.
        if self.throwaway && !finished && self.registered.lock().is_empty() {
            self.exit(Shutdown::Stopped);
        }
    }

    fn answer(
        &self,
        channel: &Arc<Channel>,
        request: Request,
        mut descriptors: Vec<OwnedFd>,
    ) -> std::io::Result<()> {
        let runtime = &self.runtime;
        match request {
            Request::Register { info, fingerprint, supervision } => {
                let supervision = supervision.and_then(|setup| Some((*setup, descriptors.pop()?.into())));
                let (id, mut registered) = (info.id.clone(), self.registered.lock());
                let result = Handoff::from_descriptors(info.capture, descriptors)
                    .and_then(|handoff| runtime.register(*info, fingerprint, handoff, supervision));
                channel.answer(result.map(|()| drop(registered.insert(id, channel.clone()))), &[])
            }
            Request::Finish { run, how } => {
                self.registered.lock().remove(&run);
                channel.answer(Ok(runtime.runs.finish(&run, &how).unwrap_or_default()), &[])
            }
            Request::Ping => channel.answer(Ok(()), &[]),
            Request::Status => channel.answer(Ok(Status::of(runtime)), &[]),
            Request::Reload => {
                let reloaded = runtime.policies.reload();
                runtime.audit.flush(|_| false);
                channel.answer(Ok(reloaded), &[])
            }
            Request::Active => channel.answer(Ok(runtime.policies.in_force().folder.clone()), &[]),
            Request::Log(event) => {
                runtime.audit.notice(*event);
                runtime.audit.flush(|_| false);
                channel.answer(Ok(()), &[])
            }
            Request::Denials { run } => channel.answer(runtime.runs.denials(&run), &[]),
            Request::Raise { run, about, reason } => channel
                .answer(runtime.request(&run, about, reason, || crate::os::is_readable(&**channel)), &[]),
            Request::Granted { run, path, mode } => {
                let note = |workload: Arc<Workload>| {
                    _ = workload.fixed.lock().file_rules.insert((path, mode.to_string()))
                };
                channel.answer(runtime.runs.workload(&run).map(note), &[])
            }
            Request::Questions => channel.answer(Ok(runtime.approvals().list()), &[]),
            Request::Answer { id, allow, scope } => channel.answer(runtime.answer(id, allow, scope), &[]),
            Request::Stop { force } => {
                let runs = self.registered.lock().len();
                if runs > 0 && !force {
                    return channel.answer::<()>(
                        Err(anyhow!(
                            "the gateway is serving {}; `stop --force` ends them",
                            counted(runs, "run")
                        )),
                        &[],
                    );
                }
                channel.answer(Ok(()), &[]).traced("answering `stop`");
                self.exit(Shutdown::Stopped)
            }
        }
    }
}
