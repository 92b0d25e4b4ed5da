//! Puts the kernel programs on a container's cgroup, and takes them off.

use std::{
    fs::File,
    io::Read,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{Caller, Informer, sockets, vetting};
use crate::{
    capture::{self, Wall},
    os::{self, cgroup, channel::Channel},
    sandbox::protocol::{Attachment, Built},
};

pub(super) fn keep(channel: &Channel, caller: &Caller, attachment: &Attachment) -> Result<()> {
    let place = vetting::own_cgroup(attachment.pid, caller.pid)?;
    let mut target = open(attachment.pid as u32).context("it has ended")?;
    // A container that is still being made has its runtime's privileges; its settings were checked instead.
    if !attachment.at_start {
        vetting::check_processes(&place, &attachment.home)?;
    }
    let (name, folder) = (place.name.display().to_string(), File::open(&place.folder)?);
    let (informer, identify) = Informer::new(&name)?;
    let home = File::open("/proc/self/ns/net")?;
    setns(&target, CloneFlags::CLONE_NEWNET).context("joining its network (setns)")?;
    sockets::check(&place.folder)?;
    let own = os::own_addresses()?.into_iter().filter(|address| !address.is_loopback()).collect();
    let wall = Wall {
        own,
        container: Some(if attachment.at_start { None } else { Some(attachment.udp_ports.clone()) }),
    };
    let handoff = capture::install(folder.as_fd(), &wall, identify, |mark_inbound| {
        sockets::sort(&place.folder, mark_inbound)
    });
    setns(&home, CloneFlags::CLONE_NEWNET)?;
    let built = Built {
        init: 0,
        cgroup: name,
        cgroup_folder: place.folder.clone(),
        resolver: resolver_settings(attachment.pid).unwrap_or_default(),
    };
    channel.answer(Ok(built), &handoff?.descriptors())?;

    // Not by name: a container that is restarted has a new cgroup of the same name.
    let held = format!("/proc/self/fd/{}", folder.as_raw_fd());
    loop {
        match os::wait_readable([
            Some(channel.as_fd()),
            Some(target.as_fd()),
            Some(informer.channel.as_fd()),
        ])? {
            [true, ..] => return Ok(()),
            [_, true, _] => {
                std::thread::sleep(std::time::Duration::from_millis(20));
                let Some(next) =
                    cgroup::members(held.as_ref()).unwrap_or_default().into_iter().find_map(open)
                else {
                    return Ok(());
                };
                target = next;
            }
            _ => informer.answer(),
        }
    }
}

/// Whether there was anything to take off.
pub(super) fn release(folder: &Path) -> Result<bool> {
    ensure!(!super::cgroup::is_ours(folder), "that is a run, which can't be detached");
    capture::uninstall(File::open(folder)?.as_fd())
}

pub(super) fn open(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()
}

/// The container's resolv.conf, with no link followed out of its root.
fn resolver_settings(pid: i32) -> Option<String> {
    let root = File::open(format!("/proc/{pid}/root")).ok()?;
    let found =
        rustix::fs::openat2(root, "etc/resolv.conf", OFlags::PATH, Mode::empty(), ResolveFlags::IN_ROOT)
            .ok()?;
    let (found, mut text) = (File::from(found), String::new());
    let path = found.metadata().ok()?.is_file().then(|| format!("/proc/self/fd/{}", found.as_raw_fd()))?;
    File::open(path).ok()?.take(1 << 14).read_to_string(&mut text).ok().map(|_| text)
}
