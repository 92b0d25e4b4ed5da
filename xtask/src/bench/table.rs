//! Markdown tables, with our ratio to the best peer and to the baseline.

use std::collections::BTreeSet;
use std::fmt;

use super::rounds::Outcome;

#[derive(Clone, Copy)]
pub enum Better {
    Higher,
    Lower,
}

/// The first column is ours. The second may be a baseline, and the others are peers.
pub struct Table {
    title: String,
    columns: Vec<String>,
    has_baseline: bool,
    rows: Vec<Vec<String>>,
    failures: BTreeSet<String>,
}

impl Table {
    pub fn new(title: &str, columns: &[&str]) -> Self {
        let columns = columns.iter().map(|name| name.to_string()).collect();
        Self { title: title.into(), columns, has_baseline: false, rows: vec![], failures: BTreeSet::new() }
    }

    pub fn with_baseline(title: &str, columns: &[&str]) -> Self {
        Self { has_baseline: true, ..Self::new(title, columns) }
    }

    pub fn has_failure(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn row(&mut self, label: &str, better: Better, cells: &[Outcome<f64>]) {
        let mut row = vec![label.to_owned()];
        for (name, cell) in self.columns.iter().zip(cells) {
            row.push(cell.as_ref().map_or("failed".into(), |value| figure(*value)));
            self.failures.extend(cell.as_ref().err().map(|why| format!("{name} failed: {why}")));
        }
        let value = |at: usize| cells[at].as_ref().ok().copied();
        let ratio = |at: usize| {
            let (ours, theirs) = (value(0)?, value(at).filter(|theirs| *theirs > 0.0)?);
            Some(format!("{}x", figure(ours / theirs)))
        };
        if !self.peers().is_empty() {
            let peers = self.peers().filter_map(|at| Some((value(at)?, at)));
            let best = match better {
                Better::Higher => peers.max_by(|a, b| a.0.total_cmp(&b.0)),
                Better::Lower => peers.min_by(|a, b| a.0.total_cmp(&b.0)),
            };
            let text = best.and_then(|(_, at)| Some(format!("{} {}", ratio(at)?, self.columns[at])));
            row.push(text.unwrap_or_default());
        }
        if self.has_baseline {
            row.push(ratio(1).unwrap_or_default());
        }
        self.rows.push(row);
    }

    /// A row with a figure for us alone.
    pub fn own_row(&mut self, label: &str, cell: Outcome<f64>) {
        self.failures.extend(cell.as_ref().err().map(|why| format!("{label} failed: {why}")));
        self.rows.push(vec![label.into(), cell.map_or("failed".into(), figure)]);
    }

    /// A row of what each column adds to the baseline.
    pub fn row_of_excess(&mut self, label: &str, cells: &[Outcome<f64>]) {
        if let Ok(baseline) = cells[1] {
            let excess: Vec<_> =
                cells.iter().map(|cell| cell.clone().map(|value| value - baseline)).collect();
            self.row(label, Better::Lower, &excess);
        }
    }

    fn peers(&self) -> std::ops::Range<usize> {
        1 + usize::from(self.has_baseline)..self.columns.len()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut head = [&[String::new()], &self.columns[..]].concat();
        head.extend((!self.peers().is_empty()).then(|| "÷ best peer".into()));
        head.extend(self.has_baseline.then(|| format!("÷ {}", self.columns[1])));
        writeln!(
            f,
            "### {}\n\n| {} |\n|---|{}",
            self.title,
            head.join(" | "),
            "--:|".repeat(head.len() - 1)
        )?;
        for row in &self.rows {
            writeln!(f, "| {} |{}", row.join(" | "), " |".repeat(head.len() - row.len()))?;
        }
        self.failures.iter().try_for_each(|failure| writeln!(f, "\n{failure}"))
    }
}

/// Three significant digits or so, with thousands marked.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => {
            let mut text = format!("{:.0}", value.abs());
            for at in (1..text.len()).rev().skip(2).step_by(3) {
                text.insert(at, ',');
            }
            if value < 0.0 { format!("-{text}") } else { text }
        }
    }
}
