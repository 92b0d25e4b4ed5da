//! A foreign policy is refused or converted, never with a panic.
#![no_main]

use std::{fs, sync::LazyLock};

static FILE: LazyLock<tempfile::NamedTempFile> = LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    fs::write(FILE.path(), text).unwrap();
    let _ = openshell::tools::import::import(FILE.path());
});
