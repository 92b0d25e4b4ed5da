//! Keeps a thread awake through a rapid exchange.
//!
//! Waking a thread costs more than relaying a small message. So while messages follow each other within
//! microseconds, as they do between local programs, the thread polls instead of sleeping. Traffic with a
//! server across a network is never that rapid, and costs nothing here.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

const RAPID: Duration = Duration::from_micros(250);
/// So many rapid events in a row start the polling.
const STREAK: u8 = 8;

thread_local! {
    static LAST: Cell<(Option<Instant>, u8)> = const { Cell::new((None, 0)) };
    static POLLING: Cell<bool> = const { Cell::new(false) };
}

/// Notes a small message or a new connection.
pub fn note_event() {
    let (now, (last, streak)) = (Instant::now(), LAST.get());
    let streak = if last.is_some_and(|last| now - last < RAPID) { streak.saturating_add(1) } else { 0 };
    LAST.set((Some(now), streak));
    if streak >= STREAK && !POLLING.replace(true) {
        tokio::spawn(async {
            let mut seen = None;
            while let (Some(last), _) = LAST.get()
                && last.elapsed() < RAPID
            {
                // With nothing new, the program that we wait for may need this very core.
                if seen.replace(last) == Some(last) {
                    std::thread::yield_now();
                }
                tokio::task::yield_now().await;
            }
            POLLING.set(false);
        });
    }
}
