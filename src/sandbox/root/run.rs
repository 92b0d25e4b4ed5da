//! Builds a run, watches over it, and removes it.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::{
    mount::{MountPropagationFlags, mount_change},
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{Signal, WaitId, WaitIdOptions},
};

use super::{Caller, Informer, cgroup::Cgroup, guards::Watch, mounts, network};
use crate::{
    capture,
    os::{self, channel::Channel, privilege, raw},
    sandbox::{
        inside,
        protocol::{Built, Errand, Plan},
        run_id,
    },
};

/// Process 1 of the run. When it dies, the kernel kills all the others.
struct Init(OwnedFd);

pub(super) fn keep(channel: &Channel, caller: &Caller, mut plan: Plan) -> Result<()> {
    if caller.account.uid != 0 {
        plan.account = caller.account.clone();
    }
    ensure!(run_id::is_valid(&plan.id), "the run's id is malformed");
    // Dropped in reverse: the processes end, then the cgroup goes.
    let cgroup = Cgroup::create(caller.pid, &plan.id, &plan.limits)?;
    let name = cgroup.place.name.display().to_string();
    let (informer, identify) = Informer::new(&name)?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).context("making namespaces (unshare)")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("making mounts private")?;

    // Process 1 builds the file tree while we build the network. It starts nothing until the caller says so.
    let ((ours, theirs), (commands, inbox)) = (Channel::pair()?, Channel::pair()?);
    let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
    let (pid, init) = raw::fork_into(namespaces, cgroup.folder.as_fd(), || {
        let prepared = prepare(&cgroup, caller, &plan);
        raw::close_others(&[theirs.as_fd(), inbox.as_fd()]);
        let failed = prepared.is_err();
        if theirs.answer(prepared, &[]).is_err() || failed {
            1
        } else {
            inside::serve(&plan, &theirs, &inbox)
        }
    })
    .context("starting the run's first process (clone3)")?;
    let init = Init(init);
    drop((theirs, inbox));

    let own = network::configure().context("setting up the run's network")?;
    capture::hide_kernel_types();
    let handoff =
        capture::install(cgroup.folder.as_fd(), &capture::Wall { own, container: None }, identify, |_| {
            Ok(())
        })?;
    ours.receive::<Result<(), String>>()
        .context("the run's first process died")?
        .0
        .map_err(anyhow::Error::msg)?;
    setns(&init.0, CloneFlags::CLONE_NEWNS).context("joining the run's mounts (setns)")?;
    let watch = Watch::start(&plan)?;

    let built = Built {
        init: pid as u32,
        cgroup: name,
        cgroup_folder: cgroup.place.folder.clone(),
        resolver: String::new(),
    };
    channel.answer(Ok(built), &[[commands.as_fd()].as_slice(), &handoff.descriptors()].concat())?;
    drop((commands, handoff));

    let result = attend(channel, &init, &informer, watch.as_ref());
    drop((init, cgroup));
    // The caller waits for this, so it comes before the slow closing of inotify and the namespaces.
    let _ = channel.answer(result, &[]);
    Ok(())
}

/// Process 1's steps as root.
fn prepare(cgroup: &Cgroup, caller: &Caller, plan: &Plan) -> Result<()> {
    cgroup.join_legacy()?;
    unshare(CloneFlags::CLONE_NEWCGROUP).context("making the cgroup namespace")?;
    nix::unistd::sethostname(&plan.hostname).context("sethostname")?;
    mounts::build(plan, &caller.account)?;
    privilege::drop_all(Some(&plan.account)).context("dropping privileges")
}

fn attend(channel: &Channel, init: &Init, informer: &Informer, watch: Option<&Watch>) -> Result<()> {
    loop {
        let watched = [
            Some(channel.as_fd()),
            Some(init.0.as_fd()),
            Some(informer.channel.as_fd()),
            watch.map(AsFd::as_fd),
        ];
        let [asked, ended, question, changed] = os::wait_readable(watched)?;
        if let Some(watch) = watch.filter(|_| changed) {
            watch.restore()?;
        }
        if question {
            informer.answer();
        }
        if asked {
            let Ok((Errand::Socket { v6 }, _)) = channel.receive() else { return Ok(()) };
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
        let _ = rustix::process::pidfd_send_signal(&self.0, Signal::KILL);
        let _ = rustix::process::waitid(WaitId::PidFd(self.0.as_fd()), WaitIdOptions::EXITED);
    }
}
