//! Any text either loads or gives printable problems.
#![no_main]

use openshell::{
    os::text::is_unsafe,
    policy::{Folder, MAIN},
};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (main, include) = text.split_once('\0').unwrap_or((text, "- a.example"));
    let texts = [(MAIN.into(), main.into()), ("includes/a.yaml".into(), include.into())].into();
    let loaded = Folder { texts, frozen: true, ..Folder::new("/nowhere".as_ref()) }.load();
    assert!(!loaded.problems.to_string().contains(|c| c != '\n' && is_unsafe(c)));
    for policy in loaded.set.iter().flat_map(|set| set.sandboxes.values()) {
        policy.network.best_for(&"a.b.example".parse().unwrap(), false);
        policy.env.passes("A_TOKEN");
    }
});
