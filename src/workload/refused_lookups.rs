//! Holds back the log lines of refused DNS lookups. Most are followed by a connection, whose line says more.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use hickory_proto::rr::RecordType;

use crate::{capture::Process, dns::Refused, policy::Decision};

/// How long a connection has to follow its lookup.
pub const FOLLOW_WINDOW: Duration = Duration::from_millis(700);
const MAX_NAMES: usize = 1024;

#[derive(Default)]
pub struct RefusedLookups(HashMap<String, Entry>);

/// Lookups that are to be logged.
pub struct DueLookups {
    pub name: String,
    pub process: Arc<Process>,
    pub decision: Decision,
    pub count: u64,
}

struct Entry {
    process: Arc<Process>,
    decision: Decision,
    /// Queries for A, for AAAA and for the rest. One lookup may ask one of each.
    asked: [u64; 3],
    /// How many of the lookups have been followed or logged.
    settled: u64,
    /// How many there had been at a moment, which are due `FOLLOW_WINDOW` after it.
    mark: (u64, Instant),
}

impl RefusedLookups {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hands the lookup back if there is no room for it to wait.
    pub fn note(
        &mut self,
        Refused { name, kind, decision }: Refused,
        process: Arc<Process>,
    ) -> Option<DueLookups> {
        if self.0.len() >= MAX_NAMES && !self.0.contains_key(&name) {
            return Some(DueLookups { name, process, decision, count: 1 });
        }
        let earlier = self.0.remove(&name).map(|entry| (entry.asked, entry.settled, entry.mark));
        let (mut asked, settled, mark) = earlier.unwrap_or(([0; 3], 0, (1, Instant::now())));
        asked[[RecordType::A, RecordType::AAAA].iter().position(|known| *known == kind).unwrap_or(2)] += 1;
        self.0.insert(name, Entry { process, decision, asked, settled, mark });
        None
    }

    pub fn followed(&mut self, name: &str) {
        if let Some(entry) = self.0.get_mut(name) {
            entry.settled = entry.lookups().min(entry.settled + 1);
        }
    }

    /// Those that have waited long enough, or `all`.
    pub fn take_due(&mut self, all: bool) -> Vec<DueLookups> {
        let mut due = Vec::new();
        self.0.retain(|name, entry| {
            if !all && entry.mark.1.elapsed() < FOLLOW_WINDOW {
                return true;
            }
            let waited = if all { entry.lookups() } else { entry.mark.0 };
            let count = waited.saturating_sub(entry.settled);
            if count > 0 {
                let (process, decision) = (entry.process.clone(), entry.decision.clone());
                due.push(DueLookups { name: name.clone(), process, decision, count });
            }
            (entry.settled, entry.mark) = (entry.settled + count, (entry.lookups(), Instant::now()));
            entry.lookups() > waited
        });
        due
    }
}

impl Entry {
    fn lookups(&self) -> u64 {
        self.asked.into_iter().fold(0, u64::max)
    }
}
