//! Puts the kernel programs on a container's cgroup, and takes them off.

use std::{
    fs::File,
    io::Read,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags},
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{
    Caller,
    confine::{self, Duty},
    ebpf::{self, Subject},
    lookup::ProcessLookup,
    vetting::{self, Bundle, sockets},
};
use crate::{
    jailer::protocol::{Attachment, Built, Stage},
    os::{
        self, cgroup,
        channel::Channel,
        namespaces::{self, Namespaces},
        paths::read_small,
    },
};

const MAX_RESOLV_CONF: u64 = 1 << 14;

pub(super) fn supervise(channel: &Channel, caller: &Caller, attachment: &Attachment) -> Result<()> {
    let Attachment { pid, home, stage } = attachment;
    let place = vetting::own_cgroup(*pid, caller.pid)?;
    let mut target = open(*pid as u32).context("it has ended")?;
    let (subject, resolver) = match stage {
        Stage::Created { bundle } => {
            let bundle = Bundle::read(bundle)?;
            bundle.check(*pid as u32, home)?;
            (
                Subject::NewContainer,
                bundle.resolv_conf().and_then(|path| read_small(path, MAX_RESOLV_CONF).ok()),
            )
        }
        Stage::Running { udp_ports } => {
            vetting::check_processes(&place, home)?;
            (Subject::RunningContainer(udp_ports), resolv_conf(*pid))
        }
    };
    let (name, folder) = (place.name.display().to_string(), File::open(&place.folder)?);
    let (lookup, identify) = ProcessLookup::new(&name)?;

    let host_network = File::open("/proc/self/ns/net")?;
    namespaces::join(&target, Namespaces::CLONE_NEWNET).context("joining its network (setns)")?;
    sockets::check(&place.folder)?;
    let own: Vec<_> = os::own_addresses()?.into_iter().filter(|address| !address.is_loopback()).collect();
    let handoff = ebpf::install(folder.as_fd(), &subject, &own, identify, |mark_inbound| {
        sockets::keep_inbound_reset_outbound(&place.folder, mark_inbound)
    })?;
    namespaces::join(host_network, Namespaces::CLONE_NEWNET)?;

    confine::to(&[Duty::Identify])?;
    let built = Built {
        cgroup: name,
        cgroup_folder: place.folder.clone(),
        resolver: resolver.unwrap_or_default(),
        ..Built::default()
    };
    channel.answer(Ok(built), &handoff.descriptors())?;
    drop(handoff);

    // Not by name: a container that is restarted has a new cgroup of the same name.
    let held = format!("/proc/self/fd/{}", folder.as_raw_fd());
    loop {
        match os::wait_readable([Some(channel.as_fd()), Some(target.as_fd()), Some(lookup.as_fd())])? {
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
            _ => lookup.answer(),
        }
    }
}

/// Whether there was anything to take off.
pub(super) fn release(folder: &Path) -> Result<bool> {
    ensure!(!super::cgroup::is_ours(folder), "that is a run, which can't be detached");
    ebpf::uninstall(File::open(folder)?.as_fd())
}

pub(super) fn open(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()
}

/// The container's resolv.conf, with no link followed out of its root.
fn resolv_conf(pid: i32) -> Option<String> {
    let root = File::open(format!("/proc/{pid}/root")).ok()?;
    let found =
        rustix::fs::openat2(root, "etc/resolv.conf", OFlags::PATH, Mode::empty(), ResolveFlags::IN_ROOT)
            .ok()?;
    let (found, mut text) = (File::from(found), String::new());
    let path = found.metadata().ok()?.is_file().then(|| format!("/proc/self/fd/{}", found.as_raw_fd()))?;
    File::open(path).ok()?.take(MAX_RESOLV_CONF).read_to_string(&mut text).ok().map(|_| text)
}
