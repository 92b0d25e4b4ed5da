//! A run's id, which names its cgroup and its files.

use crate::os::text::{is_hex, random_hex};

const BYTES: usize = 6;

pub fn new() -> String {
    random_hex(BYTES)
}

pub fn is_valid(text: &str) -> bool {
    is_hex(text, BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_form_that_we_make_is_valid() {
        assert!(is_valid(&new()));
        for text in ["", "0123", "0123456789abc", "../456789abc"] {
            assert!(!is_valid(text), "{text}");
        }
    }
}
