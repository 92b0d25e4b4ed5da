//! Making and joining namespaces.

use std::{io, os::fd::AsFd};

pub use nix::sched::CloneFlags as Namespaces;

pub fn unshare(namespaces: Namespaces) -> io::Result<()> {
    Ok(nix::sched::unshare(namespaces)?)
}

/// `of` is a pidfd, or a file of /proc/PID/ns.
pub fn join(of: impl AsFd, namespaces: Namespaces) -> io::Result<()> {
    Ok(nix::sched::setns(of, namespaces)?)
}
