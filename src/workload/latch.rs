//! A flag that is set once, and that tasks can wait for.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::sync::Notify;

#[derive(Debug, Default)]
pub struct Latch {
    set: AtomicBool,
    waiters: Notify,
}

impl Latch {
    /// True for the call that set it.
    pub fn set(&self) -> bool {
        let first = !self.set.swap(true, SeqCst);
        self.waiters.notify_waiters();
        first
    }

    pub fn is_set(&self) -> bool {
        self.set.load(SeqCst)
    }

    pub async fn wait(&self) {
        // `notify_waiters` reaches a `Notified` from its creation on, so no call to `set` falls in between.
        let notified = self.waiters.notified();
        if !self.is_set() {
            notified.await;
        }
    }
}
