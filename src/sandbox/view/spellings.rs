//! Guards the other spellings of a guarded path, in folders that ignore case.
//!
//! A mount covers one dentry. Local file systems that ignore case keep one dentry for all spellings of a name, but
//! FUSE, 9p (WSL2's drives) and network file systems keep one for each, so `.ENV` would get past a mask on `.env`.

use std::{
    ffi::{OsStr, OsString},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::MountTree;
use crate::{
    jailer::protocol::{Entry, Guard},
    os::paths::entries,
};

/// Each spelling takes a mount.
const MAX_SPELLINGS: usize = 4096;
const FUSE: u32 = 0x6573_5546;
/// The `statfs` numbers of FUSE, 9p, NFS, CIFS, SMB2 and VirtualBox's shared folders.
const DENTRY_PER_SPELLING: [u32; 6] = [FUSE, 0x0102_1997, 0x6969, 0xff53_4d42, 0xfe53_4d42, 0x786f_4256];

pub fn guard_others(tree: &mut MountTree) -> Result<()> {
    let guards = tree.nodes.iter().filter(|(_, node)| match node.entry {
        Entry::Guard { kind: Guard::Pin, held } => held,
        Entry::Guard { .. } => true,
        _ => false,
    });
    let mut added = Vec::new();
    for (place, node) in guards {
        let Some(host) = &node.host else { continue };
        // Only the folders beneath the enclosing mount are the host's.
        let is_mount = |above: &Path| {
            tree.nodes
                .get(above)
                .is_some_and(|node| !matches!(node.entry, Entry::Guard { kind: Guard::Pin, .. }))
        };
        let depth = 1 + place.ancestors().skip(1).take_while(|above| !is_mount(above)).count();
        let components: Vec<_> = place.ancestors().zip(host.ancestors()).take(depth).collect();
        let mut places: Vec<PathBuf> = place.ancestors().nth(depth).map(Path::to_owned).into_iter().collect();
        for (inside, on_host) in components.into_iter().rev() {
            let name = inside.file_name().unwrap_or_default();
            let names =
                if has_dentry_per_spelling(on_host) { spellings(on_host, name) } else { vec![name.into()] };
            ensure!(
                places.len() * names.len() <= MAX_SPELLINGS,
                "{} can't be enforced: its folder ignores case, and {} has too many spellings to cover\n\
                 fix: put the file in a folder with a short name and apply the rule to that, \
                 or keep the project on a Linux file system",
                node.why,
                host.display()
            );
            places = places.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).collect();
        }
        added.extend(places.into_iter().filter(|other| other != place).map(|other| (other, node.clone())));
    }
    tree.nodes.extend(added);
    Ok(())
}

pub fn has_dentry_per_spelling(path: &Path) -> bool {
    let Some((folder, name)) = path.parent().zip(path.file_name().and_then(OsStr::to_str)) else {
        return false;
    };
    let other = folder.join(name.chars().map(other_case).collect::<String>());
    let Some(found) = other.symlink_metadata().ok().filter(|_| other != path) else { return false };
    let kind = rustix::fs::statfs(folder).map_or(0, |file_system| file_system.f_type as u32);
    // The kernel gives a folder's inode only one dentry.
    let same_folder =
        kind == FUSE && found.is_dir() && path.metadata().is_ok_and(|own| own.ino() == found.ino());
    let listed = || entries(folder).filter(|entry| *entry == other || entry == path).count();
    DENTRY_PER_SPELLING.contains(&kind) && !same_folder && listed() < 2
}

/// Every mix of cases, of the name and of its 8.3 alias. It stops once there are more than `MAX_SPELLINGS`.
fn spellings(on_host: &Path, name: &OsStr) -> Vec<OsString> {
    let name = name.to_string_lossy();
    let inode = |path: &Path| path.symlink_metadata().ok().map(|file| file.ino());
    let aliases = short_names(&name).filter(|alias| inode(&on_host.with_file_name(alias)) == inode(on_host));
    let mut all = Vec::new();
    for name in aliases.chain([name.to_string()]) {
        let mut starts = vec![String::new()];
        for c in name.chars() {
            let choices = if other_case(c) == c { vec![c] } else { vec![c, other_case(c)] };
            let longer = starts.iter().flat_map(|start| choices.iter().map(move |c| format!("{start}{c}")));
            starts = longer.take(MAX_SPELLINGS + 1).collect();
        }
        all.extend(starts.into_iter().map(OsString::from));
    }
    all
}

/// The aliases that Windows tries first for a name that does not fit 8.3, such as `ENV~1` for `.env`.
fn short_names(name: &str) -> impl Iterator<Item = String> {
    let name = name.trim_start_matches('.');
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let squeeze =
        |part: &str, length| part.chars().filter(|c| !". ".contains(*c)).take(length).collect::<String>();
    let (stem, extension) = (squeeze(stem, 6), squeeze(extension, 3));
    (1..=4).map(move |number| format!("{stem}~{number}.{extension}").trim_end_matches('.').to_uppercase())
}

fn other_case(c: char) -> char {
    let other: Vec<char> =
        if c.is_lowercase() { c.to_uppercase().collect() } else { c.to_lowercase().collect() };
    if let [single] = other[..] { single } else { c }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_spelled_in_every_case_and_has_its_short_aliases() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join(".a1é");
        std::fs::write(&file, "").unwrap();
        assert_eq!(spellings(&file, ".a1é".as_ref()), [".a1é", ".a1É", ".A1é", ".A1É"]);
        assert_eq!(short_names(".env").next().unwrap(), "ENV~1");
        assert_eq!(short_names("config.worktree").next().unwrap(), "CONFIG~1.WOR");
    }
}
