//! The head of an HTTP message, in a form that HTTP/1 and HTTP/2 share.
//!
//! The `http` crate's types are not used for this. They reject request targets that real servers accept, such as
//! `/?q={"a":1}`, and they lose the case and order of header names.

use bytes::Bytes;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RequestHead {
    pub method: String,
    /// From an absolute-form target, or from `:scheme`.
    pub scheme: Option<String>,
    /// From an absolute-form or CONNECT target, or from `:authority`.
    pub authority: Option<String>,
    /// The path and query exactly as they were sent, or `*`. It is empty for CONNECT.
    pub path: String,
    pub version: Version,
    pub headers: Headers,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ResponseHead {
    pub status: u16,
    pub reason: Bytes,
    pub version: Version,
    pub headers: Headers,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Version {
    Http10,
    #[default]
    Http11,
    Http2,
}

/// Names and values, in the order and case in which they were sent. Lookups ignore case.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Headers(pub Vec<(Bytes, Bytes)>);

/// A `Content-Length` that is not a number, or two that differ.
#[derive(Debug, PartialEq)]
pub struct BadLength;

impl RequestHead {
    /// What follows the `?` of its target.
    pub fn query(&self) -> &str {
        self.path.split_once('?').map_or("", |(_, query)| query)
    }

    /// The methods that the request asks the server to use in place of its own.
    pub fn method_overrides(&self) -> impl Iterator<Item = &[u8]> {
        let names = ["x-http-method-override", "x-http-method", "x-method-override"];
        names.into_iter().flat_map(|name| self.headers.list(name))
    }

    /// Whether the server may send the request back as its response, with whatever we put in it.
    pub fn is_trace(&self) -> bool {
        let mut methods = [self.method.as_bytes()].into_iter().chain(self.method_overrides());
        methods.any(|method| method.eq_ignore_ascii_case(b"TRACE") || method.eq_ignore_ascii_case(b"TRACK"))
    }
}

impl ResponseHead {
    /// Whether another response to the same request follows, as after `100 Continue`.
    pub fn is_interim(&self) -> bool {
        (100..200).contains(&self.status) && self.status != 101
    }
}

impl Headers {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find(|(other, _)| is_named(other, name)).map(|(_, value)| &value[..])
    }

    pub fn get_all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |(other, _)| is_named(other, name)).map(|(_, value)| &value[..])
    }

    pub fn get_all_mut<'a>(&'a mut self, name: &'a str) -> impl Iterator<Item = &'a mut Bytes> {
        self.0.iter_mut().filter(move |(other, _)| is_named(other, name)).map(|(_, value)| value)
    }

    /// The comma-separated items of all the headers with this name.
    pub fn list<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.get_all(name).flat_map(|value| value.split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
    }

    pub fn has_item(&self, name: &str, item: &str) -> bool {
        self.list(name).any(|other| is_named(other, item))
    }

    pub fn append(&mut self, name: &'static str, value: impl Into<Bytes>) {
        self.0.push((name.into(), value.into()));
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(other, _)| !is_named(other, name));
    }

    pub fn content_length(&self) -> Result<Option<u64>, BadLength> {
        one_length(self.get_all("content-length"))
    }

    /// Each `Content-Type`, less its parameters.
    pub fn media_types(&self) -> impl Iterator<Item = &[u8]> {
        self.list("content-type")
            .filter_map(|value| Some(value.split(|byte| *byte == b';').next()?.trim_ascii()))
    }

    pub fn has_media_type(&self, wanted: &str) -> bool {
        self.media_types().any(|given| is_named(given, wanted))
    }

    /// Whether the body is compressed.
    pub fn is_encoded(&self) -> bool {
        self.list("content-encoding").any(|coding| !is_named(coding, "identity"))
    }

    /// Replaces any that there are of this name.
    pub fn set(&mut self, name: &'static str, value: impl Into<Bytes>) {
        self.remove(name);
        self.append(name, value);
    }

    /// Roughly how many bytes of memory they take.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.len() + size_of::<(Bytes, Bytes)>()).sum()
    }
}

impl<N: Into<Bytes>, V: Into<Bytes>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
    }
}

/// The number that all of these values of `Content-Length` are.
pub fn one_length<'a>(values: impl Iterator<Item = &'a [u8]>) -> Result<Option<u64>, BadLength> {
    let number =
        |text: &[u8]| str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse::<u64>().ok();
    let mut lengths = values.map(number);
    match lengths.next() {
        None => Ok(None),
        Some(first @ Some(_)) if lengths.all(|other| other == first) => Ok(first),
        Some(_) => Err(BadLength),
    }
}

fn is_named(bytes: &[u8], name: &str) -> bool {
    bytes.eq_ignore_ascii_case(name.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_one_plain_number() {
        let length = |values: &[&'static str]| {
            values.iter().map(|value| ("Content-Length", *value)).collect::<Headers>().content_length()
        };
        assert_eq!([length(&[]), length(&["7"]), length(&["7", "7"])], [Ok(None), Ok(Some(7)), Ok(Some(7))]);
        for values in [&["+7"][..], &["7, 7"], &["7", "8"], &[""], &["0x7"], &["99999999999999999999"]] {
            assert_eq!(length(values), Err(BadLength), "{values:?}");
        }
    }
}
