//! Any text either loads or gives printable problems.
#![no_main]

use openshell::policy::{Folder, MAIN};
use openshell_fuzz::assert_plain;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (main, include) = text.split_once('\0').unwrap_or((text, "- a.example"));
    let texts = [(MAIN.into(), main.into()), ("includes/a.yaml".into(), include.into())].into();
    let loaded = Folder { texts, frozen: true, ..Folder::new("/nowhere".as_ref()) }.load();
    assert_plain(&loaded.problems.to_string());
    for policy in loaded.set.iter().flat_map(|set| set.sandboxes.values()) {
        policy.network.best_for(&"a.b.example".parse().unwrap(), false);
        policy.env.passes("A_TOKEN");
    }
});
