//! Values that parse, and could never do what their writer meant.

use crate::yaml::nearest;

/// The IANA registry, and the unregistered methods of caches, UPnP, Vault and Icecast.
#[rustfmt::skip]
const METHODS: &[&str] = &[
    "get", "head", "post", "put", "patch", "delete", "options", "connect", "trace", "query", "acl",
    "baseline-control", "bind", "checkin", "checkout", "copy", "label", "link", "lock", "merge", "mkactivity",
    "mkcalendar", "mkcol", "mkredirectref", "mkworkspace", "move", "orderpatch", "propfind", "proppatch", "rebind",
    "report", "search", "unbind", "uncheckout", "unlink", "unlock", "update", "updateredirectref", "version-control",
    "ban", "purge", "m-search", "notify", "subscribe", "unsubscribe", "list", "scan", "source", "track",
];

/// How many of `METHODS` are common enough that a word like one of them is a slip.
const COMMON: usize = 7;

pub enum Method {
    Known,
    /// Some server may take it.
    Unusual,
    /// With the fix.
    Mistaken(String),
}

pub fn method(name: &str) -> Method {
    let name = name.to_ascii_lowercase();
    if METHODS.contains(&&*name) {
        Method::Known
    } else if ["all", "any", "read", "write"].contains(&&*name) {
        Method::Mistaken("list each method, or leave `methods` out for all".into())
    } else if let Some(meant) = nearest(&name, METHODS[..COMMON].iter().copied()) {
        Method::Mistaken(format!("did you mean `{}`?", meant.to_ascii_uppercase()))
    } else {
        Method::Unusual
    }
}

/// Refuses several paths that were written as one value, without the brackets of a list.
pub fn one_path(text: &str) -> Result<(), String> {
    let mut depth = 0;
    let separates = |(at, c): (usize, char)| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        let rest = &text[at + c.len_utf8()..];
        depth == 0
            && match c {
                ',' => rest.starts_with([' ', '/', '~']) || rest.starts_with("./"),
                ' ' => ["/", "~/", "./"].iter().any(|start| rest.starts_with(start)),
                _ => false,
            }
    };
    match text.char_indices().any(separates) {
        true => Err(format!("{text:?} looks like several paths; a list is written [one, another]")),
        false => Ok(()),
    }
}

/// Refuses a parameter from an API's reference, such as `{id}`, which a pattern would take literally.
pub fn no_parameter(pattern: &str) -> Result<(), String> {
    let is_name =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    let encloses_name = |segment: &str, open: char, close: char| {
        segment.split(open).skip(1).any(|rest| rest.split_once(close).is_some_and(|(name, _)| is_name(name)))
    };
    let is_parameter = |segment: &&str| {
        encloses_name(segment, '{', '}')
            || encloses_name(segment, '<', '>')
            || segment.strip_prefix(':').is_some_and(is_name)
    };
    match pattern.split('/').find(is_parameter) {
        Some(segment) => Err(format!("`{segment}` is not a parameter here; `*` matches any one segment")),
        None => Ok(()),
    }
}

/// A tool, a field, a repository or a ref.
pub fn one_name(text: &str) -> Result<(), String> {
    let is_list = text.contains(',') && !text.contains('{');
    if text.trim().is_empty() || is_list {
        return Err(format!("{text:?} is not one name; write a list as [one, another]"));
    }
    Ok(())
}
