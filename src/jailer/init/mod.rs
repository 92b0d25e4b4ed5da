//! Process 1 of a run, after it has dropped its privileges: it confines itself, and then starts commands.

mod landlock;
mod monitor;

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use super::protocol::Plan;
use crate::os::{self, Traced, channel::Channel, raw, seccomp, signals::Signal};

/// Each message in `inbox` brings a channel on which a command will be asked for. Returns when
/// the jailer or the user's process has gone, which ends the run.
pub fn serve(plan: &Plan, jailer: &Channel, inbox: &Channel) -> i32 {
    // The kernel then reaps the orphans that we inherit.
    raw::set_ignored(Signal::SIGCHLD, true);
    let mut confined = false;
    while let Ok([false, true]) = os::wait_readable([Some(jailer.as_fd()), Some(inbox.as_fd())])
        && let Ok(((), mut descriptors)) = inbox.receive()
        && let Some(channel) = descriptors.pop().map(Channel::from)
    {
        if !confined && let Err(error) = confine(plan, &descriptors) {
            channel.answer::<()>(Err(error), &[]).traced("reporting an error");
            break;
        }
        confined = true;
        drop(descriptors);
        let started = raw::fork(|| {
            raw::close_others(&[channel.as_fd()]);
            monitor::run(&channel)
        });
        if let Err(error) = started {
            channel
                .answer::<()>(Err(error).context("starting the command"), &[])
                .traced("reporting an error");
        }
    }
    0
}

/// All commands share one Landlock domain, so that they can reach each other's sockets.
fn confine(plan: &Plan, stdio: &[OwnedFd]) -> Result<()> {
    // Otherwise a command, having the same uid, could take our descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    landlock::restrict(plan, stdio).context("the `filesystem` and `commands` sections need Landlock")?;
    seccomp::confine_run(plan.executables.is_some()).context("installing the seccomp filter")
}
