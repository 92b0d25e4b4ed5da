//! Running totals over the events, for the dashboard and the metrics.

use std::collections::BTreeMap;

use lru::LruCache;

use super::Event;
use crate::policy::Outcome;

const MAX_BLOCKED: usize = 2000;

pub struct Stats {
    /// Since the gateway started, by sandbox.
    pub totals: BTreeMap<(String, Outcome), u64>,
    /// By the minute since 1970, for a day.
    pub timeline: BTreeMap<i64, BTreeMap<Outcome, u64>>,
    /// By sandbox and destination: the latest denial, with the count of all.
    pub blocked: LruCache<(String, String), Event>,
}

impl Default for Stats {
    fn default() -> Self {
        Self { totals: BTreeMap::new(), timeline: BTreeMap::new(), blocked: LruCache::unbounded() }
    }
}

impl Stats {
    pub fn add(&mut self, event: &Event) {
        let Some(outcome) = event.outcome() else { return };
        *self.totals.entry((event.sandbox.clone(), outcome)).or_default() += event.count;
        let minute = event.time.as_second() / 60;
        // The clock has been set back, and minutes that are yet to come would push out the real ones.
        self.timeline.split_off(&(minute + 10));
        *self.timeline.entry(minute).or_default().entry(outcome).or_default() += event.count;
        if self.timeline.len() > 24 * 60 {
            self.timeline.pop_first();
        }
        if let (Some((attempt, _)), Outcome::Deny) = (event.decision(), outcome) {
            let key = (event.sandbox.clone(), attempt.destination());
            let count = event.count + self.blocked.peek(&key).map_or(0, |earlier| earlier.count);
            self.blocked.put(key, event.repeated(count));
        }
        // A flood of names seen once must not push out the ones that recur.
        if self.blocked.len() > MAX_BLOCKED {
            let rarest = self
                .blocked
                .iter()
                .rev()
                .take(8)
                .min_by_key(|(_, event)| event.count)
                .map(|(key, _)| key.clone());
            rarest.and_then(|key| self.blocked.pop(&key));
        }
    }
}
