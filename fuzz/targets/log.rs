//! A damaged log gives the same events from either end, and they are printed as plain lines.
#![no_main]

use std::fs;

use openshell::{
    audit::{Filter, Reader},
    os::text::is_unsafe,
};
use openshell_fuzz::HOME;
use serde_json::to_value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fs::write(HOME.logs().join("policy.jsonl"), bytes).unwrap();
    let reader = Reader::open(&HOME.logs()).unwrap();
    let filter: Filter = serde_json::from_str(r#"{"since": "2020-01-01T00:00:00Z", "before": 99}"#).unwrap();
    let mut events = filter.search(&reader, 50).unwrap();
    reader.folded(|event| events.push(event)).unwrap();
    for event in events {
        assert!(!event.to_string().contains(is_unsafe));
        event.attempt().map(|attempt| attempt.probe());
    }
    let (all, mut forwards) = (Filter::default(), Vec::new());
    all.replay(&reader, usize::MAX, |event| {
        forwards.push(event);
        Ok(())
    })
    .unwrap();
    assert_eq!(to_value(forwards).unwrap(), to_value(all.search(&reader, usize::MAX).unwrap()).unwrap());
});
