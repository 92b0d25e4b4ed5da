//! A run's own socket, through which its owner starts another command, changes its ports or ends it.

use std::{
    ffi::OsString,
    net::Ipv4Addr,
    os::{fd::AsFd, unix::net::UnixListener},
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};
use tokio::{runtime::Handle, task::JoinHandle};

use super::{
    Exit, Publish, TemporaryHome, command::Command, environment::Variables, later_grants::LaterGrants,
    recording::Recording, view::View,
};
use crate::{
    api::Status,
    api::control::{Client, Request},
    config::Home,
    history::Line,
    jailer::{Jailer, protocol::InitRequest},
    os::{self, Traced, channel::Channel, spawn_thread},
    policy::Access,
    workload::RunKind,
};

/// How long a command has to end by itself.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
enum OwnerRequest {
    /// With the asker's folder. Answered with the run's variables and the folder to start in;
    /// the channel then leads to process 1.
    Exec(PathBuf),
    Publish(Publish),
    /// Answered with the ports that were closed.
    Unpublish(Publish),
    /// A rule's path, as it is written. Answered with a remark for the user.
    Grant(String, Access),
    End,
}

/// Which run is meant. Both may be left out while there is only one.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    /// The start of its id.
    pub run: Option<&'a str>,
    pub sandbox: Option<&'a str>,
}

pub struct RunSocket {
    pub jailer: Arc<Jailer>,
    /// To process 1.
    pub inbox: Channel,
    pub variables: Variables,
    pub view: View,
    pub recording: Option<Recording>,
    pub grants: LaterGrants,
    pub runtime: OnceLock<Handle>,
    pub ports: Mutex<Vec<(Publish, JoinHandle<()>)>>,
    /// Who ended the run from outside, if anyone did.
    pub ended_by: OnceLock<&'static str>,
}

impl RunSocket {
    pub fn new(
        jailer: Arc<Jailer>,
        inbox: Channel,
        variables: Variables,
        view: View,
        recording: Option<Recording>,
        grants: LaterGrants,
    ) -> Self {
        let (runtime, ports, ended_by) = Default::default();
        Self { jailer, inbox, variables, view, recording, grants, runtime, ports, ended_by }
    }

    pub fn publish(&self, publish: Publish, listener: std::net::TcpListener) -> Result<()> {
        if self.runtime.get().is_none() {
            crate::os::raise_file_limit();
            let thread = spawn_thread("publish")?;
            self.runtime.get_or_init(|| thread);
        }
        let task = publish.serve(listener, self.jailer.clone(), self.runtime.get().context("no runtime")?)?;
        self.ports.lock().push((publish, task));
        self.record(&Line::Published(publish.to_string()));
        Ok(())
    }

    /// Kills all of the run's processes.
    pub fn end(&self, by: &'static str) {
        self.ended_by.get_or_init(|| by);
        self.inbox.0.shutdown(std::net::Shutdown::Both).traced("ending the run");
    }

    pub fn record(&self, line: &Line) {
        self.recording.iter().for_each(|recording| recording.add(line));
    }

    /// A port alone means that port on every address.
    fn unpublish(&self, Publish { outside, .. }: Publish) -> Result<Vec<Publish>> {
        let is_meant = |open: &Publish| {
            open.outside == outside
                || (outside.ip() == Ipv4Addr::LOCALHOST && open.outside.port() == outside.port())
        };
        let closed: Vec<_> = self.ports.lock().extract_if(.., |(open, _)| is_meant(open)).collect();
        ensure!(
            !closed.is_empty(),
            "port {} is not published; `openshell runs` lists those that are",
            outside.port()
        );
        let close = |(publish, task): (Publish, JoinHandle<()>)| {
            task.abort();
            while !task.is_finished() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.record(&Line::Unpublished(publish.to_string()));
            publish
        };
        Ok(closed.into_iter().map(close).collect())
    }

    pub fn serve(&self, listener: UnixListener) {
        for channel in Channel::incoming(&listener) {
            let answered = match channel.receive() {
                Ok((OwnerRequest::Exec(folder), _)) => {
                    let start = (
                        self.variables.iter().collect::<Vec<_>>(),
                        self.view.tree.find_folder(&folder).unwrap_or(self.view.start.clone()),
                    );
                    channel
                        .answer(Ok(start), &[])
                        .and_then(|()| self.inbox.send(&InitRequest::Command, &[channel.as_fd()]))
                }
                Ok((OwnerRequest::Publish(publish), _)) => {
                    channel.answer(publish.bind().and_then(|listener| self.publish(publish, listener)), &[])
                }
                Ok((OwnerRequest::Unpublish(publish), _)) => channel.answer(self.unpublish(publish), &[]),
                Ok((OwnerRequest::Grant(file, mode), _)) => {
                    channel.answer(self.grants.add(self, &file, mode, None), &[])
                }
                Ok((OwnerRequest::End, _)) => {
                    self.end("openshell kill");
                    Ok(())
                }
                Err(error) => Err(error),
            };
            answered.traced("serving the run's socket");
        }
    }
}

