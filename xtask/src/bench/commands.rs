//! The time of each policy and log command, on a large policy and a long log, with the gateway up.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::Bench;
use super::client::Client;
use super::rounds::{column, interleave};
use super::rules::{host, policy};
use super::table::{Table, figure};
use super::world::{NAME, World};

const DENIED: &str = "denied.example.net";
/// How many allowed hosts the log names. It names a quarter as many denied ones.
const HOSTS: usize = 2000;
/// One event in this many is a denial.
const DENIAL_EVERY: usize = 20;
/// This keeps each file under the size at which the log rotates.
const EVENTS_A_FILE: usize = 150_000;

pub fn measure(bench: &Bench) -> Result<Vec<Table>> {
    let (rules, events) = (bench.size(10_000, HOSTS + 1), bench.size(1_000_000, 20_000));
    let world = World::new(bench)?;
    write_log(&world, events)?;
    world.write_home("policies/main.yaml", policy("lab", rules, &[NAME]));
    world.write("before/main.yaml", policy("lab", rules, &["denied0.example.net"]));
    let domains: Vec<_> = (0..rules).map(host).collect();
    world.write(
        "srt.json",
        format!(r#"{{"network": {{"allowedDomains": {domains:?}, "deniedDomains": []}}}}"#),
    );
    world.run("true").ok();

    // Each with a word that its output must have. A # stands for a new number each time.
    let commands = [
        ("policy allow new#.example.org", "example.org"),
        ("policy check bench.example.com", NAME),
        ("policy validate", ""),
        ("policy suggest", "example.net"),
        ("policy diff --against before", "denied0.example.net"),
        ("policy import srt.json", "api.service0.example.com"),
        ("logs policy --last 50 --denied", "example.net"),
    ];
    let mut number = 0;
    let times = interleave(bench.size(3, 1), &mut commands.map(Ok), |(line, word)| {
        number += 1;
        let start = Instant::now();
        let output = world.openshell(&line.replace('#', &number.to_string())).output();
        let seconds = start.elapsed().as_secs_f64();
        // As diff(1) does, `policy diff` may exit with 1 when there is a difference.
        let succeeded = output.code() == 0 || (output.code() == 1 && line.starts_with("policy diff"));
        ensure!(succeeded && (output.stdout.contains(*word) || output.stderr.contains(*word)), "{output}");
        Ok([seconds])
    });
    let title = format!("Commands, with {} rules and {} events", figure(rules as f64), figure(events as f64));
    let mut table = Table::new(&title, &["ms"]);
    for ((line, _), time) in commands.iter().zip(column(&times, 0, 1e3)) {
        table.own_row(&format!("`{}`", line.replace('#', "")), time);
    }
    Ok(vec![table])
}

/// Has the gateway log one allowed and one denied connection, and repeats those lines with other hosts.
fn write_log(world: &World, events: usize) -> Result<()> {
    for name in [NAME, DENIED] {
        world.run(&Client::line("direct").replace(NAME, name)).input("hold 1\n").ok();
    }
    world.openshell("stop --force").ok();
    let current = world.home_path("logs/policy.jsonl");
    let real = fs::read_to_string(&current)?;
    let after_id = |name: &str| {
        let line = real.lines().find(|line| line.contains(&format!(r#""host":"{name}""#)));
        let rest = line.filter(|line| line.starts_with(r#"{"id":"#)).and_then(|line| line.split_once(','));
        rest.map(|(_, rest)| rest).with_context(|| format!("no event for {name} starts with its id"))
    };
    let (allowed, denied) = (after_id(NAME)?, after_id(DENIED)?);
    let allowed: Vec<_> = (0..HOSTS).map(|at| allowed.replace(NAME, &host(at).replace('*', "www"))).collect();
    let denied: Vec<_> =
        (0..HOSTS / 4).map(|at| denied.replace(DENIED, &format!("denied{at}.example.net"))).collect();

    let files = events.div_ceil(EVENTS_A_FILE);
    for number in 1..=files {
        let rotated = world.home_path(&format!("logs/policy.{number}.jsonl"));
        let mut file = BufWriter::new(File::create(if number == files { &current } else { &rotated })?);
        for id in (number - 1) * EVENTS_A_FILE..events.min(number * EVENTS_A_FILE) {
            let rest = match id % DENIAL_EVERY {
                0 => &denied[id / DENIAL_EVERY % denied.len()],
                _ => &allowed[id % allowed.len()],
            };
            writeln!(file, r#"{{"id":{},{rest}"#, id + 1)?;
        }
        // Or the kernel would write it out during the measurements.
        file.into_inner()?.sync_all()?;
    }
    Ok(())
}
