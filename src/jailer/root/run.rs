//! Builds a run, watches over it, and removes it.

use std::{
    fs,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::{
    mount::{MountPropagationFlags, mount_change},
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{Resource, Rlimit, Signal, WaitId, WaitIdOptions, getrlimit, setrlimit},
    thread::CapabilitySet,
};

use super::{
    Caller, MAX_LATER_MESSAGE,
    cgroup::Cgroup,
    confine::{self, Duty},
    ebpf::{self, Subject},
    guards::Watch,
    later,
    lookup::ProcessLookup,
    mounts, network,
};
use crate::{
    jailer::{
        handoff::Handoff,
        init,
        protocol::{Backend, Built, Plan, RunRequest},
        ruleset, run_id,
    },
    os::{
        self, Traced,
        channel::Channel,
        datagram,
        namespaces::{self, Namespaces, unshare},
        privilege::{self, Account},
        raw,
    },
};

/// How many processes and threads a rootless run may have, unless its policy says.
const DEFAULT_PROCESSES: u64 = 8192;

/// A run whose process 1 has been started. The fields are dropped in order: the processes end, then the cgroup goes.
struct Run {
    init: Init,
    cgroup: Option<Cgroup>,
    backend: Backend,
    built: Built,
    /// On this, process 1 says that it has built the file tree. It exits when this is closed.
    to_init: Channel,
    /// For the caller, who has commands started through it.
    commands: Channel,
}

/// Process 1 of the run. When it dies, the kernel kills all the others.
struct Init(OwnedFd);

pub(super) fn with_ebpf(channel: &Channel, caller: &Caller, mut plan: Plan) -> Result<()> {
    if caller.account.uid != 0 {
        plan.account = caller.account.clone();
    }
    let cgroup = make_cgroup(caller.pid, &plan)?;
    let folder = cgroup.folder.try_clone()?;
    let (lookup, identify) = ProcessLookup::new(&cgroup.place.name.display().to_string())?;
    enter_namespaces()?;
    // Process 1 builds the file tree while we build the network. It starts nothing until the caller says so.
    let run = Run::start(Backend::Ebpf, Some(cgroup), &caller.account, &plan)?;
    let own = network::configure().context("setting up the run's network")?;
    ebpf::hide_kernel_types();
    let handoff = ebpf::install(folder.as_fd(), &Subject::Run, &own, identify, |_| Ok(()))?;
    run.supervise(channel, &plan, handoff, Some(lookup))
}

/// The namespaces have been entered, and the network is ready.
pub(super) fn rootless(channel: &Channel, plan: &Plan, handoff: Handoff) -> Result<()> {
    let cgroup =
        plan.limits.need_cgroup().then(|| make_cgroup(std::process::id() as i32, plan)).transpose()?;
    Run::start(Backend::Rootless, cgroup, &plan.account, plan)?.supervise(channel, plan, handoff, None)
}

pub(super) fn enter_namespaces() -> Result<()> {
    unshare(Namespaces::CLONE_NEWNS | Namespaces::CLONE_NEWNET).context("making namespaces (unshare)")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("making mounts private")
}

fn make_cgroup(beside: i32, plan: &Plan) -> Result<Cgroup> {
    ensure!(run_id::is_valid(&plan.id), "the run's id is malformed");
    Cgroup::create(beside, &plan.id, &plan.limits)
}

impl Run {
    /// The host's files are opened with the rights of `caller`.
    fn start(backend: Backend, cgroup: Option<Cgroup>, caller: &Account, plan: &Plan) -> Result<Self> {
        let ((to_init, theirs), (commands, inbox)) = (Channel::pair()?, Channel::pair()?);
        let own_namespaces = Namespaces::CLONE_NEWNS
            | Namespaces::CLONE_NEWPID
            | Namespaces::CLONE_NEWIPC
            | Namespaces::CLONE_NEWUTS;
        let (pid, init) =
            raw::fork_into(own_namespaces, cgroup.as_ref().map(|cgroup| cgroup.folder.as_fd()), || {
                let prepared = prepare(backend, cgroup.as_ref(), caller, plan);
                raw::close_others(&[theirs.as_fd(), inbox.as_fd()]);
                let failed = prepared.is_err();
                if theirs.answer(prepared, &[]).is_err() || failed {
                    1
                } else {
                    init::serve(plan, &theirs, &inbox)
                }
            })
            .context("starting the run's first process (clone3)")?;
        let mut built = Built { init: pid as u32, ..Built::default() };
        // If it has died, `supervise` finds out why.
        built.mount_namespace = fs::metadata(format!("/proc/{pid}/ns/mnt")).map_or(0, |found| found.ino());
        if let Some(Cgroup { place, .. }) = &cgroup {
            (built.cgroup, built.cgroup_folder) = (place.name.display().to_string(), place.folder.clone());
        }
        Ok(Self { init: Init(init), cgroup, backend, built, to_init, commands })
    }

    /// Gives up what it no longer needs, hands the run over, and stays until its end.
    fn supervise(
        mut self,
        channel: &Channel,
        plan: &Plan,
        handoff: Handoff,
        lookup: Option<ProcessLookup>,
    ) -> Result<()> {
        let prepared = self.to_init.receive::<Result<_, String>>().context("the run's first process died")?;
        self.built.failed_overlays = prepared.0.map_err(anyhow::Error::msg)?;
        namespaces::join(&self.init.0, Namespaces::CLONE_NEWNS)
            .context("joining the run's mounts (setns)")?;
        let mut watch = Watch::start(plan)?;
        let mut duties =
            vec![Duty::Supervise, if self.backend == Backend::Ebpf { Duty::Identify } else { Duty::Mark }];
        duties.extend(watch.is_some().then_some(Duty::Guard));
        confine::to(&duties)?;

        channel.answer(
            Ok(&self.built),
            &[[self.commands.as_fd()].as_slice(), &handoff.descriptors()].concat(),
        )?;
        drop((self.commands, handoff));

        let result = attend(channel, self.backend, &self.init, lookup.as_ref(), watch.as_mut());
        drop((self.init, self.cgroup));
        // The caller waits for this, so it comes before the slow closing of inotify and the namespaces.
        channel.answer(result, &[]).traced("reporting the end");
        Ok(())
    }
}

/// Process 1's steps with capabilities. It has none after the last.
fn prepare(
    backend: Backend,
    cgroup: Option<&Cgroup>,
    caller: &Account,
    plan: &Plan,
) -> Result<mounts::FailedOverlays> {
    cgroup.map_or(Ok(()), Cgroup::join_legacy)?;
    unshare(Namespaces::CLONE_NEWCGROUP).context("making the cgroup namespace")?;
    rustix::system::sethostname(plan.hostname.as_bytes()).context("sethostname")?;
    spare_the_desktop(backend, plan).context("setting the default limits")?;
    let failed_overlays = mounts::build(plan, caller)?;
    privilege::drop_all(Some(&plan.account)).context("dropping privileges").map(|()| failed_overlays)
}

/// Makes the run the kernel's first choice when memory runs out, and leaves the user processes after a fork bomb.
fn spare_the_desktop(backend: Backend, plan: &Plan) -> Result<()> {
    // With this capability the score would become a floor, and Chromium sets its own.
    privilege::lower(CapabilitySet::SYS_RESOURCE)?;
    fs::write("/proc/self/oom_score_adj", "1000")?;
    let half = getrlimit(Resource::Nproc).current.map(|all| all / 2);
    let bound = match backend {
        _ if plan.limits.processes.is_some() => return Ok(()),
        // The kernel counts each user namespace's processes apart.
        Backend::Rootless => Some(half.unwrap_or(u64::MAX).min(DEFAULT_PROCESSES)),
        // Here all of the user's count.
        Backend::Ebpf => Some(half.unwrap_or(4 * DEFAULT_PROCESSES)),
    };
    Ok(setrlimit(Resource::Nproc, Rlimit { current: bound, maximum: bound })?)
}

fn attend(
    channel: &Channel,
    backend: Backend,
    init: &Init,
    lookup: Option<&ProcessLookup>,
    mut watch: Option<&mut Watch>,
) -> Result<()> {
    loop {
        let watched = [
            Some(channel.as_fd()),
            Some(init.0.as_fd()),
            lookup.map(AsFd::as_fd),
            watch.as_deref().map(AsFd::as_fd),
        ];
        let [asked, ended, question, changed] = os::wait_readable(watched)?;
        if let Some(watch) = watch.as_deref().filter(|_| changed) {
            watch.restore()?;
        }
        if let Some(lookup) = lookup.filter(|_| question) {
            lookup.answer();
        }
        if asked {
            let Ok((request, descriptors)) = channel.receive_up_to(MAX_LATER_MESSAGE) else { return Ok(()) };
            match (request, watch.as_deref_mut()) {
                (RunRequest::Socket { v6 }, _) => match uncaptured_socket(backend, v6) {
                    Ok(socket) => channel.answer(Ok(()), &[socket.as_fd()])?,
                    Err(error) => channel.answer::<()>(Err(error), &[])?,
                },
                (RunRequest::Remount, watch) => {
                    channel.answer(watch.map_or(Ok(()), |watch| watch.check()), &[])?
                }
                (RunRequest::Mask(path), Some(watch)) => channel.answer(watch.add_mask(path), &[])?,
                (RunRequest::Attach { path, is_sealed }, Some(watch)) if let [mount] = &descriptors[..] => {
                    channel.answer(later::attach(mount, &path, is_sealed, &watch.account), &[])?
                }
                (RunRequest::Link { path, target, is_sealed }, Some(watch)) => {
                    channel.answer(later::link(&path, &target, is_sealed, &watch.account), &[])?
                }
                (RunRequest::Attach { .. } | RunRequest::Link { .. }, None) => channel.answer::<()>(
                    Err(anyhow!("it has no guarded path, so the right to mount was given up")),
                    &[],
                )?,
                _ => return Ok(()),
            }
        } else if ended {
            return Ok(());
        }
    }
}

/// The eBPF programs don't see it, since it is made outside the run's cgroup.
fn uncaptured_socket(backend: Backend, v6: bool) -> Result<OwnedFd> {
    let family = if v6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    if backend == Backend::Rootless {
        datagram::mark(&socket, ruleset::PUBLISHED_MARK)?;
    }
    Ok(socket)
}

impl Drop for Init {
    fn drop(&mut self) {
        rustix::process::pidfd_send_signal(&self.0, Signal::KILL).traced("killing process 1");
        rustix::process::waitid(WaitId::PidFd(self.0.as_fd()), WaitIdOptions::EXITED)
            .traced("waiting for process 1");
    }
}
