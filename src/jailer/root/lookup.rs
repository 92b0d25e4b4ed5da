//! Tells the gateway what a process of the run executes, which only root may see of another user's process.

use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::Result;
use rustix::fs::{Mode, OFlags, openat, readlinkat};

use super::MAX_LATER_MESSAGE;
use crate::os::{Traced, cgroup, channel::Channel};

/// A gateway that dies in mid-message must not hold up the jailer.
const TIMEOUT: Duration = Duration::from_millis(200);

pub struct ProcessLookup {
    channel: Channel,
    /// Opened before the jailer enters the run's mount namespace.
    proc: OwnedFd,
    cgroup: String,
}

impl ProcessLookup {
    /// It answers only for the members of `cgroup`. Also returns the gateway's end.
    pub fn new(cgroup: &str) -> Result<(Self, OwnedFd)> {
        let (channel, theirs) = Channel::pair()?;
        channel.0.set_read_timeout(Some(TIMEOUT)).and(channel.0.set_write_timeout(Some(TIMEOUT)))?;
        Ok((Self { channel, proc: File::open("/proc")?.into(), cgroup: cgroup.into() }, theirs.0.into()))
    }

    /// Reads a pid, and answers with its executable and a descriptor of its root folder.
    pub fn answer(&self) {
        let Some(pid) = self.channel.receive_small::<u32>(MAX_LATER_MESSAGE).traced("reading a pid") else {
            return;
        };
        let (exe, root) = self.look(pid).unzip();
        self.channel
            .send(&(pid, exe), root.as_ref().map(AsFd::as_fd).as_slice())
            .traced("answering about a pid");
    }

    fn look(&self, pid: u32) -> Option<(String, OwnedFd)> {
        let process = openat(&self.proc, pid.to_string(), OFlags::PATH, Mode::empty()).ok()?;
        let cgroups = File::from(openat(&process, "cgroup", OFlags::RDONLY, Mode::empty()).ok()?);
        cgroup::is_member(&std::io::read_to_string(cgroups).ok()?, &self.cgroup).then_some(())?;
        let exe = readlinkat(&process, "exe", Vec::new()).ok()?.into_string().ok()?;
        Some((exe, openat(&process, "root", OFlags::PATH, Mode::empty()).ok()?))
    }
}

impl AsFd for ProcessLookup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
