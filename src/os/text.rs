//! Text that is safe for a terminal or a shell, and random names.

use std::borrow::Cow;

/// Control characters, line separators, and the marks that reorder text.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// The text on one line, with unsafe characters escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// As `printable`, for a line of a file or of a program's output, whose tabs stay.
pub fn printable_with_tabs(line: &str) -> String {
    line.split('\t').map(printable).collect::<Vec<_>>().join("\t")
}

/// JSON in which the unsafe characters that JSON allows are escaped too.
pub fn printable_json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let escape = |c: char| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    Ok(if json.contains(is_unsafe) { json.chars().map(escape).collect() } else { json })
}

/// The text as one shell word.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@,+".contains(c)) {
        return text.into();
    }
    format!("'{}'", printable(text).replace('\'', r"'\''")).into()
}

/// At most `limit` characters of some bytes.
pub fn clipped(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(limit * 4)]).chars().take(limit).collect()
}

/// `1 rule`, `2 rules`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few paths, and how many more there are. `None` if there are none.
pub fn some_paths<'p>(paths: impl ExactSizeIterator<Item = &'p std::path::Path>) -> Option<String> {
    const NAMED: usize = 5;
    let more =
        paths.len().checked_sub(NAMED).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    let names: Vec<_> = paths.take(NAMED).map(|path| path.display().to_string()).collect();
    (!names.is_empty()).then(|| names.join(", ") + &more.unwrap_or_default())
}

/// The words as a line for a shell.
pub fn shell_line(words: &[String]) -> String {
    words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ")
}

/// `12 KB`, `1.5 GB`, in powers of 1,024.
pub fn byte_size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KB", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{} MB", bytes >> 20),
        _ => format!("{:.1} GB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// `bytes` random bytes, in hexadecimal.
pub fn random_hex(bytes: usize) -> String {
    let mut buffer = vec![0; bytes];
    let filled = rustix::rand::getrandom(&mut buffer[..], rustix::rand::GetRandomFlags::empty());
    assert_eq!(filled, Ok(bytes), "getrandom gives up to 256 bytes whole on a supported kernel");
    hex(&buffer)
}

/// A name for some bytes that is the same in every build, and that no two inputs share in practice.
pub fn short_hash(bytes: &[u8]) -> String {
    hex(&aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref()[..16])
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `random_hex` could have given the text.
pub fn is_hex(text: &str, bytes: usize) -> bool {
    text.len() == 2 * bytes && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
