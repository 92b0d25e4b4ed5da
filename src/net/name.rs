//! A DNS name in the one spelling that rules and logs use.

use std::{fmt, str::FromStr, sync::Arc};

use super::{Invalid, serde_as_text};

/// A lower-case ASCII name with no trailing dot, which no resolver could take for an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn localhost() -> Self {
        Self("localhost".into())
    }

    pub fn is_localhost(&self) -> bool {
        self.as_str() == "localhost"
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = |why: &str| Invalid(format!("{text:?} is not a host name: {why}"));
        let ascii = if text.is_ascii() {
            text.to_ascii_lowercase()
        } else {
            idna::domain_to_ascii(text).map_err(|_| invalid("it is not a valid international name"))?
        };
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        if let Some(c) = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '.')) {
            return Err(invalid(&format!("it contains {c:?}")));
        }
        if name.len() > 253 || name.split('.').any(|label| label.len() > 63) {
            return Err(invalid("it is too long"));
        }
        if name.split('.').any(str::is_empty) {
            return Err(invalid("it has an empty label"));
        }
        if name.rsplit('.').next().is_some_and(is_number) {
            return Err(invalid("it ends in a number, and is not an address in the usual form"));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Name);

/// Whether `inet_aton` would read the label as part of an address.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(hex) => hex.bytes().all(|b| b.is_ascii_hexdigit()),
        None => label.bytes().all(|b| b.is_ascii_digit()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_never_matters() {
        for text in ["Bücher.Example.", "xn--bcher-kva.example", "XN--BCHER-KVA.EXAMPLE."] {
            assert_eq!(text.parse::<Name>().unwrap().as_str(), "xn--bcher-kva.example");
        }
    }

    #[test]
    fn refuses_what_is_not_a_name_and_says_so_in_plain_text() {
        let long = "a".repeat(64);
        for text in [
            "",
            ".",
            "a..b",
            "a\0b",
            "a\nb",
            "\x1b[2J",
            "[a]",
            "u@a.com",
            "0x7f.1",
            "2130706433",
            "a.0x1f",
            &long,
        ] {
            let error = text.parse::<Name>().unwrap_err();
            assert!(!error.0.chars().any(char::is_control), "{error:?}");
        }
    }
}
