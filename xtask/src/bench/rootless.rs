//! The rootless back end beside eBPF, each in a world of its own.

use anyhow::Result;

use super::Bench;
use super::peers::Path;
use super::relay::GB_A_STEP;
use super::rounds::{column, interleave};
use super::start_up::{bubblewrap, in_turn};
use super::table::{Better, Table};
use super::world::{SERVER, World};

/// A label, the client's order, and what turns its steps into the label's unit.
const WORKS: [(&str, &str, f64); 10] = [
    ("down, 1 stream, GB/s", "down 1", GB_A_STEP),
    ("down, 8 streams, GB/s", "down 8", GB_A_STEP),
    ("up, 1 stream, GB/s", "up 1", GB_A_STEP),
    ("up, 8 streams, GB/s", "up 8", GB_A_STEP),
    ("round trips, 1 connection, a second", "echo 1", 1.0),
    ("round trips, 16 connections, a second", "echo 16", 1.0),
    ("new connections, 1 client, a second", "connect 1", 1.0),
    ("new connections, 16 clients, a second", "connect 16", 1.0),
    ("cached DNS answers, 1 client, a second", "lookup 1", 1.0),
    ("cached DNS answers, 16 clients, a second", "lookup 16", 1.0),
];

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let (rootless, ebpf) = (World::new(bench)?, World::new(bench)?);
    rootless.write(rootless.home_path("config.yaml"), "capture: rootless\n");

    let mut start_up =
        Table::with_baseline("Start-up without root", &["rootless", "bare bubblewrap", "eBPF"]);
    let times = in_turn(bench, [rootless.run("true"), bubblewrap(&ebpf), ebpf.run("true")]);
    start_up.row("`run -- true`, gateway up, ms", Better::Lower, &column(&times, 0, 1e3));

    let mut traffic = Table::with_baseline("Traffic without root", &["rootless", "eBPF"]);
    let mut clients = [&rootless, &ebpf].map(|world| Path::OpenShell.open(bench, world));
    for (label, work, scale) in WORKS {
        let resolver =
            if work.starts_with("lookup") { format!(" {SERVER}:53 {SERVER}") } else { String::new() };
        let order = format!("{work} {}{resolver}", bench.window().as_millis());
        let paces = interleave(bench.rounds(), &mut clients, |client| client.pace(&order));
        traffic.row(label, Better::Higher, &column(&paces, 0, scale));
    }
    Ok(vec![start_up, traffic])
}
