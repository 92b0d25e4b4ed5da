//! Where the machine's time goes, by `perf`, in the rows that keep every core busy.

use anyhow::{Result, ensure};

use super::Bench;
use super::client::Client;
use super::peers::Path;
use super::rounds::{column, interleave};
use super::table::{Better, Table};
use super::world::World;

const PATHS: [Path; 4] = [Path::OpenShell, Path::Direct, Path::Nginx, Path::HaProxy];
const WORKS: [(&str, &str); 4] = [
    ("down 8", "1 MiB down, 8 streams"),
    ("up 8", "1 MiB up, 8 streams"),
    ("echo 16", "a round trip, 16 connections"),
    ("connect 16", "a new connection, 16 clients"),
];
const PARTS: [&str; 5] = [
    "the proxy's own code",
    "the proxy's copying",
    "the proxy's other kernel time",
    "client's and server's copying",
    "client's and server's other time",
];
/// The kernel's functions that copy a socket's data or zero pages for it, under their various names.
const COPYING: [&str; 6] =
    ["_copy_to_iter", "_copy_from_iter", "rep_movs", "copy_user", "clear_page", "post_alloc_hook"];

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let mut clients = PATHS.map(|path| path.open(bench, &world));
    let mut table = Table::with_baseline("Profile", &PATHS.map(Path::name));
    for (work, label) in WORKS {
        let order = format!("{work} {}", 2 * bench.window().as_millis());
        let costs = interleave(bench.rounds(), &mut clients, |client| sample(&world, client, &order));
        table.row(&format!("**{label}**, CPU µs"), Better::Lower, &column(&costs, PARTS.len(), 1e6));
        for (at, part) in PARTS.iter().enumerate() {
            table.row(part, Better::Lower, &column(&costs, at, 1e6));
        }
    }
    Ok(vec![table])
}

/// The CPU seconds for one step: in each of `PARTS`, and then in all.
fn sample(world: &World, client: &mut Client, order: &str) -> Result<[f64; PARTS.len() + 1]> {
    let mut perf =
        world.command("perf record -qaBN -F 1999 -o perf.data sh -c").arg("echo ready; read end").spawn();
    perf.expect("ready\n");
    let pace = client.pace(order);
    perf.send("");
    perf.wait().ok();
    let ([_, _, cpu], mut counts) = (pace?, [0.0; PARTS.len() + 1]);
    for part in world.command("perf script -i perf.data -F comm,ip,sym,dso").ok().lines().filter_map(part) {
        counts[part] += 1.0;
        counts[PARTS.len()] += 1.0;
    }
    ensure!(counts[PARTS.len()] > 0.0, "perf took no sample");
    Ok(counts.map(|count| cpu * count / counts[PARTS.len()]))
}

/// For a line of `perf script`. Work that the kernel defers to its own threads counts with client and server.
fn part(sample: &str) -> Option<usize> {
    let copying = COPYING.iter().any(|name| sample.contains(name));
    let in_kernel = sample.contains("[kernel") || sample.contains("bpf_prog");
    match sample.split_whitespace().next()? {
        "proxy" | "audit" | "nginx" | "haproxy" => Some(match (in_kernel, copying) {
            (false, _) => 0,
            (true, true) => 1,
            (true, false) => 2,
        }),
        name if name == "load" || name.starts_with("ksoftirqd") => Some(if copying { 3 } else { 4 }),
        _ => None,
    }
}
