//! Resolving paths, listing folders, and reading and writing files whole.

use std::{
    ffi::OsStr,
    fs::{self, OpenOptions},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Component, Path, PathBuf},
};

use super::text::{is_hex, random_hex};

/// Where a path leads, whether or not its end exists.
#[derive(Debug, Clone, Default)]
pub struct RealPath {
    pub end: PathBuf,
    /// Every symbolic link on the way, each by its own resolved path.
    pub links: Vec<PathBuf>,
}

/// Differs once a file has been changed or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Hash)]
pub struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl RealPath {
    /// Follows an absolute path. A loop of links ends the walk at the link.
    pub fn follow(path: &Path) -> Self {
        Self::follow_by(path, &|path| fs::read_link(path).ok())
    }

    /// The same, in a tree where `read_link` tells what is a link.
    pub fn follow_by(path: &Path, read_link: &dyn Fn(&Path) -> Option<PathBuf>) -> Self {
        let mut real_path = Self { end: "/".into(), links: Vec::new() };
        real_path.walk(path, read_link);
        real_path
    }

    fn walk(&mut self, path: &Path, read_link: &dyn Fn(&Path) -> Option<PathBuf>) {
        for component in path.components() {
            step(&mut self.end, component);
            if matches!(component, Component::Normal(_))
                && self.links.len() < 40
                && let Some(target) = read_link(&self.end)
            {
                self.links.push(self.end.clone());
                self.end.pop();
                self.walk(&target, read_link);
            }
        }
    }
}

impl Stamp {
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { inode: file.ino(), size: file.size(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

/// What is in a folder. One that can't be read is empty.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| metadata.is_file() && metadata.mode() & 0o111 != 0)
}

/// The interpreter on a script's `#!` line and, if that is `env`, the program that it is told to start.
/// Empty for any other file.
pub fn shebang(path: &Path) -> Vec<PathBuf> {
    // The kernel reads no more than this.
    let mut start = [0; 256];
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
    let length = file.and_then(|file| file.read_at(&mut start, 0)).unwrap_or(0);
    let line = start[..length].strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let mut words = line.unwrap_or_default().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let interpreter = words.next();
    let through_env = words
        .find(|word| !word.starts_with(b"-") && !word.contains(&b'='))
        .filter(|_| interpreter.is_some_and(|path| path.ends_with(b"/env")));
    interpreter.into_iter().chain(through_env).map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Removes `.` and `..` without looking at the disk.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    path.components().for_each(|component| step(&mut tidy, component));
    tidy
}

/// `to` joined with what follows `from` in `path`, if `path` is at or beneath `from`.
pub fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

/// Reads a file that someone else may have made huge, or swapped for a pipe.
pub fn read_small(path: &Path, limit: u64) -> io::Result<String> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > limit {
        return Err(io::Error::other(format!("it is not a regular file of at most {limit} bytes")));
    }
    io::read_to_string(io::Read::take(file, limit))
}

/// Replaces a file in one step, through any symbolic link. A new file gets `mode`.
pub fn write_whole(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    write_whole_if(path, bytes, mode, || true)
}

/// The same, but fails with `Interrupted` unless `still_wanted` holds at the last moment.
pub fn write_whole_if(
    path: &Path,
    bytes: &[u8],
    mode: u32,
    still_wanted: impl FnOnce() -> bool,
) -> io::Result<()> {
    let path = RealPath::follow(&std::path::absolute(path)?).end;
    let temporary = path.with_file_name(format!(".{}.tmp", random_hex(6)));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&temporary)?;
    let written = file
        .write_all(bytes)
        .and_then(|()| fs::metadata(&path).map_or(Ok(()), |old| file.set_permissions(old.permissions())))
        .and_then(|()| file.sync_data());
    drop(file);
    let rename = |()| {
        if still_wanted() { fs::rename(&temporary, &path) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    written.and_then(rename).inspect_err(|_| drop(fs::remove_file(&temporary)))
}

/// Removes a folder of ours with all in it, even folders that have no permissions, as overlayfs leaves them.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    fn open_up(folder: &Path) {
        if folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700)).ok();
            entries(folder).for_each(|inner| open_up(&inner));
        }
    }
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            open_up(path);
            fs::remove_dir_all(path)
        }
        result => result,
    }
}

/// Whether the name is one that `write_whole` gives a file before it renames it.
pub fn is_unfinished(path: &Path) -> bool {
    let id = path.file_name().and_then(|name| name.to_str()?.strip_prefix('.')?.strip_suffix(".tmp"));
    id.is_some_and(|id| is_hex(id, 6))
}

fn step(path: &mut PathBuf, component: Component) {
    match component {
        Component::CurDir => {}
        Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
        Component::ParentDir if path.has_root() => {}
        other => path.push(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trail_goes_through_links_to_a_missing_end() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("real/deep")).unwrap();
        std::os::unix::fs::symlink("real/deep", root.join("link")).unwrap();
        std::os::unix::fs::symlink("loop", root.join("loop")).unwrap();
        let real_path = RealPath::follow(&root.join("link/../missing/x"));
        assert_eq!((real_path.end, real_path.links), (root.join("real/missing/x"), vec![root.join("link")]));
        assert_eq!(RealPath::follow(&root.join("loop")).end, root.join("loop"));
    }
}
