//! A load generator that waits for orders, with whatever it goes through.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lab::{Cmd, Process};

use super::machine::cpu_during;
use super::rounds::{Outcome, column};
use super::table::{Better, Table};
use super::world::NAME;

pub struct Client {
    pub process: Process,
    /// The peer, if the client does not run inside it.
    pub proxy: Option<Process>,
}

/// Steps a second, the 99th percentile of a step, and the machine's CPU for each step; times in seconds.
pub type Pace = [f64; 3];

impl Client {
    /// The command line of a load generator that takes this route.
    pub fn line(route: &str) -> String {
        format!("./load client {NAME} {route}")
    }

    pub fn start(command: Cmd, proxy: Option<Process>) -> Self {
        let mut process = command.spawn();
        process.expect("ready\n");
        Self { process, proxy }
    }

    pub fn order<const N: usize>(&mut self, order: &str) -> Result<[f64; N]> {
        self.process.send(order);
        self.answer().with_context(|| format!("`{order}`"))
    }

    pub fn answer<const N: usize>(&mut self) -> Result<[f64; N]> {
        let answer = self.process.line();
        let figures: Option<Vec<f64>> = answer.split(' ').map(|word| word.parse().ok()).collect();
        figures.and_then(|figures| figures.try_into().ok()).ok_or_else(|| anyhow!(answer))
    }

    /// Gives an order that is answered with steps, seconds and p99.
    pub fn pace(&mut self, order: &str) -> Result<Pace> {
        let ([steps, seconds, p99], cpu) = cpu_during(|| self.order(order))?;
        // What a path does to tidy up must not fall in the next one's turn.
        std::thread::sleep(Duration::from_millis(15));
        Ok([steps / seconds, p99, cpu / steps])
    }
}

/// The rows for work that comes in small steps.
pub fn pace_rows(table: &mut Table, work: &str, paces: &[Outcome<Pace>]) {
    table.row(&format!("**{work}**, a second"), Better::Higher, &column(paces, 0, 1.0));
    table.row("p99, µs", Better::Lower, &column(paces, 1, 1e6));
    table.row("CPU for each, µs", Better::Lower, &column(paces, 2, 1e6));
}

/// "1 stream", "8 streams".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
