//! An upstream proxy's answer is read the same however it arrives, and no byte of the server's is taken with it.

use openshell::proxy::upstream::parent::answer_in;

pub fn check(bytes: &[u8], step: usize) {
    let whole = read(bytes, bytes.len());
    assert_eq!(whole, read(bytes, step));
    if let Some((length, _)) = whole {
        let lines = bytes[..length].trim_ascii_start().split_inclusive(|byte| *byte == b'\n');
        let blank: Vec<_> = lines.map(|line| line == b"\n" || line == b"\r\n").collect();
        assert_eq!(blank.iter().position(|blank| *blank), Some(blank.len() - 1));
    }
}

/// As a tunnel does: looks at what has come, and takes the part that is the answer.
fn read(bytes: &[u8], step: usize) -> Option<(usize, u16)> {
    let mut taken = 0;
    loop {
        let (end, status) = answer_in(&bytes[..bytes.len().min(taken + step)], taken).ok()?;
        assert!(end > taken);
        taken = end;
        if let Some(status) = status {
            return Some((taken, status));
        }
    }
}
