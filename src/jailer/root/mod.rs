//! All that runs with a capability. Start at `main` or `rootless_main`, and then read `run.rs` or `container.rs` as a list of steps.

pub mod cgroup;
mod confine;
mod container;
mod ebpf;
mod guards;
mod later;
mod listeners;
mod lookup;
pub(super) mod mounts;
mod network;
mod run;
mod tproxy;
pub mod vetting;

use std::{
    os::{
        fd::AsFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::Mode;

use super::protocol::{Job, Order};
use crate::os::{
    self,
    channel::Channel,
    logging,
    privilege::{self, Account, is_root},
    signals,
};

/// Once its set-up is done, the jailer reads no longer message than this, which has room for one path.
const MAX_LATER_MESSAGE: usize = 8192;

/// Whoever started the jailer, as the kernel knows them.
struct Caller {
    pid: i32,
    account: Account,
}

/// The jailer's `main`. `address` is the abstract socket at which its caller waits.
pub fn main(address: &str) -> Result<()> {
    ensure!(is_root(), "the set-up must run as root");
    os::raw::close_others(&[]);
    let channel = Channel(UnixStream::connect_addr(&SocketAddr::from_abstract_name(address)?)?);
    // sudo is done when its child is, and gives the terminal back. A signal to the caller's group must
    // not reach the jailer, which has to clean up after it.
    os::raw::fork(|| {
        let result = detach().and_then(|()| work(&channel));
        i32::from(result.or_else(|error| channel.answer::<()>(Err(error), &[])).is_err())
    })?;
    Ok(())
}

/// The `main` of a jailer that is not root. Its standard input is the channel to its caller.
pub fn rootless_main() -> Result<()> {
    os::raw::close_others(&[]);
    let channel = Channel::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let result = detach().and_then(|()| work_rootless(&channel));
    Ok(result.or_else(|error| channel.answer::<()>(Err(error), &[]))?)
}

/// Answers once before it has an order, to say whether this machine allows rootless runs.
fn work_rootless(channel: &Channel) -> Result<()> {
    let refused = "user namespaces are not allowed";
    privilege::enter_user_namespace().context(refused)?;
    run::enter_namespaces().context(refused)?;
    let handoff = tproxy::install(&network::configure().context("setting up the run's network")?)?;
    channel.answer(Ok(()), &[])?;
    match await_order(channel)? {
        Some(Job::Run(plan)) => run::rootless(channel, &plan, handoff),
        Some(_) => bail!("only root can do that"),
        None => Ok(()),
    }
}

/// `None` if the caller has failed meanwhile, and hung up.
fn await_order(channel: &Channel) -> Result<Option<Job>> {
    let Ok((Order { job, trace }, descriptors)) = channel.receive() else { return Ok(None) };
    if let (true, [errors]) = (trace, &descriptors[..]) {
        rustix::stdio::dup2_stderr(errors)?;
        logging::start(tracing::Level::DEBUG);
    }
    os::raise_file_limit();
    Ok(Some(job))
}

fn detach() -> Result<()> {
    os::leave_terminal()?;
    signals::block_all()?;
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
    let Some(job) = await_order(channel)? else { return Ok(()) };
    match job {
        Job::Run(plan) => run::with_ebpf(channel, &caller, *plan),
        Job::Attach(attachment) => container::supervise(channel, &caller, &attachment),
        Job::Detach(folder) => Ok(channel.answer(container::release(&folder), &[])?),
        Job::Sweep(folders) => {
            cgroup::sweep(folders);
            Ok(channel.answer(Ok(()), &[])?)
        }
    }
}