/// Runs a second command in a run that is under way.
pub fn exec(home: &Home, which: Choice, arguments: Vec<OsString>, extra: Variables) -> Result<Exit> {
    let (run, channel) = connect(home, which)?;
    super::placeholders::vouch(home, &run, &Variables::new(), &extra)?;
    let ((variables, folder), _) = channel
        .ask::<(Vec<(OsString, OsString)>, PathBuf)>(&OwnerRequest::Exec(std::env::current_dir()?), &[])?;
    let terminal = std::env::var_os("TERM")
        .filter(|_| super::terminal::Terminal::is_ours())
        .map(|kind| ("TERM".into(), kind));
    let variables: Variables = variables.into_iter().chain(terminal).chain(extra).collect();
    let mut command = Command::new(home, arguments, variables.into_iter().collect(), folder)?;
    let exit = command.run(&channel, || ());
    drop(channel);
    command.flush();
    exit
}

pub fn publish(home: &Home, which: Choice, publish: Publish) -> Result<()> {
    connect(home, which)?.1.ask::<()>(&OwnerRequest::Publish(publish), &[]).map(drop)
}

pub fn unpublish(home: &Home, which: Choice, publish: Publish) -> Result<Vec<Publish>> {
    Ok(connect(home, which)?.1.ask(&OwnerRequest::Unpublish(publish), &[])?.0)
}

/// Gives a rule's path to a run that is under way. Returns a remark for the user.
pub fn grant(home: &Home, run: &str, file: &str, mode: Access) -> Result<String> {
    let (_, channel) = connect(home, Choice { run: Some(run), sandbox: None })?;
    channel.send(&OwnerRequest::Grant(file.into(), mode), &[])?;
    ensure!(
        os::is_readable_within(channel.as_fd(), GRACE)?,
        "it is suspended or busy, and gets it once it goes on"
    );
    channel.receive::<Result<String, String>>()?.0.map_err(anyhow::Error::msg)
}

/// Sends the command SIGTERM, kills what is left after `GRACE`, and returns once the run has ended.
pub fn kill(home: &Home, run: &str) -> Result<()> {
    // A run with `--policy` has a home of its own.
    let mut sockets =
        [home.clone()].into_iter().chain(TemporaryHome::all()).map(|home| home.run_file(run, "sock"));
    let socket = sockets.find(|socket| socket.exists()).context("the run is still starting, or is ending")?;
    let process =
        os::open_process(Channel::connect(&socket)?.peer()?.pid).context("finding the run's process")?;
    let has_ended = || os::is_readable_within(process.as_fd(), GRACE);
    // It may be suspended.
    [Signal::TERM, Signal::CONT]
        .into_iter()
        .for_each(|signal| _ = pidfd_send_signal(&process, signal).traced("signalling"));
    if !has_ended()? {
        Channel::connect(&socket)
            .and_then(|channel| channel.send(&OwnerRequest::End, &[]))
            .traced("ending the run");
    }
    if !has_ended()? {
        pidfd_send_signal(&process, Signal::KILL)?;
    }
    Ok(())
}

/// Returns the run's id too.
fn connect(home: &Home, which: Choice) -> Result<(String, Channel)> {
    let status = Client::find(home)?.map(|client| client.ask::<Status>(&Request::Status)).transpose()?;
    let mut runs = status.map(|status| status.runs).unwrap_or_default();
    runs.retain(|run| {
        run.kind == RunKind::Command
            && which.run.is_none_or(|start| run.id.starts_with(start))
            && which.sandbox.is_none_or(|name| *run.sandbox == *name)
    });
    match runs.as_slice() {
        [] if which.run.is_none() && which.sandbox.is_none() => bail!("no run is under way"),
        [] => bail!("no such run is under way; `openshell status` lists them"),
        [run] => {
            // A run makes its socket just after it has registered.
            let socket = home.run_file(&run.id, "sock");
            for _ in (0..100).take_while(|_| !socket.exists()) {
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok((run.id.clone(), Channel::connect(&socket).context("the run has ended")?))
        }
        runs => {
            let lines = runs.iter().map(|run| {
                format!(
                    "\n  --run {}  ({}, in {})",
                    run.id,
                    crate::os::text::printable(&run.command),
                    run.sandbox
                )
            });
            bail!("several runs are under way; choose one:{}", lines.collect::<String>())
        }
    }
}
