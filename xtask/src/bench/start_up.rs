//! From starting a confined `true` to its exit.

use std::time::Instant;

use anyhow::Result;

use super::Bench;
use super::machine::cpu_during;
use super::peers::sandbox_runtime;
use super::rounds::{attempt, column, interleave, median, time};
use super::table::{Better, Table};
use super::world::World;

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let bubblewrap = world.command("bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true");
    // The first run starts the gateway, and fills the caches.
    let mut commands = [world.run("true"), bubblewrap, sandbox_runtime(bench, &world, "true")]
        .map(|command| attempt(|| Ok(command.clone().ok())).map(|_| command));
    let results = interleave(bench.rounds(), &mut commands, |command| {
        let (start, mut times) = (Instant::now(), vec![]);
        let ((), cpu) = cpu_during(|| {
            while start.elapsed() < bench.window() {
                times.push(time(command));
            }
            Ok(())
        })?;
        Ok([median(times.clone()), times.iter().copied().fold(0.0, f64::max), cpu / times.len() as f64])
    });
    let mut table = Table::with_baseline("Start-up", &["OpenShell", "bare bubblewrap", "sandbox-runtime"]);
    table.row("**`run -- true`, gateway up**, ms", Better::Lower, &column(&results, 0, 1e3));
    table.row("slowest of a round, ms", Better::Lower, &column(&results, 1, 1e3));
    table.row("CPU for each, ms", Better::Lower, &column(&results, 2, 1e3));
    Ok(vec![table])
}
