//! From starting a confined `true` to its exit.

use std::time::Instant;

use anyhow::Result;
use lab::Cmd;

use super::Bench;
use super::machine::cpu_during;
use super::peers::sandbox_runtime;
use super::rounds::{Outcome, attempt, column, interleave, median, time};
use super::table::{Better, Table};
use super::world::World;

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let results =
        in_turn(bench, [world.run("true"), bubblewrap(&world), sandbox_runtime(bench, &world, "true")]);
    let mut table = Table::with_baseline("Start-up", &["OpenShell", "bare bubblewrap", "sandbox-runtime"]);
    table.row("**`run -- true`, gateway up**, ms", Better::Lower, &column(&results, 0, 1e3));
    table.row("slowest of a round, ms", Better::Lower, &column(&results, 1, 1e3));
    table.row("CPU for each, ms", Better::Lower, &column(&results, 2, 1e3));
    Ok(vec![table])
}

pub fn bubblewrap(world: &World) -> Cmd {
    world.command("bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true")
}

/// For each command: its median and its slowest time, and the CPU that it takes.
pub fn in_turn<const N: usize>(bench: &Bench, commands: [Cmd; N]) -> Vec<Outcome<[f64; 3]>> {
    // The first run starts the gateway, and fills the caches.
    let mut commands = commands.map(|command| attempt(|| Ok(command.clone().ok())).map(|_| command));
    interleave(bench.rounds(), &mut commands, |command| {
        let (start, mut times) = (Instant::now(), vec![]);
        let ((), cpu) = cpu_during(|| {
            while start.elapsed() < bench.window() {
                times.push(time(command));
            }
            Ok(())
        })?;
        Ok([median(times.clone()), times.iter().copied().fold(0.0, f64::max), cpu / times.len() as f64])
    })
}
