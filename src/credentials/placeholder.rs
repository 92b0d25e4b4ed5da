//! What a sandbox holds in place of a key.

use anyhow::Result;
use aws_lc_rs::hmac;

use super::Profile;
use crate::{config::Home, os::text::hex};

/// Clients check a key's look, so a placeholder has its start, and this many characters after it.
pub type Shape = (String, usize);

/// A placeholder has at least so many digits, unless its profile gives it fewer.
const FEWEST_DIGITS: usize = 24;
/// As long as `sk-ant-admin01-`. A longer start might be part of the secret.
const LONGEST_START: usize = 15;

/// The same for as long as the home lasts, and different in each sandbox. It is known in any shape, so that a run
/// keeps working when its key is replaced by one of another kind.
pub struct Placeholder {
    digits: String,
    usual: Shape,
}

impl Placeholder {
    pub fn new(home: &Home, sandbox: &str, name: &str, profile: &Profile) -> Result<Self> {
        let key = hmac::Key::new(hmac::HMAC_SHA512, home.token("placeholder-token")?.as_bytes());
        let mut digits = hex(hmac::sign(&key, format!("{sandbox}/{name}").as_bytes()).as_ref());
        if profile.signs() {
            digits.make_ascii_uppercase();
        }
        Ok(Self { digits, usual: profile.shape.clone() })
    }

    pub fn text(&self, (start, length): &Shape) -> String {
        start.chars().chain(self.digits.chars().cycle().take(*length)).collect()
    }

    pub fn matches(&self, value: &str) -> bool {
        value.find(&self.digits[..FEWEST_DIGITS.min(self.usual.1)]).is_some_and(|at| {
            let start = &value[..at];
            (start == self.usual.0 || start_of(start) == start)
                && self.text(&(start.into(), value.len() - at)) == value
        })
    }
}

/// `usual` is that of the key's provider.
pub fn shape_of(key: &str, usual: &Shape) -> Shape {
    let own = start_of(key);
    let is_usual =
        key.starts_with(&usual.0) || (usual.0.starts_with(own) && *usual != Profile::default().shape);
    let start = if is_usual { &usual.0 } else { own };
    match key.len().saturating_sub(start.len()) {
        length @ FEWEST_DIGITS.. => (start.into(), length),
        _ if start.is_empty() => usual.clone(),
        _ => (start.into(), usual.1.max(if is_usual { 0 } else { FEWEST_DIGITS })),
    }
}

/// The short words that say what kind of key it is, as in `sk-ant-oat01-`, `github_pat_` and `ya29.`.
pub(super) fn start_of(key: &str) -> &str {
    let is_label = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        (1..=7).contains(&letters.len())
            && word.len() - letters.len() <= 2
            && letters.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let mut end = 0;
    for word in key.split_inclusive(['-', '_', '.']) {
        if end + word.len() > LONGEST_START || !word.strip_suffix(['-', '_', '.']).is_some_and(is_label) {
            break;
        }
        end += word.len();
    }
    &key[..end]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_start_and_the_length_of_its_key_and_is_known_in_each_shape() {
        let body = "Zq9x".repeat(12);
        for (provider, start, kept) in [
            ("anthropic", "sk-ant-oat01-", "sk-ant-oat01-"),
            ("anthropic", "sk-ant-api03-a-", "sk-ant-api03-"),
            ("github", "github_pat_", "github_pat_"),
            ("slack", "xoxp-17-", "xoxp-"),
            ("slack", "xoxb-17-23-4567890123456789012345-", "xoxb-1000000000-1000000000-"),
            ("telegram", "7123456789:AA", "1000000000:AA"),
            ("other", "sk-or-v1-", "sk-or-v1-"),
            ("other", "", ""),
        ] {
            let (usual, key) =
                (Profile::built_in(provider).unwrap_or_default().shape, format!("{start}{body}"));
            let placeholder = Placeholder { digits: "0123456789abcdef".repeat(8), usual: usual.clone() };
            let text = placeholder.text(&shape_of(&key, &usual));
            assert!(text.starts_with(&format!("{kept}0123")) && text.len() == key.len(), "{key} {text}");
            assert!(placeholder.matches(&text) && placeholder.matches(&placeholder.text(&usual)));
            for other in [key.clone(), format!("{key},{text}"), format!("{text},{key}")] {
                assert!(!placeholder.matches(&other), "{other}");
            }
        }
    }
}
