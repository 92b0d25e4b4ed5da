//! The folders that a tool can make again, and that snapshots leave out.

use std::{fs::File, io::Read, os::fd::BorrowedFd};

use rustix::fs::{Mode, OFlags, openat};

const NAMES: [&str; 10] = [
    "node_modules",
    "__pycache__",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    ".dart_tool",
    ".zig-cache",
];

/// How a cache's tag starts, by the Cache Directory Tagging Specification. Cargo, uv, pytest and mypy write one.
const TAG_SIGNATURE: &[u8; 43] = b"Signature: 8a477f597d28d172789f06886806bc55";

pub fn has_rebuildable_name(name: &[u8]) -> bool {
    NAMES.iter().any(|known| known.as_bytes() == name)
}

/// Whether an open folder, whose entries have these sorted names, is a cache or a Python virtual environment.
pub fn is_marked_rebuildable(folder: BorrowedFd, names: &[Vec<u8>]) -> bool {
    let has = |name: &str| names.binary_search_by(|other| other[..].cmp(name.as_bytes())).is_ok();
    let is_tagged = || {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let mut start = [0; TAG_SIGNATURE.len()];
        openat(folder, "CACHEDIR.TAG", flags, Mode::empty())
            .is_ok_and(|tag| File::from(tag).read_exact(&mut start).is_ok() && start == *TAG_SIGNATURE)
    };
    // `python -m venv .` puts an environment among the user's own files.
    let environment = ["pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man", ".gitignore"];
    let is_environment = || names.iter().all(|name| environment.iter().any(|part| part.as_bytes() == name));
    (has("CACHEDIR.TAG") && is_tagged()) || (has("pyvenv.cfg") && is_environment())
}
