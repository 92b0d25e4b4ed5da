//! `providers.json` is saved as it was read, and neither an error nor `Debug` shows a key.

use std::fs;

use openshell::credentials::{Registry, Secret, Supply};
use openshell_fuzz::{HOME, assert_plain};

pub fn check(bytes: &[u8]) {
    let load = |bytes: &[u8]| {
        fs::write(Registry::path(&HOME), bytes).unwrap();
        Registry::load(&HOME)
    };
    let registry = match load(bytes) {
        Ok(registry) => registry,
        Err(error) => {
            let message = format!("{error:#}");
            assert_plain(&message);
            return assert!(!message.contains("hunter2"));
        }
    };
    let saved = serde_json::to_vec(&registry).unwrap();
    let again = load(&saved).unwrap();
    for name in registry.names() {
        assert_eq!(
            (again.profile(name), again.supply(name)),
            (registry.profile(name), registry.supply(name))
        );
        if let Some(stored @ Supply::Stored(_)) = registry.supply(name) {
            assert_eq!(format!("{stored:?}"), "Stored(Secret)");
        }
        if let Some(profile) = registry.profile(name) {
            let _ = Registry::check(name, &profile);
        }
    }
}

/// A key that is taken fits in a header, and is hidden in the text that it came from.
pub fn check_secret(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    match Secret::new(&text) {
        Ok(secret) => {
            let key = serde_json::to_value(&secret).unwrap();
            let key = key.as_str().unwrap();
            assert!(hyper::header::HeaderValue::from_str(key).is_ok() && text.contains(key));
            assert!(
                key.len() < 8
                    || !Supply::Stored(secret)
                        .hide(&openshell::credentials::Profile::default(), &text, " ")
                        .unwrap()
                        .contains(key)
            );
        }
        Err(error) => assert!(!error.to_string().contains("hunter2")),
    }
}
