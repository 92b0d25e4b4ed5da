//! Bounded waiting.

use std::time::{Duration, Instant};

/// How long any one step may take. It is generous, since it only ever bounds a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Stretches a bound by `LAB_SLOWNESS`, which an emulated machine sets.
pub(crate) fn stretch(limit: Duration) -> Duration {
    limit * std::env::var("LAB_SLOWNESS").map_or(1, |factor| factor.parse().expect("a whole number"))
}

/// Waits until the condition holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until the probe finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE / 2, probe) {
        Some(found) => found,
        None => panic!("gave up waiting until {what}"),
    }
}

pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let (start, limit) = (Instant::now(), stretch(limit));
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        let pause = start.elapsed() / 20;
        std::thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
}
