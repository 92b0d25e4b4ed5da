//! Bulk, round trips and new connections, by every path.

use anyhow::Result;

use super::Bench;
use super::client::{Pace, counted, pace_rows};
use super::peers::Path;
use super::rounds::{Outcome, column, interleave};
use super::table::{Better, Table};
use super::world::World;

/// A step of bulk work is 1 MiB.
pub const GB_A_STEP: f64 = (1 << 20) as f64 / 1e9;

pub fn bulk(bench: &Bench) -> Result<Vec<Table>> {
    let works = [("down", 1), ("down", 8), ("up", 1), ("up", 8)];
    compare(bench, "Bulk", &works, |table, way, streams, paces| {
        let label = format!("**{way}, {}**, GB/s", counted(streams, "stream"));
        let cpu = column(paces, 2, 1e3 / GB_A_STEP);
        table.row(&label, Better::Higher, &column(paces, 0, GB_A_STEP));
        table.row("p99 for 1 MiB, ms", Better::Lower, &column(paces, 1, 1e3));
        table.row("CPU for 1 GB, ms", Better::Lower, &cpu);
        table.row_of_excess("added CPU, ms", &cpu);
    })
}

pub fn round_trips(bench: &Bench) -> Result<Vec<Table>> {
    compare(bench, "200-byte round trips", &[("echo", 1), ("echo", 16)], |table, _, count, paces| {
        pace_rows(table, &counted(count, "connection"), paces);
        let mean = |rate: Outcome<f64>| rate.map(|rate| count as f64 / rate * 1e6);
        let means: Vec<_> = column(paces, 0, 1.0).into_iter().map(mean).collect();
        table.row_of_excess("added mean latency, µs", &means);
    })
}

pub fn connections(bench: &Bench) -> Result<Vec<Table>> {
    compare(bench, "New connections", &[("connect", 1), ("connect", 16)], |table, _, count, paces| {
        pace_rows(table, &counted(count, "client"), paces);
    })
}

fn compare(
    bench: &Bench,
    title: &str,
    works: &[(&str, usize)],
    rows: impl Fn(&mut Table, &str, usize, &[Outcome<Pace>]),
) -> Result<Vec<Table>> {
    let world = World::new(bench)?;
    let mut clients = Path::ALL.map(|path| path.open(bench, &world));
    let mut table = Table::with_baseline(title, &Path::ALL.map(Path::name));
    for &(verb, count) in works {
        let order = format!("{verb} {count} {}", bench.window().as_millis());
        rows(
            &mut table,
            verb,
            count,
            &interleave(bench.rounds(), &mut clients, |client| client.pace(&order)),
        );
    }
    Ok(vec![table])
}
