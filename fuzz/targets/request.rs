//! No path that climbs out of an allowed folder, as it stands, is allowed.
#![no_main]

use std::sync::{Arc, LazyLock};

use openshell::{
    os::paths::tidy,
    policy::{Folder, MAIN, Policy, Probe},
};

static POLICY: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let texts = [(MAIN.into(), "network: {allow: [{host: a.example, paths: /a/**}]}".into())].into();
    Folder { texts, frozen: true, ..Folder::new("/nowhere".as_ref()) }
        .load()
        .valid()
        .unwrap()
        .get(None)
        .unwrap()
        .clone()
});

libfuzzer_sys::fuzz_target!(|rest: &str| {
    let path = format!("/a/{rest}");
    let probe =
        Probe { target: "a.example".parse().unwrap(), process: None, method: None, path: Some(path.clone()) };
    if POLICY.network.probe(&probe, false).outcome.passes() {
        assert!(tidy(path.split(['?', '#']).next().unwrap().as_ref()).starts_with("/a"));
    }
});
