//! Process 1 of a run, after it has dropped its privileges: it confines itself, and then starts and supervises commands.

mod inspect;
mod landlock;
mod monitor;
mod outbox;
mod supervisor;

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{DumpableBehavior, set_dumpable_behavior},
};
use supervisor::{Enrolment, Supervisor};

use super::protocol::{InitRequest, Plan};
use crate::os::{Traced, channel::Channel, raw, seccomp, signals::Signal};

/// `inbox` brings each `InitRequest`. Returns when the jailer or the user's process has gone, which ends the run.
pub fn serve(plan: &Plan, jailer: &Channel, inbox: &Channel) -> i32 {
    // The kernel then reaps the orphans that we inherit.
    raw::set_ignored(Signal::SIGCHLD, true);
    let Ok(mut supervisor) = plan.supervision.clone().map(Supervisor::new).transpose() else { return 1 };
    let mut confined = false;
    while wait_for_request(jailer, inbox, supervisor.as_mut())
        && let Ok((request, mut descriptors)) = inbox.receive()
        && let Some(channel) = descriptors.pop().map(Channel::from)
    {
        if let InitRequest::Gateway = request {
            supervisor
                .as_mut()
                .into_iter()
                .zip([channel])
                .for_each(|(supervisor, gateway)| supervisor.connect(gateway));
            continue;
        } else if !confined && let Err(error) = confine(plan, &descriptors) {
            channel.answer::<()>(Err(error), &[]).traced("reporting an error");
            break;
        }
        confined = true;
        drop(descriptors);
        start_monitor(&channel, supervisor.as_ref().map(|supervisor| &supervisor.enrolment));
    }
    0
}

/// Keeps the supervisor going meanwhile. False if the jailer has gone.
fn wait_for_request(jailer: &Channel, inbox: &Channel, mut supervisor: Option<&mut Supervisor>) -> bool {
    loop {
        let (mut polled, time) =
            supervisor.as_ref().map(|supervisor| supervisor.interests()).unwrap_or_default();
        polled.splice(..0, [jailer, inbox].map(|channel| PollFd::new(channel, PollFlags::IN)));
        let time = time.and_then(|time| time.try_into().ok());
        let waited = rustix::io::retry_on_intr(|| poll(&mut polled, time.as_ref()));
        let events: Vec<_> = polled.iter().map(PollFd::revents).collect();
        if waited.is_err() || !events[0].is_empty() {
            return false;
        }
        supervisor.iter_mut().for_each(|supervisor| supervisor.attend(&events[2..]));
        if !events[1].is_empty() {
            return true;
        }
    }
}

fn start_monitor(channel: &Channel, enrolment: Option<&Enrolment>) {
    let started = raw::fork(|| {
        let kept = [channel].into_iter().chain(enrolment.map(|enrolment| &enrolment.channel));
        raw::close_others(&kept.map(AsFd::as_fd).collect::<Vec<_>>());
        monitor::run(channel, enrolment)
    });
    if let Err(error) = started {
        channel.answer::<()>(Err(error).context("starting the command"), &[]).traced("reporting an error");
    }
}

/// All commands share one Landlock domain, so that they can reach each other's sockets.
fn confine(plan: &Plan, stdio: &[OwnedFd]) -> Result<()> {
    // Otherwise a command, having the same uid, could take our descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    landlock::restrict(plan, stdio).context("the `filesystem` and `commands` sections need Landlock")?;
    seccomp::confine_run(plan.executables.is_some()).context("installing the seccomp filter")
}
