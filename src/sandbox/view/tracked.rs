//! Denied files that git tracks. Under a plain mask, git would take them for changed or deleted.
//!
//! They are covered instead by unreadable files of zeros, with the size and the time that git's index has for them.
//! git takes those for unchanged, once it is told to compare nothing else.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;

use super::{HostContext, View};
use crate::{
    jailer::protocol::{Entry, Guard, UNREADABLE},
    os::{exact, paths::rebase},
    policy::Access,
    project::git::Git,
};

/// What git inside has to be told.
pub const GIT_SETTINGS: [(&str, &str); 2] = [("core.checkStat", "minimal"), ("core.trustctime", "false")];

#[derive(Debug, PartialEq)]
pub struct IndexEntry {
    path: PathBuf,
    mode: u32,
    seconds: u64,
    size: u64,
}

impl View {
    /// True if any is covered. `scratch` lasts as long as the run.
    pub fn cover_tracked_denials(&mut self, context: &HostContext, scratch: &Path) -> Result<bool> {
        let Some(root) = context.project.as_ref().map(|project| &project.root) else { return Ok(false) };
        let masks = self.tree.nodes.iter().filter(|(place, node)| {
            matches!(node.entry, Entry::Guard { kind: Guard::Mask, .. })
                && !self.tree.has_nodes_beneath(place)
        });
        let is_candidate = |host: &PathBuf| host.starts_with(root) && !self.late_matches.is_untracked(host);
        let masks: Vec<_> = masks
            .filter_map(|(place, node)| Some((place.clone(), node.host.clone().filter(is_candidate)?)))
            .collect();
        let Some(git) = context.git().filter(|_| !masks.is_empty()) else { return Ok(false) };
        let tracked = index_entries(git, root, masks.iter().map(|(_, host)| host))?;
        for (number, (place, host)) in masks.iter().enumerate() {
            let stand_in = scratch.join(format!("tracked-{number}"));
            let files: Vec<_> = tracked
                .iter()
                .filter_map(|entry| Some((entry, rebase(&root.join(&entry.path), host, &stand_in)?)))
                .collect();
            if files.is_empty() {
                continue;
            }
            files.iter().try_for_each(|(entry, file)| imitate(entry, &root.join(&entry.path), file))?;
            let source = Path::new(UNREADABLE).join(format!("tracked-{number}"));
            self.tree.add(
                &source,
                Entry::Bind { source: stand_in, writable: false, devices: false },
                Access::Read,
                "written for the run",
            );
            if let Some(Entry::Guard { kind, .. }) =
                self.tree.nodes.get_mut(place).map(|node| &mut node.entry)
            {
                *kind = Guard::Cover { source, except: Vec::new() };
            }
            let name = host.strip_prefix(root)?.display();
            self.notes.push(format!(
                "{name} is denied, but git tracks it, so the run can still read it from the history"
            ));
        }
        Ok(!tracked.is_empty())
    }
}

fn index_entries<'p>(
    git: &Git,
    root: &Path,
    paths: impl Iterator<Item = &'p PathBuf>,
) -> Result<Vec<IndexEntry>> {
    let arguments = ["--literal-pathspecs", "ls-files", "-z", "--stage", "--debug", "--"].map(OsStr::new);
    let arguments: Vec<_> = arguments.into_iter().chain(paths.map(|path| path.as_os_str())).collect();
    let entries = read_index_listing(&git.output(root, &arguments, &[])?.stdout);
    // git reads a file whose time is that of the index, since it may have changed within that second.
    let newest =
        entries.iter().map(|entry| SystemTime::UNIX_EPOCH + Duration::from_secs(entry.seconds + 1)).max();
    let index = git.output(root, &["rev-parse", "--git-path", "index"].map(OsStr::new), &[])?.stdout;
    let written =
        root.join(OsStr::from_bytes(index.trim_ascii_end())).metadata().and_then(|index| index.modified());
    if let Some(newest) = newest.filter(|newest| written.is_ok_and(|written| written < *newest)) {
        let wait = newest.duration_since(SystemTime::now()).unwrap_or_default();
        std::thread::sleep(wait.min(Duration::from_secs(1)) + Duration::from_millis(10));
        git.output(
            root,
            &["update-index", "-q", "--ignore-submodules", "--refresh", "--force-write-index"]
                .map(OsStr::new),
            &[],
        )?;
    }
    Ok(entries)
}

/// What `git ls-files -z --stage --debug` printed: `MODE OBJECT STAGE<tab>PATH<nul>`, and then five lines of details.
pub fn read_index_listing(mut listing: &[u8]) -> Vec<IndexEntry> {
    let next = || {
        let (head, rest) = listing.split_at(listing.iter().position(|byte| *byte == 0)?);
        let lines: Vec<_> = rest[1..].splitn(6, |byte| *byte == b'\n').collect();
        listing = lines.get(5)?;
        let number = |line: &[u8]| {
            str::from_utf8(line).ok()?.split([':', '\t']).nth(1)?.trim().parse::<u32>().ok().map(u64::from)
        };
        let (stage, path) = head.split_at(head.iter().position(|byte| *byte == b'\t')?);
        let path = PathBuf::from(OsStr::from_bytes(&path[1..]));
        let is_plain = path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        let mode = u32::from_str_radix(str::from_utf8(stage.get(..6)?).ok()?, 8).ok()?;
        Some(IndexEntry {
            path: is_plain.then_some(path)?,
            mode,
            seconds: number(lines[1])?,
            size: number(lines[4])?,
        })
    };
    std::iter::from_fn(next).collect()
}

fn imitate(entry: &IndexEntry, original: &Path, file: &Path) -> Result<()> {
    match entry.mode >> 12 {
        0o12 => return Ok(exact::link(file, &fs::read_link(original).unwrap_or("missing".into()))?),
        0o16 => return Ok(exact::make_folder(file).map(drop)?),
        _ => exact::write(file, &[], 0o600)?,
    }
    let file = File::options().write(true).open(file)?;
    file.set_len(entry.size)?;
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(entry.seconds))?;
    Ok(file.set_permissions(fs::Permissions::from_mode(entry.mode & 0o100))?)
}
