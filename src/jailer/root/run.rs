//! Builds a run, watches over it, and removes it.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::{
    mount::{MountPropagationFlags, mount_change},
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{Signal, WaitId, WaitIdOptions},
};

use super::{
    Caller, MAX_LATER_MESSAGE,
    cgroup::Cgroup,
    confine::{self, Duty},
    ebpf::{self, Subject},
    guards::Watch,
    lookup::ProcessLookup,
    mounts, network,
};
use crate::{
    jailer::{
        init,
        protocol::{Built, Plan, RunRequest},
        run_id,
    },
    os::{
        self, Traced,
        channel::Channel,
        namespaces::{self, Namespaces, unshare},
        privilege, raw,
    },
};

/// Process 1 of the run. When it dies, the kernel kills all the others.
struct Init(OwnedFd);

pub(super) fn supervise(channel: &Channel, caller: &Caller, mut plan: Plan) -> Result<()> {
    if caller.account.uid != 0 {
        plan.account = caller.account.clone();
    }
    ensure!(run_id::is_valid(&plan.id), "the run's id is malformed");
    // Dropped in reverse: the processes end, then the cgroup goes.
    let cgroup = Cgroup::create(caller.pid, &plan.id, &plan.limits)?;
    let name = cgroup.place.name.display().to_string();
    let (lookup, identify) = ProcessLookup::new(&name)?;
    unshare(Namespaces::CLONE_NEWNS | Namespaces::CLONE_NEWNET).context("making namespaces (unshare)")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("making mounts private")?;

    // Process 1 builds the file tree while we build the network. It starts nothing until the caller says so.
    let ((ours, theirs), (commands, inbox)) = (Channel::pair()?, Channel::pair()?);
    let own_namespaces = Namespaces::CLONE_NEWNS
        | Namespaces::CLONE_NEWPID
        | Namespaces::CLONE_NEWIPC
        | Namespaces::CLONE_NEWUTS;
    let (pid, init) = raw::fork_into(own_namespaces, cgroup.folder.as_fd(), || {
        let prepared = prepare(&cgroup, caller, &plan);
        raw::close_others(&[theirs.as_fd(), inbox.as_fd()]);
        let failed = prepared.is_err();
        if theirs.answer(prepared, &[]).is_err() || failed { 1 } else { init::serve(&plan, &theirs, &inbox) }
    })
    .context("starting the run's first process (clone3)")?;
    let init = Init(init);
    drop((theirs, inbox));

    let own = network::configure().context("setting up the run's network")?;
    ebpf::hide_kernel_types();
    let handoff = ebpf::install(cgroup.folder.as_fd(), &Subject::Run, &own, identify, |_| Ok(()))?;
    ours.receive::<Result<(), String>>()
        .context("the run's first process died")?
        .0
        .map_err(anyhow::Error::msg)?;
    namespaces::join(&init.0, Namespaces::CLONE_NEWNS).context("joining the run's mounts (setns)")?;
    let watch = Watch::start(&plan)?;
    confine::to(if watch.is_some() { Duty::GuardedRun } else { Duty::Run })?;

    let built = Built {
        init: pid as u32,
        cgroup: name,
        cgroup_folder: cgroup.place.folder.clone(),
        resolver: String::new(),
    };
    channel.answer(Ok(built), &[[commands.as_fd()].as_slice(), &handoff.descriptors()].concat())?;
    drop((commands, handoff));

    let result = attend(channel, &init, &lookup, watch.as_ref());
    drop((init, cgroup));
    // The caller waits for this, so it comes before the slow closing of inotify and the namespaces.
    channel.answer(result, &[]).traced("reporting the end");
    Ok(())
}

/// Process 1's steps as root. It has no capability after the last.
fn prepare(cgroup: &Cgroup, caller: &Caller, plan: &Plan) -> Result<()> {
    cgroup.join_legacy()?;
    unshare(Namespaces::CLONE_NEWCGROUP).context("making the cgroup namespace")?;
    rustix::system::sethostname(plan.hostname.as_bytes()).context("sethostname")?;
    mounts::build(plan, &caller.account)?;
    privilege::drop_all(Some(&plan.account)).context("dropping privileges")
}

fn attend(channel: &Channel, init: &Init, lookup: &ProcessLookup, watch: Option<&Watch>) -> Result<()> {
    loop {
        let watched =
            [Some(channel.as_fd()), Some(init.0.as_fd()), Some(lookup.as_fd()), watch.map(AsFd::as_fd)];
        let [asked, ended, question, changed] = os::wait_readable(watched)?;
        if let Some(watch) = watch.filter(|_| changed) {
            watch.restore()?;
        }
        if question {
            lookup.answer();
        }
        if asked {
            let Ok(RunRequest::Socket { v6 }) = channel.receive_small(MAX_LATER_MESSAGE) else {
                return Ok(());
            };
            let family = if v6 { AddressFamily::INET6 } else { AddressFamily::INET };
            match socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
            {
                Ok(socket) => channel.answer(Ok(()), &[socket.as_fd()])?,
                Err(error) => channel.answer::<()>(Err(error.into()), &[])?,
            }
        } else if ended {
            return Ok(());
        }
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        rustix::process::pidfd_send_signal(&self.0, Signal::KILL).traced("killing process 1");
        rustix::process::waitid(WaitId::PidFd(self.0.as_fd()), WaitIdOptions::EXITED)
            .traced("waiting for process 1");
    }
}
