//! What `run` tells its user when the run has ended.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::net::{Host, Protocol};

/// Distinct destinations in each list.
const MAX_LISTED: usize = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The most frequent first.
    pub denials: Vec<Denial>,
    /// Denials to destinations beyond the list.
    pub others: u64,
    /// Connections, not lookups.
    pub audited: u64,
    /// Destinations that did not get all that a program wrote before it exited, each with the reason.
    #[serde(default)]
    pub undelivered: Vec<(String, String)>,
    /// One gateway did not see the run from start to end. Only the run can know.
    #[serde(skip)]
    pub partial: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Denial {
    pub destination: String,
    pub rule: String,
    pub hint: String,
    pub count: u64,
}

/// A host, or text that is not a valid one, with a port and a protocol.
type Destination = (Result<Host, String>, u16, Protocol);

/// Gathers a `Summary`.
#[derive(Default)]
pub struct Tally {
    denials: HashMap<Destination, Denial>,
    pub others: u64,
    pub audited: u64,
    undelivered: Vec<(String, String)>,
}

impl Summary {
    pub fn denied(&self) -> u64 {
        self.others + self.denials.iter().map(|denial| denial.count).sum::<u64>()
    }
}

impl Tally {
    /// `first` describes the denial, if it is the first to this destination.
    pub fn add_denial(&mut self, destination: Destination, first: impl FnOnce() -> Denial) {
        if let Some(denial) = self.denials.get_mut(&destination) {
            denial.count += 1;
        } else if self.denials.len() < MAX_LISTED {
            self.denials.insert(destination, first());
        } else {
            self.others += 1;
        }
    }

    pub fn add_undelivered(&mut self, destination: String, why: String) {
        if self.undelivered.len() < MAX_LISTED
            && self.undelivered.iter().all(|(other, _)| *other != destination)
        {
            self.undelivered.push((destination, why));
        }
    }

    pub fn summary(&self) -> Summary {
        let mut denials: Vec<_> = self.denials.values().cloned().collect();
        denials.sort_by(|a, b| (b.count, &a.destination).cmp(&(a.count, &b.destination)));
        let undelivered = self.undelivered.clone();
        Summary { denials, others: self.others, audited: self.audited, undelivered, partial: false }
    }
}
