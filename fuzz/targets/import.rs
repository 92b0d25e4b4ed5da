//! A foreign policy is refused, or converted to plain text that loads.
#![no_main]

use std::fs;

use openshell::tools::import::import;
use openshell_fuzz::{HOME, assert_plain};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = HOME.root.join("foreign");
    fs::write(&file, text).unwrap();
    // `import` itself loads what it has made.
    if let Ok(imported) = import(&file, "default") {
        assert_plain(&imported.policy);
    }
});
