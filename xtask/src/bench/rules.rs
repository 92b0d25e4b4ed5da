//! Large policies: how soon a saved rule is in force, and what size does to the rate of connections.

use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use lab::{Install, Process};

use super::Bench;
use super::client::{Client, counted, pace_rows};
use super::machine::bytes;
use super::peers::Path;
use super::rounds::{Outcome, attempt, interleave, median, time};
use super::table::{Table, figure};
use super::world::{NAME, World};

/// The host of a generated rule. One in ten is a wildcard.
pub fn host(number: usize) -> String {
    let label = if number % 10 == 9 { "*" } else { "api" };
    format!("{label}.service{number}.example.com")
}

/// A policy of so many allow rules. These hosts come last.
pub fn policy(sandbox: &str, rules: usize, last: &[&str]) -> String {
    let hosts = (0..rules - last.len()).map(host).chain(last.iter().map(|name| name.to_string()));
    let list: String = hosts.map(|host| format!("\n  - host: \"{host}\"")).collect();
    Install::policy_text(sandbox, &format!("allow:{list}"))
}

pub fn reload(bench: &Bench) -> Result<Vec<Table>> {
    let mut table = Table::new("Loading a policy", &["OpenShell"]);
    for (rules, rounds) in [(1000, bench.size(21, 3)), (bench.size(100_000, 5000), bench.size(3, 1))] {
        let world = World::new(bench)?;
        world.write_home("policies/main.yaml", policy("lab", rules, &[NAME]));
        let mut client = Path::OpenShell.open(bench, &world).map_err(anyhow::Error::msg)?;
        let times: Outcome<Vec<_>> =
            attempt(|| (0..rounds).map(|round| save_a_rule(&world, &mut client, rules, round)).collect());
        let label = format!("**{} rules**: file saved to rule in force, ms", figure(rules as f64));
        table.own_row(&label, times.clone().map(|times| median(times) * 1e3));
        let slowest = times.map(|times| times.into_iter().fold(0.0, f64::max) * 1e3);
        table.own_row(&format!("slowest of {rounds}, ms"), slowest);
        for (label, line) in
            [("reading it (`policy validate`)", "policy validate"), ("`run -- true`", "run -- true")]
        {
            let times = (0..bench.size(3, 1)).map(|_| time(&world.openshell(line)) * 1e3);
            table.own_row(&format!("{label}, ms"), attempt(|| Ok(median(times))));
        }
        let resident = attempt(|| Ok(bytes(world.gateway_pid(), "status", "VmRSS")? / 1e6));
        table.own_row("the gateway afterwards (RSS), MB", resident);
    }
    Ok(vec![table])
}

/// Seconds from the rename until a connection that only the new rule allows has had its reply.
fn save_a_rule(world: &World, client: &mut Client, rules: usize, round: usize) -> Result<f64> {
    let name = format!("new{round}.example.com");
    let draft = world.write("draft.yaml", policy("lab", rules, &[NAME, &name]));
    let answer = client.process.ask(&format!("await {name}"));
    ensure!(answer == "denied", answer);
    let saved = UNIX_EPOCH.elapsed()?.as_secs_f64();
    std::fs::rename(draft, world.home_path("policies/main.yaml"))?;
    let [in_force] = client.answer()?;
    Ok(in_force - saved)
}

/// A gateway with a client. The fields end in this order.
struct Case {
    client: Client,
    _neighbours: Vec<Process>,
    _world: World,
}

pub fn scale(bench: &Bench) -> Result<Vec<Table>> {
    let (rules, sandboxes) = (bench.size(100_000, 5000), bench.size(100, 5));
    let mut tables = vec![];
    for (name, rules, sandboxes) in [
        (format!("{} rules", figure(rules as f64)), rules, 1),
        (format!("{sandboxes} sandboxes"), 1, sandboxes),
    ] {
        let mut cases = [case(bench, rules, sandboxes), case(bench, 1, 1)];
        let mut table = Table::with_baseline(&format!("New connections with {name}"), &[&name, "smallest"]);
        for count in [1, 16] {
            let order = format!("connect {count} {}", bench.window().as_millis());
            let paces = interleave(bench.rounds(), &mut cases, |case| case.client.pace(&order));
            pace_rows(&mut table, &counted(count, "client"), &paces);
        }
        tables.push(table);
    }
    Ok(tables)
}

/// Every sandbox has a run under way that has made a connection, and holds it.
fn case(bench: &Bench, rules: usize, sandboxes: usize) -> Outcome<Case> {
    attempt(|| {
        let world = World::new(bench)?;
        world.write_home("policies/main.yaml", policy("lab", rules, &[NAME]));
        let others: Vec<_> = (1..sandboxes).map(|number| format!("other{number}")).collect();
        for name in &others {
            world.write_home(&format!("policies/{name}.yaml"), policy(name, rules, &[NAME]));
        }
        let client = Path::OpenShell.open(bench, &world).map_err(anyhow::Error::msg)?;
        let neighbour = |name| {
            let run = world.run(&Client::line("direct")).flags(&format!("--sandbox {name}"));
            let mut client = Client::start(run, None);
            client.order::<1>("hold 1").map(|_| client.process)
        };
        let neighbours = others.iter().map(neighbour).collect::<Result<_>>()?;
        Ok(Case { client, _neighbours: neighbours, _world: world })
    })
}
