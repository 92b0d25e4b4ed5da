//! Giving up privileges. Call these while the process has one thread.

use std::{
    ffi::CString,
    fs, io,
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Context;
use nix::unistd::{self, Gid, Uid, User};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

/// In a user namespace of its own, a process keeps its groups and can't set them.
static GROUPS_ARE_FIXED: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: PathBuf,
}

impl Account {
    pub fn current() -> anyhow::Result<Self> {
        super::raw::prepare_user_lookups();
        let uid = unistd::geteuid();
        Ok(Self {
            name: User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name),
            uid: uid.as_raw(),
            gid: unistd::getegid().as_raw(),
            groups: unistd::getgroups()?.iter().map(|gid| gid.as_raw()).collect(),
            home: std::env::home_dir()
                .filter(|home| home.is_absolute())
                .context("HOME must be a full path")?,
        })
    }

    /// By name or number.
    pub fn named(name: &str) -> anyhow::Result<Self> {
        super::raw::prepare_user_lookups();
        let user =
            name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)))?;
        let user = user.with_context(|| format!("there is no user {name:?}"))?;
        let groups = unistd::getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
        let groups = groups.iter().map(|gid| gid.as_raw()).collect();
        Ok(Self { name: user.name, uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups, home: user.dir })
    }

    /// Switches uid, gid and groups to this account, permanently.
    pub fn assume(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        self.set_groups()?;
        unistd::setresgid(gid, gid, gid)?;
        Ok(unistd::setresuid(uid, uid, uid)?)
    }

    /// Has root open and create files as this account until `stop_acting`. It can still mount.
    pub fn act(&self) -> io::Result<()> {
        self.set_groups()?;
        unistd::setfsgid(Gid::from_raw(self.gid));
        unistd::setfsuid(Uid::from_raw(self.uid));
        Ok(())
    }

    fn set_groups(&self) -> nix::Result<()> {
        if GROUPS_ARE_FIXED.load(Relaxed) {
            return Ok(());
        }
        unistd::setgroups(&self.groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())
    }
}

/// Enters a new user namespace, with the same uid and gid. It then has every capability, but only over the namespaces
/// that it goes on to make and the files that are its own.
pub fn enter_user_namespace() -> io::Result<()> {
    let (uid, gid) = (unistd::geteuid(), unistd::getegid());
    super::namespaces::unshare(super::namespaces::Namespaces::CLONE_NEWUSER)?;
    GROUPS_ARE_FIXED.store(true, Relaxed);
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))
}

/// Stops using a capability, which the process could still take up again.
pub fn lower(capability: CapabilitySet) -> io::Result<()> {
    let held = thread::capabilities(None)?;
    Ok(thread::set_capabilities(None, CapabilitySets { effective: held.effective - capability, ..held })?)
}

/// Calls `work` with the capabilities that acting as another account has lowered.
pub fn with_all_capabilities<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let held = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: held.permitted, ..held })?;
    let result = work();
    Ok(thread::set_capabilities(None, held).map(|()| result)?)
}

pub fn stop_acting() {
    unistd::setfsuid(Uid::from_raw(0));
}

pub fn is_root() -> bool {
    unistd::geteuid().is_root()
}

pub fn is_in_group(name: &str) -> bool {
    super::raw::prepare_user_lookups();
    let own = unistd::getgroups().unwrap_or_default();
    unistd::Group::from_name(name).ok().flatten().is_some_and(|group| own.contains(&group.gid))
}

pub fn effective_uid() -> u32 {
    unistd::geteuid().as_raw()
}

/// Becomes `account`, if given, and leaves this process and all that it starts with no capability.
pub fn drop_all(account: Option<&Account>) -> io::Result<()> {
    keep_only(CapabilitySet::empty(), account)
}

/// Gives up every other capability for good. A program that this process starts gets none.
pub fn keep_only(kept: CapabilitySet, account: Option<&Account>) -> io::Result<()> {
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETPCAP) {
        for bit in 0..64 {
            match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
                Err(rustix::io::Errno::INVAL) => break,
                result => result?,
            }
        }
    }
    account.map_or(Ok(()), Account::assume)?;
    let kept = kept & thread::capabilities(None)?.permitted;
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}
