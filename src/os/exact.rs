//! Files in folders that a run can write. No symlink is followed, so the run can't redirect what we do.
//!
//! The run has our uid, and may also have taken away our permissions, so they are put back where needed.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{FileExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::{privilege::is_root, text::random_hex};

/// Opens a path itself, even if it is a symlink, and fails if any folder on the way is one.
pub fn open_exact(path: &Path) -> rustix::io::Result<OwnedFd> {
    openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
}

/// A file, folder or symlink that stays the same one, whatever happens to its path.
pub struct Pinned {
    file: File,
    pub metadata: fs::Metadata,
}

impl Pinned {
    /// `None` if nothing is there, or only by way of a symlink.
    pub fn find(path: &Path) -> io::Result<Option<Self>> {
        use rustix::io::Errno;
        match open_exact(path).map(File::from) {
            Ok(file) => Ok(Some(Self { metadata: file.metadata()?, file })),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The bytes of a regular file. It fails if there are more than `limit`.
    pub fn read(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.with_mode(0o400, File::open)?.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
    }

    pub fn link_target(&self) -> io::Result<PathBuf> {
        let target = rustix::fs::readlinkat(&self.file, "", Vec::new())?;
        Ok(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(target.into_bytes()).into())
    }

    pub fn list(&self) -> io::Result<fs::ReadDir> {
        self.with_mode(0o400, fs::read_dir)
    }

    /// Keeps the inode, and so any mount that is over it or made from it.
    pub fn overwrite(&self, bytes: &[u8], mode: u32) -> io::Result<()> {
        let file = self.with_mode(0o200, |path| File::options().write(true).open(path))?;
        file.write_all_at(bytes, 0)?;
        file.set_len(bytes.len() as u64)?;
        file.set_permissions(fs::Permissions::from_mode(mode))
    }

    /// Tries again with these permission bits added, if it was refused.
    fn with_mode<T>(&self, bits: u32, operation: impl Fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let path = || PathBuf::from(format!("/proc/self/fd/{}", self.file.as_raw_fd()));
        match operation(path()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                fs::set_permissions(path(), fs::Permissions::from_mode(self.metadata.mode() | bits))?;
                operation(path())
            }
            result => result,
        }
    }
}

/// Replaces whatever file or symlink is there, in one step.
pub fn write(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    replace(path, |draft| {
        let file = File::create_new(draft)?;
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        file.write_all_at(bytes, 0)
    })
}

/// An empty file. It fails if anything is there.
pub fn create_new(path: &Path) -> io::Result<()> {
    in_parent(path, |path| File::create_new(path).map(drop))
}

pub fn link(path: &Path, target: &Path) -> io::Result<()> {
    replace(path, |draft| std::os::unix::fs::symlink(target, draft))
}

/// With its parents.
pub fn make_folder(path: &Path) -> io::Result<Pinned> {
    if Pinned::find(path)?.is_none() {
        let parent = make_folder(path.parent().ok_or(io::ErrorKind::NotFound)?)?;
        let made = parent.with_mode(0o300, |folder| {
            let path = folder.join(path.file_name().unwrap_or_default());
            fs::create_dir(&path).and_then(|()| give_to_owner_of(&parent, &path))
        });
        made.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
    }
    Pinned::find(path)?.filter(|found| found.metadata.is_dir()).ok_or(io::ErrorKind::NotADirectory.into())
}

/// A file, a symlink or an empty folder. It is no error if there is none.
pub fn remove(path: &Path) -> io::Result<()> {
    let Some(found) = Pinned::find(path)? else { return Ok(()) };
    in_parent(path, |path| if found.metadata.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) })
}

/// Within its folder.
pub fn rename(path: &Path, name: &std::ffi::OsStr) -> io::Result<()> {
    in_parent(path, |path| fs::rename(path, path.with_file_name(name)))
}

fn in_parent(path: &Path, operation: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent =
        Pinned::find(folder)?.filter(|found| found.metadata.is_dir()).ok_or(io::ErrorKind::NotFound)?;
    parent.with_mode(0o300, |folder| operation(&folder.join(name)))
}

fn replace(path: &Path, make: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let parent = make_folder(path.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    parent.with_mode(0o300, |folder| {
        let draft = folder.join(format!(".{}.tmp", random_hex(6)));
        make(&draft)
            .and_then(|()| give_to_owner_of(&parent, &draft))
            .and_then(|()| fs::rename(&draft, folder.join(path.file_name().unwrap_or_default())))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    })
}

/// What root makes in a user's folder is that user's.
fn give_to_owner_of(parent: &Pinned, path: &Path) -> io::Result<()> {
    let (uid, gid) = (parent.metadata.uid(), parent.metadata.gid());
    if is_root() && uid != 0 { std::os::unix::fs::lchown(path, Some(uid), Some(gid)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_goes_through_a_symlink() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        write(&root.join("real/file"), b"kept", 0o644).unwrap();
        link(&root.join("folder"), "real".as_ref()).unwrap();
        link(&root.join("name"), "real/file".as_ref()).unwrap();
        assert!(write(&root.join("folder/file"), b"lost", 0o644).is_err());
        remove(&root.join("folder/file")).unwrap();
        write(&root.join("name"), b"other", 0o644).unwrap();
        assert_eq!(fs::read(root.join("real/file")).unwrap(), b"kept");
    }
}
