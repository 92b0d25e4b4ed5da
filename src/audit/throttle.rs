//! Folds repeats into counts, and holds each run to its rate. No decision goes uncounted.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{Event, Payload};
use crate::policy::Outcome;

const WINDOW: Duration = Duration::from_secs(1);
/// A run may spend this many seconds' worth of events at once.
const BURST_SECONDS: f64 = 40.0;

pub struct Throttle {
    rate: f64,
    windows: HashMap<u64, Window>,
    /// One for each run and outcome, so that allowed traffic can't crowd out a denial.
    budgets: HashMap<(String, Option<Outcome>), Budget>,
    /// Ready to be written.
    pub queue: Vec<Event>,
}

/// `event.count` is the number of repeats not yet written.
struct Window {
    event: Event,
    opened: Instant,
}

struct Budget {
    events: f64,
    filled: Instant,
    overflow: Option<Window>,
}

impl Throttle {
    pub fn new(events_per_second: u32) -> Self {
        Self {
            rate: events_per_second.into(),
            windows: HashMap::new(),
            budgets: HashMap::new(),
            queue: Vec::new(),
        }
    }

    /// Whether the writer has anything to wait for.
    pub fn is_idle(&self) -> bool {
        self.windows.is_empty() && self.budgets.values().all(|budget| budget.overflow.is_none())
    }

    /// Counts a decision that is like one of the last second, or else makes its event. True if it was new.
    pub fn record(&mut self, key: u64, make: impl FnOnce() -> Event) -> bool {
        if let Some(window) = self.windows.get_mut(&key) {
            window.event.count += 1;
            return false;
        }
        let (event, now) = (make(), Instant::now());
        if self.spend(&event, now) {
            self.windows.insert(key, Window { event: event.repeated(0), opened: now });
            self.queue.push(event);
        }
        true
    }

    /// Queues the counts that are due at `now`, and all those of the runs that `early` accepts.
    pub fn expire(&mut self, now: Instant, early: impl Fn(&str) -> bool) {
        let due = |window: &Window| now.duration_since(window.opened) >= WINDOW || early(&window.event.run);
        let closed: Vec<_> = self.windows.extract_if(|_, window| due(window)).collect();
        for (key, Window { event, .. }) in closed.into_iter().filter(|(_, window)| window.event.count > 0) {
            if self.spend(&event, now) {
                self.queue.push(Event { time: Timestamp::now(), ..event.clone() });
                self.windows.insert(key, Window { event: Event { count: 0, ..event }, opened: now });
            }
        }
        for budget in self.budgets.values_mut() {
            if let Some(Window { event, .. }) = budget.overflow.take_if(|window| due(window)) {
                let outcome = event.outcome();
                let kind = outcome.map_or("errors".into(), |outcome| format!("{outcome} decisions"));
                let message = format!("{} more {kind}, past this run's log rate", event.count);
                let payload = Payload::Overflow { outcome, message, error: String::new() };
                self.queue.push(Event { payload, time: Timestamp::now(), ..event });
            }
        }
        self.budgets.retain(|_, budget| {
            budget.overflow.is_some() || now.duration_since(budget.filled).as_secs_f64() < BURST_SECONDS
        });
    }

    pub fn overflow(&mut self, event: &Event, now: Instant) {
        self.budget(event, now)
            .overflow
            .get_or_insert_with(|| Window { event: event.repeated(0), opened: now })
            .event
            .count += event.count;
    }

    fn spend(&mut self, event: &Event, now: Instant) -> bool {
        let budget = self.budget(event, now);
        let affordable = budget.events >= 1.0;
        if affordable {
            budget.events -= 1.0;
        } else {
            self.overflow(event, now);
        }
        affordable
    }

    fn budget(&mut self, event: &Event, now: Instant) -> &mut Budget {
        let (key, burst) = ((event.run.clone(), event.outcome()), self.rate * BURST_SECONDS);
        let budget = self.budgets.entry(key).or_insert(Budget { events: burst, filled: now, overflow: None });
        budget.events =
            burst.min(budget.events + now.duration_since(budget.filled).as_secs_f64() * self.rate);
        budget.filled = now;
        budget
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_in_full_and_written_in_part() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut throttle = Throttle::new(1);
        let event = |run: &str| crate::audit::tests::denial("a.example").in_run(run, "");
        for _ in 0..20_000 {
            throttle.record(rng.u64(..500), || event("flood"));
        }
        throttle.record(999, || event("quiet"));
        assert_eq!(throttle.queue.last().unwrap().run, "quiet");
        throttle.expire(Instant::now(), |_| true);
        assert_eq!(throttle.queue.iter().map(|event| event.count).sum::<u64>(), 20_001);
        assert!(
            throttle.queue.len() < 100
                && throttle.queue.iter().any(|event| matches!(event.payload, Payload::Overflow { .. }))
        );
    }
}
