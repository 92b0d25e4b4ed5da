//! Talks to the gateway, and starts one when a run needs it.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Read, Seek},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{fs::OpenOptionsExt, net::UnixStream},
    },
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::de::DeserializeOwned;

use super::Request;
use crate::{
    audit::{Audit, Event, Part},
    config::{Home, Launcher, Settings},
    os::{channel::Channel, is_readable_within},
};

/// How long a gateway may be silent before it is pinged, and how long it then has to answer.
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// Names the gateway that `stop --force` had to kill, so that its runs end and don't start another.
const KILLED: &str = "killed-gateway";

pub struct Client {
    pub channel: Channel,
    home: Home,
}

/// The gateway's process exists, and does not answer.
#[derive(Debug)]
pub struct Frozen(i32);

#[derive(Debug)]
pub struct NotRunning;

impl Client {
    /// `None` if no gateway is up.
    pub fn find(home: &Home) -> Result<Option<Self>> {
        Ok(Self::by_path(home)?.or_else(|| Self::by_abstract_name(home)))
    }

    fn by_path(home: &Home) -> Result<Option<Self>> {
        match Channel::connect(&home.socket()) {
            Ok(channel) => Ok(Some(Self { channel, home: home.clone() })),
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) =>
            {
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("connecting to {}", home.socket().display())),
        }
    }

    /// Finds a gateway whose socket has been deleted. Anyone can listen on an abstract name, so its user is checked.
    fn by_abstract_name(home: &Home) -> Option<Self> {
        let channel = Channel(UnixStream::connect_addr(&super::abstract_address(home).ok()?).ok()?);
        let ours = channel.peer().ok()?.uid == rustix::process::geteuid().as_raw();
        ours.then(|| Self { channel, home: home.clone() })
    }

    pub fn connect(home: &Home) -> Result<Self> {
        Self::find(home)?.ok_or(NotRunning.into())
    }

    /// Starts a gateway in the background if none is up. `arguments` go to its `serve`.
    pub fn ensure(home: &Home, arguments: &[String]) -> Result<Self> {
        if let Some(client) = Self::by_path(home)? {
            return Ok(client);
        }
        home.create()?;
        let _starting = home.lock("start")?;
        let deadline = Instant::now() + Duration::from_secs(20);
        // A gateway may be starting by other means, or one that was killed may not yet have let go.
        while home.lock_file("gateway")?.try_lock().is_err() && Instant::now() < deadline {
            if let Some(client) = Self::by_path(home)? {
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
            if let Some(client) = Self::by_path(home)? {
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
        self.ask_with(request, &[])
    }

    /// Waits for as long as the gateway shows that it is alive.
    pub fn ask_with<T: DeserializeOwned>(&self, request: &Request, descriptors: &[BorrowedFd]) -> Result<T> {
        self.channel.send(request, descriptors)?;
        while !is_readable_within(self.channel.as_fd(), PING_AFTER)? {
            self.check_alive()?;
        }
        self.channel.receive::<Result<T, String>>()?.0.map_err(anyhow::Error::msg)
    }

    pub fn pid(&self) -> Result<Pid> {
        Pid::from_raw(self.channel.peer()?.pid).context("the gateway is in another PID namespace")
    }

    /// Returns once the gateway has gone. With `force`, one that does not answer is killed.
    pub fn stop(self, force: bool) -> Result<()> {
        let process = self.pid().and_then(|pid| Ok(pidfd_open(pid, PidfdFlags::empty())?));
        if force && let Ok(process) = &process {
            pidfd_send_signal(process, Signal::CONT)?;
        }
        let stopped = self.ask::<()>(&Request::Stop { force }).and_then(|()| {
            while let Ok(process) = &process
                && !is_readable_within(process.as_fd(), PING_AFTER)?
            {
                self.check_alive()?;
            }
            Ok(())
        });
        match stopped {
            Err(error) if force && error.is::<Frozen>() => self.kill(&process?),
            result => result,
        }
    }

    /// Whether this connection ended because `stop --force` killed the gateway.
    pub fn was_killed_by_stop(&self) -> bool {
        let killed = fs::read_to_string(self.home.state(KILLED)).ok();
        self.pid().is_ok_and(|pid| killed == Some(pid.to_string()))
    }

    fn kill(&self, process: &OwnedFd) -> Result<()> {
        fs::write(self.home.state(KILLED), self.pid()?.to_string())?;
        pidfd_send_signal(process, Signal::KILL)?;
        ensure!(
            is_readable_within(process.as_fd(), PING_TIMEOUT)?,
            "the gateway was killed, and has not yet gone"
        );
        Ok(())
    }

    fn check_alive(&self) -> Result<()> {
        // With no listener it has exited, which this connection is about to show.
        let Some(Self { channel, .. }) = Self::find(&self.home)? else { return Ok(()) };
        let silent =
            channel.send(&Request::Ping, &[]).is_ok() && !is_readable_within(channel.as_fd(), PING_TIMEOUT)?;
        if silent { Err(Frozen(self.channel.peer()?.pid).into()) } else { Ok(()) }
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
        audit.faults.get(Part::Log).map_or(Ok(()), |fault| bail!(fault))
    }
}

impl fmt::Display for NotRunning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("no gateway is running; `openshell run` or `openshell serve` starts one")
    }
}

impl std::error::Error for NotRunning {}

impl fmt::Display for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the gateway (process {}) does not answer; `openshell stop --force` ends it", self.0)
    }
}

impl std::error::Error for Frozen {}
