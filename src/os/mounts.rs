//! Reads `/proc/PID/mountinfo`, whose paths may hold any bytes.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

#[derive(Debug)]
pub struct Mount<'a> {
    /// What is mounted, as a path within its file system.
    pub root: PathBuf,
    pub point: PathBuf,
    pub writable: bool,
    pub kind: &'a str,
    /// The file system's own options, with commas between them.
    pub settings: &'a str,
}

pub fn parse(table: &[u8]) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    table.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b' ').skip(3);
        let (root, point, options) = (fields.next()?, fields.next()?, fields.next()?);
        let mut rest =
            fields.skip_while(|field| *field != b"-").map(|field| str::from_utf8(field).unwrap_or(""));
        let (kind, settings) = (rest.nth(1)?, rest.last().unwrap_or(""));
        Some(Mount {
            root: path(root),
            point: path(point),
            writable: options.starts_with(b"rw"),
            kind,
            settings,
        })
    })
}

/// The kernel writes a space, a tab, a newline and a backslash as a backslash and three octal digits.
fn path(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let escape = part.split_at_checked(3).and_then(|(digits, rest)| {
            Some((u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?, rest))
        });
        let (byte, rest) = escape.unwrap_or((b'\\', part));
        bytes.push(byte);
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_mount_is_read_whatever_its_path_holds() {
        let table = b"8 1 8:1 /a\\134b /caf\xe9\\040-\\011x ro shared:1 - vfat /dev/sda1 ro\n\
            9 1 0:7 / /sys/fs/cgroup/cpu rw,nosuid - cgroup cgroup rw,cpu\n";
        let mounts: Vec<_> = parse(table).collect();
        assert_eq!(mounts[0].root.as_os_str(), "/a\\b");
        assert_eq!(mounts[0].point.as_os_str().as_bytes(), b"/caf\xe9 -\tx");
        let rest: Vec<_> = mounts.iter().map(|mount| (mount.writable, mount.kind, mount.settings)).collect();
        assert_eq!(rest, [(false, "vfat", "ro"), (true, "cgroup", "rw,cpu")]);
    }
}
