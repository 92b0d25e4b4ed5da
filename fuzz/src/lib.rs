//! What the targets share.

use std::sync::{Arc, LazyLock};

use hyper::{HeaderMap, header::HeaderName};
use openshell::{
    config::Home,
    net::http::RequestHead,
    os::text::is_unsafe,
    policy::{Folder, MAIN, Policy},
    proxy::http::http1::parse_request,
};

/// For the readers that take a file. It lasts as long as the process.
pub static HOME: LazyLock<Home> = LazyLock::new(|| {
    let home = Home { root: tempfile::tempdir().unwrap().keep() };
    home.create().unwrap();
    home
});

/// A valid policy, from its text.
pub fn policy(text: &str) -> Arc<Policy> {
    let texts = [(MAIN.into(), text.into())].into();
    let loaded = Folder { texts, frozen: true, ..Folder::new("/nowhere".as_ref()) }.load();
    loaded.valid().unwrap().get(None).unwrap().clone()
}

/// Panics unless the text is lines that can't act on a terminal.
#[track_caller]
pub fn assert_plain(text: &str) {
    assert!(!text.contains(|c| c != '\n' && is_unsafe(c)), "{text:?}");
}

/// Those of the lines that are `NAME: VALUE`.
pub fn headers(lines: &[u8]) -> HeaderMap {
    let header = |line: &[u8]| {
        let (name, value) = cut(line, b':');
        Some((HeaderName::from_bytes(name).ok()?, value.trim_ascii().try_into().ok()?))
    };
    lines.split(|byte| *byte == b'\n').filter_map(header).collect()
}

/// From a line with its target, and lines of headers.
pub fn request(lines: &[u8]) -> Option<RequestHead> {
    let (target, rest) = cut(lines, b'\n');
    parse_request([b"GET ", target, b" HTTP/1.1\r\n", rest, b"\r\n\r\n"].concat().into()).ok()
}

/// What comes before and after the first `mark`.
pub fn cut(bytes: &[u8], mark: u8) -> (&[u8], &[u8]) {
    let mut parts = bytes.splitn(2, |byte| *byte == mark);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}
