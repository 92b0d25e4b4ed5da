//! A damaged log, or a damaged journal of names, is read without a panic and printed as plain lines.
#![no_main]

use std::{fs, sync::LazyLock};

use openshell::{
    audit::{Filter, Reader},
    dns::Book,
    os::text::is_unsafe,
};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = FOLDER.path().join("policy.jsonl");
    fs::write(&path, bytes).unwrap();
    let reader = Reader::open(FOLDER.path()).unwrap();
    let filter: Filter = serde_json::from_str(r#"{"since": "2020-01-01T00:00:00Z", "before": 99}"#).unwrap();
    for event in [reader.distinct().unwrap(), filter.search(&reader, 50).unwrap()].concat() {
        assert!(!event.to_string().contains(is_unsafe));
        event.probe();
    }
    Book::open("192.0.2.0/28".parse().unwrap(), Some(path)).stand_in(&"a.example".parse().unwrap());
});
