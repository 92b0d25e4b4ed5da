//! All that runs as root. It reads no policy and no network traffic.

pub mod cgroup;
mod container;
mod guards;
mod mounts;
mod network;
mod run;
mod sockets;
pub(super) mod vetting;

use std::{
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::SigSet;
use rustix::fs::{Mode, OFlags};

use super::protocol::Job;
use crate::{
    capture::Identifier,
    os::{
        self,
        channel::Channel,
        privilege::{Account, is_root},
    },
};

/// Whoever started the keeper, as the kernel knows them.
struct Caller {
    pid: i32,
    account: Account,
}

/// The keeper's `main`. `address` is the abstract socket at which its caller waits.
pub fn main(address: &str) -> Result<()> {
    ensure!(is_root(), "the set-up must run as root");
    os::raw::close_others(&[]);
    let channel = Channel(UnixStream::connect_addr(&SocketAddr::from_abstract_name(address)?)?);
    // sudo is done when its child is, and gives the terminal back. A signal to the caller's group must
    // not reach the keeper, which has to clean up after it.
    os::raw::fork(|| {
        let result = detach().and_then(|()| work(&channel));
        i32::from(result.or_else(|error| channel.answer::<()>(Err(error), &[])).is_err())
    })?;
    Ok(())
}

fn detach() -> Result<()> {
    os::leave_terminal()?;
    SigSet::all().thread_set_mask()?;
    rustix::process::umask(Mode::empty());
    Ok(())
}

fn work(channel: &Channel) -> Result<()> {
    let peer = channel.peer()?;
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", peer.pid)).context("the caller has gone")?;
    let groups =
        status.lines().find_map(|line| line.strip_prefix("Groups:")).unwrap_or_default().split_whitespace();
    let groups = groups.map(str::parse).collect::<Result<_, _>>()?;
    let account = Account { name: String::new(), uid: peer.uid, gid: peer.gid, groups, home: PathBuf::new() };
    let caller = Caller { pid: peer.pid, account };
    let Ok((job, _)) = channel.receive() else { return Ok(()) };
    os::raise_file_limit();
    match job {
        Job::Run(plan) => run::keep(channel, &caller, *plan),
        Job::Attach(attachment) => container::keep(channel, &caller, &attachment),
        Job::Detach(folder) => Ok(channel.answer(container::release(&folder), &[])?),
        Job::Sweep(folders) => {
            cgroup::sweep(folders);
            Ok(channel.answer(Ok(()), &[])?)
        }
    }
}

/// Tells the gateway what a process of the run executes, which only root may see of another user's.
struct Informer {
    channel: Channel,
    proc: OwnedFd,
    cgroup: String,
}

impl Informer {
    /// Also returns the gateway's end.
    fn new(cgroup: &str) -> Result<(Self, OwnedFd)> {
        let (channel, theirs) = Channel::pair()?;
        // A gateway that dies in mid-message must not hold up the keeper.
        let patience = Some(std::time::Duration::from_millis(200));
        channel.0.set_read_timeout(patience).and(channel.0.set_write_timeout(patience))?;
        Ok((Self { channel, proc: File::open("/proc")?.into(), cgroup: cgroup.into() }, theirs.0.into()))
    }

    fn answer(&self) {
        let Ok((pid, _)) = self.channel.receive::<u32>() else { return };
        let look = || {
            let process =
                rustix::fs::openat(self.proc.as_fd(), pid.to_string(), OFlags::PATH, Mode::empty()).ok()?;
            let cgroups =
                File::from(rustix::fs::openat(&process, "cgroup", OFlags::RDONLY, Mode::empty()).ok()?);
            Identifier::is_member(&std::io::read_to_string(cgroups).ok()?, &self.cgroup).then_some(())?;
            let exe = rustix::fs::readlinkat(&process, "exe", Vec::new()).ok()?.into_string().ok()?;
            Some((exe, rustix::fs::openat(&process, "root", OFlags::PATH, Mode::empty()).ok()?))
        };
        let (exe, root) = look().unzip();
        let _ = self.channel.send(&(pid, exe), root.as_ref().map(AsFd::as_fd).as_slice());
    }
}
