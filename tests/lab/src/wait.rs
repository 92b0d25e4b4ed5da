//! Bounded waiting.

use std::time::{Duration, Instant};

/// How long any one step may take. It is generous, since it only ever bounds a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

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
    let start = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        let pause = start.elapsed() / 20;
        std::thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
}
