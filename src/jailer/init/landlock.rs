//! Enforces file access a second time, after the mounts. It is the only enforcement for write-only grants and the list of commands.

use std::{
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Result, ensure};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus,
};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};

use crate::jailer::protocol::{Plan, UNREADABLE};

use crate::os::Traced;

/// Rights that a newer kernel knows are used there. Only those of Linux 6.1 are required.
const NEWEST: ABI = ABI::V9;

pub fn restrict(plan: &Plan, stdio: &[OwnedFd]) -> Result<()> {
    let optional = AccessFs::from_all(NEWEST) & !BitFlags::from(AccessFs::IoctlDev);
    let required = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))?;
    let mut rules = required.set_compatibility(CompatLevel::BestEffort).handle_access(optional)?.create()?;

    // The mounts decide what exists, so whatever is there may be read.
    let mut read = AccessFs::ReadFile | AccessFs::ReadDir;
    if plan.executables.is_none() {
        read |= AccessFs::Execute;
    }
    if plan.writable.iter().any(|path| path.starts_with(UNREADABLE)) {
        // Rights add up along a path, so `/` itself can have none.
        for entry in std::fs::read_dir("/")?.flatten().filter(|entry| entry.path() != Path::new(UNREADABLE)) {
            if !entry.file_type()?.is_symlink() {
                allow(&mut rules, &entry.path(), read)?;
            }
        }
    } else {
        allow(&mut rules, "/".as_ref(), read)?;
    }
    let write = AccessFs::from_write(NEWEST)
        & optional
        & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
    plan.writable.iter().try_for_each(|path| allow(&mut rules, path, write))?;
    plan.sockets.iter().try_for_each(|path| allow(&mut rules, path, AccessFs::ResolveUnix.into()))?;
    plan.executables
        .iter()
        .flatten()
        .try_for_each(|path| allow(&mut rules, path, AccessFs::Execute.into()))?;

    // `/dev/stdout` opens the redirected file anew, which is allowed in the mode that it has already.
    for descriptor in stdio {
        let kind = FileType::from_raw_mode(fstat(descriptor)?.st_mode);
        let rights = match fcntl_getfl(descriptor)? & OFlags::ACCMODE {
            OFlags::RDONLY => AccessFs::ReadFile.into(),
            OFlags::WRONLY => AccessFs::WriteFile | AccessFs::Truncate,
            _ => AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
        };
        if matches!(kind, FileType::RegularFile | FileType::CharacterDevice) {
            // A file with no path, such as a memfd, takes no rule and needs none.
            (&mut rules)
                .add_rule(PathBeneath::new(descriptor.as_fd(), rights))
                .traced("granting a standard stream");
        }
    }
    ensure!(rules.restrict_self()?.ruleset != RulesetStatus::NotEnforced, "this kernel does not enforce it");
    Ok(())
}

fn allow(rules: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<()> {
    rules.add_rule(PathBeneath::new(PathFd::new(path)?, rights))?;
    Ok(())
}
