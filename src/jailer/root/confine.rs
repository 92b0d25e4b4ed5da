//! What the jailer keeps of its powers once the set-up is done.

use anyhow::{Context, Result};
use rustix::thread::CapabilitySet;

use crate::os::{privilege, seccomp};

/// What the jailer has left to do.
#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    /// Answer about a container's processes.
    Container,
    /// Answer about a run's processes, make sockets for its published ports, and at its end kill it and remove its
    /// cgroup.
    Run,
    /// As `Run`, and mount again over a guarded path that the host has replaced.
    GuardedRun,
}

pub fn to(duty: Duty) -> Result<()> {
    // SYS_PTRACE reads /proc/PID/exe of another user's process. The ptrace call itself is refused by the filter.
    let lookup = CapabilitySet::SYS_PTRACE;
    // The cgroup above the run's may belong to the user.
    let clean_up = CapabilitySet::KILL | CapabilitySet::DAC_OVERRIDE;
    // Paths are opened with the user's ids, and mounted over with ours.
    let mount = CapabilitySet::SYS_ADMIN | CapabilitySet::SETUID | CapabilitySet::SETGID;
    let (capabilities, calls): (_, &[_]) = match duty {
        Duty::Container => (lookup, &[seccomp::WATCHING]),
        Duty::Run => (lookup | clean_up, &[seccomp::WATCHING, seccomp::ENDING_A_RUN]),
        Duty::GuardedRun => {
            (lookup | clean_up | mount, &[seccomp::WATCHING, seccomp::ENDING_A_RUN, seccomp::MOUNTING])
        }
    };
    privilege::keep_only(capabilities, None).context("dropping the jailer's capabilities")?;
    seccomp::confine_jailer(calls).context("installing the jailer's seccomp filter")
}
