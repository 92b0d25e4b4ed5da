//! Takes the keys out of a command line, before it is stored.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use super::{
    Registry,
    secrets::{has_token, is_secret_name, without_userinfo},
};
use crate::{config::Home, os::Traced};

const HIDDEN: &str = "[hidden]";
/// A shorter key would be found in other words.
const SHORTEST_KEY: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Redactor {
    /// The longest first.
    keys: Vec<String>,
}

impl Redactor {
    /// It knows the providers' keys, and the values of the variables that are named like secrets.
    pub fn new(home: &Home, variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let registry = Registry::load(home).traced("reading the providers").unwrap_or_default();
        let parts = |name| {
            let profile = registry.profile(name)?;
            Some(
                registry.supply(name)?.known(&profile)?.parts(&profile).map(String::from).collect::<Vec<_>>(),
            )
        };
        let provided = registry.names().filter_map(parts).flatten();
        let secret = variables.filter(|(name, _)| is_secret_name(&name.to_string_lossy()));
        // `SSH_ASKPASS` and its like hold paths.
        let values =
            secret.filter_map(|(_, value)| value.into_string().ok()).filter(|value| !value.starts_with('/'));
        let mut keys: Vec<_> = provided.chain(values).filter(|key| key.len() >= SHORTEST_KEY).collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
        Self { keys }
    }

    /// Also hides what looks like a token, a URL's password, and what follows a secret's name. A word may be a script.
    pub fn words(&self, words: &[String]) -> Vec<String> {
        let mut awaited = Awaited::Nothing;
        let redact = |word: &String| {
            let text = self.keys.iter().fold(without_userinfo(word), |text, key| text.replace(key, HIDDEN));
            let is_separator = |c: char| c.is_whitespace() || "\"'&?;,{}".contains(c);
            let mut clean = String::with_capacity(text.len());
            for piece in text.split_inclusive(is_separator) {
                let atom = piece.trim_end_matches(is_separator);
                match awaited.secret_starts(atom) {
                    Some(start) => clean.extend([&atom[..start], HIDDEN, &piece[atom.len()..]]),
                    None => clean.push_str(piece),
                }
            }
            clean
        };
        words.iter().map(redact).collect()
    }
}

/// What the atoms so far make of the next one.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Nothing,
    Secret,
    /// `user:password`, as curl takes it.
    Login,
    /// A secret, if a colon comes first, as in JSON.
    Colon,
}

impl Awaited {
    fn secret_starts(&mut self, atom: &str) -> Option<usize> {
        let is_scheme = ["bearer", "basic", "token"].iter().any(|scheme| atom.eq_ignore_ascii_case(scheme));
        if atom.is_empty() || (*self == Self::Secret && is_scheme) {
            return None;
        }
        match std::mem::replace(self, Self::Nothing) {
            Self::Secret if !atom.starts_with('-') => return Some(0),
            Self::Login if atom.split_once(':').is_some_and(|(user, _)| user.parse::<u32>().is_err()) => {
                return atom.find(':').map(|colon| colon + 1);
            }
            Self::Colon if atom == ":" => *self = Self::Secret,
            _ => {}
        }
        let names_secret = |start: &str| {
            let name = start.rsplit(['=', ':', '/', '.']).next().unwrap_or(start);
            is_secret_name(name) || name.eq_ignore_ascii_case("cookie")
        };
        match atom.match_indices(['=', ':']).take(8).find(|(at, _)| names_secret(&atom[..*at])) {
            Some((at, _)) if at + 1 < atom.len() => return Some(at + 1),
            Some(_) => *self = Self::Secret,
            None if has_token(atom) => return Some(0),
            None if matches!(atom, "-u" | "--user") => *self = Self::Login,
            None if is_secret_name(atom) => {
                *self = if atom.starts_with("--") { Self::Secret } else { Self::Colon }
            }
            None => {}
        }
        None
    }
}

/// It holds keys.
impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Redactor")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_go_and_the_rest_stays() {
        let redactor = Redactor { keys: vec!["known-S3CRET".into()] };
        let redact = |line: &str| redactor.words(&shlex::split(line).unwrap()).join(" ");
        for line in [
            "echo xknown-S3CRETx",
            "curl -H 'Authorization: Bearer S3CRET' -H x-api-key:S3CRET -u me:S3CRET",
            "curl https://me:S3CRET@a.example/?access_token=S3CRET&page=2",
            "sh -c 'API_KEY=\"S3CRET\" deploy --password S3CRET --token=S3CRET'",
            "curl -d '{\"password\": \"S3CRET\"}'",
            "login ghp_S3CRET0123456789abcdef",
        ] {
            assert!(!redact(line).contains("S3CRET"), "{}", redact(line));
        }
        for line in ["git push -u origin main:main", "cc -o key.o src/auth/token.c", "gh auth token --help"] {
            assert_eq!(redact(line), line);
        }
    }
}
