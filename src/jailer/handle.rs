//! Talks to the jailer, and starts it as root, through sudo if need be.

use std::{
    io::{IsTerminal, Read},
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixListener},
            process::CommandExt,
        },
    },
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::de::DeserializeOwned;

use super::protocol::{Backend, Job, Order, RunRequest};
use crate::os::{
    self, Traced,
    channel::Channel,
    logging,
    privilege::is_root,
    text::{printable, random_hex},
};

/// Not by PATH, which may lead through a folder that a sandbox can write.
const SUDO: [&str; 4] = ["/usr/bin/sudo", "/bin/sudo", "/usr/local/bin/sudo", "/run/wrappers/bin/sudo"];

pub struct Jailer {
    channel: Mutex<Channel>,
    pub backend: Backend,
}

impl Jailer {
    pub fn start() -> Result<Self> {
        let address = format!("openshell-{}", random_hex(16));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?;
        let mut command =
            if is_root() { Command::new("/proc/self/exe") } else { Command::new(Self::sudo()?) };
        command.env_clear().current_dir("/");
        if is_root() {
            command.arg0("openshell");
        } else {
            let prompt = ["--prompt", "[sudo] password for %p, to set up the sandbox: "];
            let interactive = std::io::stdin().is_terminal() || std::io::stderr().is_terminal();
            command
                .args(if interactive { &prompt[..] } else { &["--non-interactive"] })
                .arg("--")
                .arg(std::env::current_exe()?);
        }
        let child = command
            .args(["__jailer", &address])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn();
        Self::meet(&listener, child.context("starting the set-up")?)
            .map(|channel| Self::over(channel, Backend::Ebpf))
    }

    pub(super) fn over(channel: Channel, backend: Backend) -> Self {
        Self { channel: Mutex::new(channel), backend }
    }

    pub fn sudo() -> Result<&'static str> {
        SUDO.into_iter()
            .find(|path| Path::new(path).exists())
            .context("the set-up needs root, and sudo is not installed")
    }

    pub fn order<T: DeserializeOwned>(&self, job: Job) -> Result<(T, Vec<OwnedFd>)> {
        let trace = logging::wanted_level()?.is_some_and(|level| level >= tracing::Level::DEBUG);
        let errors = std::io::stderr();
        self.channel.lock().ask(&Order { job, trace }, trace.then(|| errors.as_fd()).as_slice())
    }

    pub fn sweep(&self, cgroups: Vec<std::path::PathBuf>) -> Result<()> {
        self.order::<()>(Job::Sweep(cgroups)).map(drop)
    }

    /// Becomes readable when the jailer has gone.
    pub fn watch(&self) -> std::io::Result<OwnedFd> {
        self.channel.lock().as_fd().try_clone_to_owned()
    }

    /// A TCP socket in the run's network namespace, whose connections are not captured.
    pub fn socket(&self, v6: bool) -> Result<OwnedFd> {
        self.channel.lock().ask::<()>(&RunRequest::Socket { v6 }, &[])?.1.pop().context("the run has ended")
    }

    pub fn attach(&self, request: &RunRequest, mount: &OwnedFd) -> Result<()> {
        self.channel.lock().ask::<()>(request, &[mount.as_fd()]).map(drop)
    }

    /// For `RunRequest::Remount`, `Mask` and `Link`.
    pub fn guard(&self, request: &RunRequest) -> Result<()> {
        self.channel.lock().ask::<()>(request, &[]).map(drop)
    }

    /// Ends the run, and waits until nothing is left of it. The error says why the jailer ended it sooner.
    pub fn finish(&self) -> Result<()> {
        let channel = self.channel.lock();
        channel.0.shutdown(std::net::Shutdown::Write).traced("ending the run");
        channel
            .receive::<Result<(), String>>()
            .map_or(Ok(()), |(result, _)| result.map_err(anyhow::Error::msg))
    }

    /// Anyone can connect to an abstract socket, so only root's connection counts.
    fn meet(listener: &UnixListener, mut child: Child) -> Result<Channel> {
        let exited = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        while let [true, _] = os::wait_readable([Some(listener.as_fd()), Some(exited.as_fd())])? {
            let channel = Channel(listener.accept()?.0);
            if channel.peer()?.uid == 0 {
                // sudo may have the terminal in raw mode until it exits.
                child.wait()?;
                return Ok(channel);
            }
        }
        let mut said = String::new();
        child.stderr.take().map(|mut errors| errors.read_to_string(&mut said));
        child.wait()?;
        let fix = if is_root() {
            ""
        } else {
            "\nrun it from a terminal, or after `sudo -v`, or as root with `--user NAME`"
        };
        bail!("the set-up needs root, and did not get it: {}{fix}", printable(said.trim()))
    }
}
