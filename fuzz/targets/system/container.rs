//! A container's `config.json` is refused if it grants packet sockets or an engine's socket.

use std::fs;

use openshell::sandbox::oci::from_state;
use openshell_fuzz::HOME;
use serde_json::{Value, json};

pub fn check(bytes: &[u8]) {
    let config: Value = serde_json::from_slice(bytes).unwrap_or_default();
    let mounts = || config["mounts"].as_array().into_iter().flatten();
    // The source of that mount is opened, and could be any file of this machine.
    if mounts().any(|mount| mount["destination"] == "/etc/resolv.conf") {
        return;
    }
    fs::write(HOME.root.join("config.json"), bytes).unwrap();
    // No process has the number 0.
    let state = json!({ "id": "container", "pid": 0, "bundle": HOME.root }).to_string();
    if from_state(state.as_bytes(), &HOME.root).is_ok() {
        let sets = config["process"]["capabilities"].as_object().into_iter().flat_map(|sets| sets.values());
        assert!(sets.filter_map(Value::as_array).flatten().all(|name| name != "CAP_NET_RAW"));
        let mut sources = mounts().filter_map(|mount| mount["source"].as_str());
        assert!(!sources.any(|source| source.starts_with('/') && source.ends_with("/docker.sock")));
    }
}
