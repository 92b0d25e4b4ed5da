//! A container's `config.json` is refused if it grants packet sockets or an engine's socket.

use std::fs;

use openshell::jailer::root::vetting::Bundle;
use openshell_fuzz::HOME;
use serde_json::Value;

pub fn check(bytes: &[u8]) {
    let config: Value = serde_json::from_slice(bytes).unwrap_or_default();
    let mounts = || config["mounts"].as_array().into_iter().flatten();
    fs::write(HOME.root.join("config.json"), bytes).unwrap();
    // No process has the number 0.
    if Bundle::read(&HOME.root).and_then(|bundle| bundle.check(0, &HOME.root)).is_ok() {
        let names = ["bounding", "effective", "inheritable", "permitted", "ambient"];
        let sets = names.iter().map(|name| &config["process"]["capabilities"][name]);
        assert!(sets.filter_map(Value::as_array).flatten().all(|name| name != "CAP_NET_RAW"));
        let mut sources = mounts().filter_map(|mount| mount["source"].as_str());
        assert!(!sources.any(|source| source.starts_with('/') && source.ends_with("/docker.sock")));
    }
}
