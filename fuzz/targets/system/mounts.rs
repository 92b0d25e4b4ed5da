//! A mount's paths are read back whole, whatever bytes they hold.

use std::os::unix::ffi::OsStrExt;

use openshell::os::mounts::parse;
use openshell_fuzz::cut;

pub fn check(bytes: &[u8]) {
    parse(bytes).count();
    let (root, point) = cut(bytes, 0);
    let (left, right) = (escaped(root), escaped(point));
    let line =
        [b"9 1 0:7 ", &left[..], b" ", &right, b" rw shared:1 - cgroup ", &left, b" rw,cpu\n"].concat();
    let mounts: Vec<_> = parse(&line).collect();
    let [mount] = &mounts[..] else { panic!("one line gave {} mounts", mounts.len()) };
    assert_eq!((mount.root.as_os_str().as_bytes(), mount.point.as_os_str().as_bytes()), (root, point));
    assert_eq!((mount.writable, mount.kind, mount.settings), (true, "cgroup", "rw,cpu"));
}

/// As the kernel writes a path.
fn escaped(path: &[u8]) -> Vec<u8> {
    let spell = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into(),
        _ => vec![*byte],
    };
    path.iter().flat_map(spell).collect()
}
