//! No path that climbs out of an allowed folder, as it stands, is allowed.
#![no_main]

use std::sync::{Arc, LazyLock};

use openshell::{
    os::paths::tidy,
    policy::{Policy, Probe},
};

static POLICY: LazyLock<Arc<Policy>> =
    LazyLock::new(|| openshell_fuzz::policy("network: {allow: [{host: a.example, paths: /a/**}]}"));

libfuzzer_sys::fuzz_target!(|rest: &str| {
    let path = format!("/a/{rest}");
    let probe = Probe { path: Some(path.clone()), ..Probe::new("a.example".parse().unwrap()) };
    if POLICY.network.probe(&probe, false).outcome.passes() {
        assert!(tidy(path.split(['?', '#']).next().unwrap().as_ref()).starts_with("/a"));
    }
});
