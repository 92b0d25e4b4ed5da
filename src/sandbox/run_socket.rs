//! A run's own socket, through which its owner starts another command or publishes another port.

use std::{
    ffi::OsString,
    os::{fd::AsFd, unix::net::UnixListener},
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::{Exit, Publish, command::Command, environment::Variables, view::View};
use crate::{
    api::Status,
    api::control::{Client, Request},
    config::Home,
    jailer::Jailer,
    os::{Traced, channel::Channel, spawn_thread},
    workload::RunKind,
};

#[derive(Serialize, Deserialize)]
enum OwnerRequest {
    /// With the asker's folder. Answered with the run's variables and the folder to start in;
    /// the channel then leads to process 1.
    Exec(PathBuf),
    Publish(Publish),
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
    pub runtime: OnceLock<Handle>,
}

impl RunSocket {
    pub fn publish(&self, publish: Publish, listener: std::net::TcpListener) -> Result<()> {
        if self.runtime.get().is_none() {
            crate::os::raise_file_limit();
            let thread = spawn_thread("publish")?;
            self.runtime.get_or_init(|| thread);
        }
        publish.serve(listener, self.jailer.clone(), self.runtime.get().context("no runtime")?)
    }

    pub fn serve(&self, listener: UnixListener) {
        for channel in Channel::incoming(&listener) {
            let answered = match channel.receive() {
                Ok((OwnerRequest::Exec(folder), _)) => {
                    let start = (
                        self.variables.iter().collect::<Vec<_>>(),
                        self.view.tree.find_folder(&folder).unwrap_or(self.view.start.clone()),
                    );
                    channel.answer(Ok(start), &[]).and_then(|()| self.inbox.send(&(), &[channel.as_fd()]))
                }
                Ok((OwnerRequest::Publish(publish), _)) => {
                    channel.answer(publish.bind().and_then(|listener| self.publish(publish, listener)), &[])
                }
                Err(error) => Err(error),
            };
            answered.traced("serving the run's socket");
        }
    }
}

/// Runs a second command in a run that is under way.
pub fn exec(home: &Home, which: Choice, arguments: Vec<OsString>, extra: Variables) -> Result<Exit> {
    let channel = connect(home, which)?;
    let ((variables, folder), _) = channel
        .ask::<(Vec<(OsString, OsString)>, PathBuf)>(&OwnerRequest::Exec(std::env::current_dir()?), &[])?;
    let terminal = std::env::var_os("TERM")
        .filter(|_| super::terminal::Terminal::is_ours())
        .map(|kind| ("TERM".into(), kind));
    let variables: Variables = variables.into_iter().chain(terminal).chain(extra).collect();
    let mut command = Command::new(arguments, variables.into_iter().collect(), folder)?;
    let exit = command.run(&channel);
    drop(channel);
    command.flush();
    exit
}

pub fn publish(home: &Home, which: Choice, publish: Publish) -> Result<()> {
    connect(home, which)?.ask::<()>(&OwnerRequest::Publish(publish), &[]).map(drop)
}

fn connect(home: &Home, which: Choice) -> Result<Channel> {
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
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            Channel::connect(&socket).context("the run has ended")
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
