//! Talks to the gateway, and starts one when a run needs it.

use std::{
    fmt,
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::OpenOptionsExt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use super::Request;
use crate::{
    audit::{Audit, Event},
    config::{Home, Launcher, Settings},
    os::channel::Channel,
};

pub struct Client(pub Channel);

#[derive(Debug)]
pub struct NotRunning;

impl Client {
    /// `None` if no gateway is up.
    pub fn find(home: &Home) -> Result<Option<Self>> {
        match Channel::connect(&home.socket()) {
            Ok(channel) => Ok(Some(Self(channel))),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("connecting to {}", home.socket().display())),
        }
    }

    pub fn connect(home: &Home) -> Result<Self> {
        Self::find(home)?.ok_or(NotRunning.into())
    }

    /// Starts a gateway in the background if none is up. `arguments` go to its `serve`.
    pub fn ensure(home: &Home, arguments: &[String]) -> Result<Self> {
        if let Some(client) = Self::find(home)? {
            return Ok(client);
        }
        let _starting = home.lock("start")?;
        let deadline = Instant::now() + Duration::from_secs(20);
        // A gateway may be starting by other means, or one that was killed may not yet have let go.
        while home.lock_file("gateway")?.try_lock().is_err() && Instant::now() < deadline {
            if let Some(client) = Self::find(home)? {
                return Ok(client);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let path = home.logs().join("gateway.log");
        let mut log = File::options().create(true).read(true).append(true).mode(0o600).open(&path)?;
        if log.metadata()?.len() > 1 << 20 {
            log.set_len(0)?;
        }
        let start = log.metadata()?.len();
        let mut command = Command::new("/proc/self/exe");
        std::os::unix::process::CommandExt::arg0(&mut command, "openshell");
        command
            .args(["serve", "--detached"])
            .args(arguments)
            .env("OPENSHELL_HOME", &home.root)
            .current_dir("/");
        let launcher = Launcher::from_environment(home);
        for (name, value) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"LD_") && launcher.names_writable_path(&value) {
                command.env_remove(name);
            }
        }
        let mut gateway = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log.try_clone()?)
            .spawn()
            .context("starting the gateway")?;
        loop {
            if let Some(client) = Self::find(home)? {
                std::thread::spawn(move || gateway.wait());
                return Ok(client);
            } else if gateway.try_wait()?.is_some() {
                let mut said = String::new();
                log.seek(io::SeekFrom::Start(start)).and_then(|_| log.read_to_string(&mut said))?;
                bail!("the gateway did not start:\n{}", said.trim_end());
            }
            ensure!(Instant::now() < deadline, "the gateway is not answering; see {}", path.display());
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.0.ask(request, &[])?.0)
    }

    /// Returns once the gateway has gone.
    pub fn stop(self, force: bool) -> Result<()> {
        let gateway = rustix::process::Pid::from_raw(self.0.peer()?.pid)
            .map(|pid| rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()));
        self.ask::<()>(&Request::Stop { force })?;
        if let Some(Ok(gateway)) = gateway {
            crate::os::wait_readable([Some(std::os::fd::AsFd::as_fd(&gateway))])?;
        }
        Ok(())
    }

    /// Adds an event to the log: through the gateway or, while none is up, directly.
    pub fn log(home: &Home, event: Event) -> Result<()> {
        let _starting = home.lock("start")?;
        if let Some(client) = Self::find(home)? {
            return client.ask(&Request::Log(event.into()));
        }
        let audit = Audit::start(&home.logs(), Settings::load(home)?.log)?;
        audit.notice(event);
        audit.flush(|_| true);
        audit.fault.lock().take().map_or(Ok(()), |fault| bail!(fault))
    }
}

impl fmt::Display for NotRunning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no gateway is running; `openshell run` or `openshell serve` starts one")
    }
}

impl std::error::Error for NotRunning {}
