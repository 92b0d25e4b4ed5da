//! What each path's processes hold when idle, and for each idle connection.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::Bench;
use super::machine::bytes;
use super::peers::Path;
use super::rounds::{attempt, column};
use super::table::{Better, Table};
use super::world::World;

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let (world, count) = (World::new(bench)?, bench.size(500, 50));
    let mut gateway = Err("OpenShell did not start".into());
    // One round: an allocator keeps what it has freed, so a second would look smaller.
    let results = Path::PROXIES.map(|path| {
        let mut client = path.open(bench, &world)?;
        let held = |client: &_| -> f64 {
            sleep(Duration::from_millis(200));
            let processes = path.processes(&world, client).into_iter();
            processes.filter_map(|pid| bytes(pid, "smaps_rollup", "Pss").ok()).sum()
        };
        attempt(|| {
            let idle = held(&client);
            if path == Path::OpenShell {
                gateway = attempt(|| Ok(bytes(world.gateway_pid(), "status", "VmRSS")? / 1e6));
            }
            let [opened] = client.order(&format!("hold {count}"))?;
            let each = (held(&client) - idle) / opened;
            client.order::<1>("hold 0")?;
            Ok([idle, each])
        })
    });
    let mut table = Table::new("Memory", &Path::PROXIES.map(Path::name));
    table.row("idle, all processes (PSS), MB", Better::Lower, &column(&results, 0, 1e-6));
    table.row(&format!("each of {count} idle connections, KB"), Better::Lower, &column(&results, 1, 1e-3));
    table.own_row("idle, the gateway alone (RSS), MB", gateway);
    Ok(vec![table])
}
