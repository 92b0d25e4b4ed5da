//! A program's dynamic loader, which would otherwise run any program that `commands` leaves out.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use object::{
    Endianness,
    elf::{self, FileHeader64},
    read::{
        ReadCache,
        elf::{FileHeader, ProgramHeader},
    },
};

use crate::{config::Home, os::fingerprint};

pub fn of(program: &Path) -> Option<PathBuf> {
    let data = &ReadCache::new(File::open(program).ok()?);
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let path = header
        .program_headers(endian, data)
        .ok()?
        .iter()
        .find_map(|segment| segment.interpreter(endian, data).ok()?)?;
    Some(OsStr::from_bytes(path).into())
}

/// A copy of a dynamic loader that works as one, but can't be run itself, as in `ld.so /usr/bin/curl`.
///
/// One of its spare program headers becomes an empty `PT_INTERP`. The kernel refuses to execute such a file,
/// and does not look for that header in a file that it loads as an interpreter.
pub fn disarmed(loader: &Path, home: &Home) -> Result<PathBuf> {
    let mut bytes = fs::read(loader)?;
    home.cached(&format!("loader-{:016x}", fingerprint(&bytes)), 0o755, || {
        let header = FileHeader64::<Endianness>::parse(&*bytes)?;
        let endian = header.endian()?;
        let segments = header.program_headers(endian, &*bytes)?;
        let spare = [elf::PT_NOTE, elf::PT_GNU_EH_FRAME]
            .iter()
            .find_map(|kind| segments.iter().position(|segment| segment.p_type(endian) == *kind));
        let size = size_of::<elf::ProgramHeader64<Endianness>>();
        let at = header.e_phoff(endian) as usize + size * spare.context("it has no spare program header")?;
        bytes[at..at + size].fill(0);
        bytes[at..at + 4].copy_from_slice(&elf::PT_INTERP.0.to_ne_bytes());
        Ok(bytes)
    })
}
