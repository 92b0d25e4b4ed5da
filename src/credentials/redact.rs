//! Takes the keys out of a command line, before it is stored.

use std::{ffi::OsString, ops::Range};

use serde::{Deserialize, Serialize};

use super::{
    Registry,
    secrets::{has_token, is_reference, is_secret_name, without_userinfo},
};
use crate::{config::Home, os::Traced};

pub(super) const HIDDEN: &str = "[hidden]";
const QUOTES: [&str; 4] = ["\\\"", "\\'", "\"", "'"];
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

    /// Also hides what looks like a token, a URL's password, and what follows a secret's name.
    pub fn line(&self, line: &str) -> String {
        without_named_secrets(
            &self.keys.iter().fold(without_userinfo(line), |text, key| text.replace(key, HIDDEN)),
        )
    }

    /// The same for a command's arguments, each of which may be a script.
    pub fn words(&self, words: &[String]) -> Vec<String> {
        let redact = |(index, word): (usize, &String)| {
            let flag = index
                .checked_sub(1)
                .and_then(|last| Name::of(&words[last]))
                .filter(|_| !word.starts_with('-'));
            match flag.filter(|(_, is_flag)| *is_flag).and_then(|(name, _)| name.secret_starts(word)) {
                Some(start) => self.line(&word[..start]) + HIDDEN,
                None => self.line(word),
            }
        };
        words.iter().enumerate().map(redact).collect()
    }
}

/// What kind of value follows a name.
#[derive(Clone, Copy, PartialEq)]
enum Name {
    Secret,
    /// A header whose value may be several words.
    Header,
    /// `user:password`, as curl takes it.
    Login,
}

impl Name {
    /// Also whether its value may follow after a space alone, as a flag's does.
    fn of(word: &str) -> Option<(Self, bool)> {
        match &*word.to_ascii_lowercase() {
            _ if !word.chars().all(is_in_name) => None,
            flag if flag.starts_with("--no-") || flag.ends_with("max-tokens") => None,
            "-u" | "--user" => Some((Self::Login, true)),
            "authorization" | "proxy-authorization" | "cookie" => Some((Self::Header, false)),
            "--cookie" => Some((Self::Secret, true)),
            // As in `aws configure set aws_secret_access_key`.
            _ => is_secret_name(word)
                .then_some((Self::Secret, word.starts_with("--") || word.contains("_secret_"))),
        }
    }

    fn secret_starts(self, value: &str) -> Option<usize> {
        match (self, value.split_once(':')) {
            // `docker run -u 1000:1000` has none.
            (Self::Login, pair) => {
                pair.filter(|(user, _)| user.parse::<u32>().is_err()).map(|(user, _)| user.len() + 1)
            }
            _ => (!value.is_empty()).then_some(0),
        }
    }
}

/// In a script, a URL, a header or JSON.
fn without_named_secrets(text: &str) -> String {
    let (mut clean, mut rest) = (String::with_capacity(text.len()), text);
    let is_one_word = !text.contains(char::is_whitespace);
    while let Some(start) = rest.find(is_in_name) {
        let end = rest[start..].find(|c| !is_in_name(c)).map_or(rest.len(), |length| start + length);
        let (word, is_whole_argument) = (&rest[start..end], is_one_word && start == 0 && clean.is_empty());
        let secret = match Name::of(word) {
            Some((name, is_flag)) => value_after(&rest[end..], name, is_flag, is_whole_argument)
                .map(|value| end + value.start..end + value.end),
            None if word.starts_with("eyJ") && rest[end..].starts_with(".eyJ") => Some(
                start
                    ..rest[start..]
                        .find(|c| !is_in_name(c) && c != '.')
                        .map_or(rest.len(), |length| start + length),
            ),
            None => has_token(word).then_some(start..end),
        };
        clean += &rest[..secret.as_ref().map_or(end, |secret| secret.start)];
        clean.extend(secret.as_ref().map(|_| HIDDEN));
        rest = &rest[secret.map_or(end, |secret| secret.end)..];
    }
    clean + rest
}

/// Where the secret is, in the text that follows its name.
fn value_after(text: &str, name: Name, is_flag: bool, is_whole_argument: bool) -> Option<Range<usize>> {
    let quote_at = |text: &str| QUOTES.into_iter().find(|quote| text.starts_with(quote));
    let after_name = text[quote_at(text).map_or(0, str::len)..].trim_start_matches(' ');
    let value = match after_name.strip_prefix(['=', ':']) {
        Some(value) if !value.starts_with(['=', ':']) => value.trim_start_matches(' '),
        None if is_flag && text.starts_with(' ') && !after_name.starts_with('-') => after_name,
        _ => return None,
    };
    let quote = quote_at(value);
    let value = &value[quote.map_or(0, str::len)..];
    let length = match quote {
        Some(quote) => value.find(quote),
        None if is_whole_argument && is_flag => None,
        None if name == Name::Header => value.find(['\n', '"', '\'']),
        None => value.find(|c: char| c.is_whitespace() || "\"'&;,}".contains(c)),
    };
    let (start, length) = (text.len() - value.len(), length.unwrap_or(value.len()));
    // An agent's permission, such as `Bash(gh auth:*)`, has a wildcard there.
    let value =
        Some(&value[..length]).filter(|value| !is_reference(value) && !["*", "*)"].contains(value))?;
    Some(start + name.secret_starts(value)?..start + length)
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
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
            "login ghp_S3CRET0123456789abcdef sk_live_S3CRET0123456789ab AKIAS3CRET0123456789 eyJh.eyJz.S3CRET",
            "curl -H 'Authorization:Bearer S3CRET' -H 'Authorization: ApiKey S3CRET' -H 'Cookie: a=1; session=S3CRET'",
            "login --password 'ab&S3CRET' '--token=a;S3CRET' --user=me:S3CRET",
            r#"sh -c 'eval "API_KEY=\"a S3CRET\" x"; curl -d "{\"password\":\"S3CRET\"}"; API_KEY = "S3CRET"'"#,
            "aws configure set aws_secret_access_key S3CRET",
        ] {
            assert!(!redact(line).contains("S3CRET"), "{}", redact(line));
        }
        for line in [
            "git push -u origin main:main",
            "cc -o key.o src/auth/token.c",
            "gh auth token --help",
            "cargo test auth::tests",
        ] {
            assert_eq!(redact(line), line);
        }
    }
}
