//! The system calls that each path makes for one new connection.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::Signal;

use super::Bench;
use super::machine::field;
use super::peers::Path;
use super::rounds::{Outcome, attempt};
use super::table::{Better, Table};
use super::world::World;

/// Each call's name and its count for a connection, the commonest first.
type Calls = Vec<(String, f64)>;

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let results = Path::PROXIES.map(|path| trace(bench, &world, path));
    let totals = results.clone().map(|calls| calls.map(|calls| calls.iter().map(|(_, count)| count).sum()));
    let mut table = Table::new("System calls for each new connection", &Path::PROXIES.map(Path::name));
    table.row("**all**", Better::Lower, &totals);
    for (name, count) in results[0].iter().flatten().filter(|(_, count)| *count >= 0.1) {
        table.own_row(&format!("`{name}`"), Ok(*count));
    }
    Ok(vec![table])
}

fn trace(bench: &Bench, world: &World, path: Path) -> Outcome<Calls> {
    let mut client = path.open(bench, world)?;
    attempt(|| {
        // The warm-up's processes must have gone.
        sleep(Duration::from_millis(200));
        let pids = match path {
            Path::OpenShell => vec![world.gateway_pid()],
            _ => path.processes(world, &client),
        };
        let attach: String = pids.iter().map(|pid| format!(" -p {pid}")).collect();
        let strace =
            world.command(&format!("strace -qfc -U name,calls -S calls -o calls.txt{attach}")).spawn();
        let is_free = |pid| field(&format!("/proc/{pid}/status"), "TracerPid").is_ok_and(|by| by == "0");
        lab::eventually("strace is attached", || !pids.iter().any(is_free));
        let [connections, _, _] = client.order(&format!("connect 1 {}", 2 * bench.window().as_millis()))?;
        sleep(Duration::from_millis(20));
        strace.signal(Signal::SIGINT);
        let ending = strace.wait();
        let parse = |line: &str| {
            let (name, count) = line.split_once(' ').filter(|(name, _)| *name != "total")?;
            Some((name.to_owned(), count.trim().parse::<f64>().ok()? / connections))
        };
        let calls: Calls =
            fs::read_to_string(world.work.join("calls.txt"))?.lines().filter_map(parse).collect();
        ensure!(!calls.is_empty(), "no call was counted: {ending}");
        Ok(calls)
    })
}
