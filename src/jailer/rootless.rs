//! Starts the jailer as the user, in a user namespace of its own.

use std::{
    io::Read,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, anyhow};

use super::{Jailer, protocol::Backend};
use crate::os::{Traced, channel::Channel, privilege::effective_uid};

/// Not by PATH, which may lead through a folder that a sandbox can write.
const SYSTEMD_RUN: [&str; 3] =
    ["/usr/bin/systemd-run", "/bin/systemd-run", "/run/current-system/sw/bin/systemd-run"];

/// A jailer that is making its namespaces. If this is dropped, it exits.
pub struct Starting {
    channel: Channel,
    child: Child,
}

impl Starting {
    pub fn new() -> Result<Self> {
        Self::spawn(Command::new("/proc/self/exe").arg0("openshell").env_clear())
    }

    /// Under the user's systemd, whose cgroups the user may write. `Delegate` has it turn on their controllers.
    pub fn in_user_scope() -> Result<Self> {
        let program = SYSTEMD_RUN.into_iter().find(|path| Path::new(path).exists());
        let mut command = Command::new(program.context("systemd-run is not installed")?);
        command.env_clear().env("XDG_RUNTIME_DIR", format!("/run/user/{}", effective_uid()));
        command.args(["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]);
        Self::spawn(command.args(["--description=OpenShell run", "--"]).arg(std::env::current_exe()?))
    }

    /// An error says what this machine lacks.
    pub fn ready(mut self) -> Result<Jailer> {
        match self.channel.receive::<Result<(), String>>() {
            Ok((Ok(()), _)) => Ok(Jailer::over(self.channel, Backend::Rootless)),
            failed => {
                let mut said = String::new();
                self.child.stderr.take().map(|mut errors| errors.read_to_string(&mut said));
                self.child.wait().traced("waiting for the jailer");
                Err(anyhow!(failed.ok().and_then(|(answer, _)| answer.err()).unwrap_or(said.trim().into())))
            }
        }
    }

    fn spawn(command: &mut Command) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        command.arg("__rootless-jailer").current_dir("/");
        command.stdin(OwnedFd::from(theirs.0)).stdout(Stdio::null()).stderr(Stdio::piped());
        Ok(Self { channel, child: command.spawn().context("starting the set-up")? })
    }
}
