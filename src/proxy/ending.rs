//! Sees out what a run's programs left on its way when they ended.
//!
//! The kernel would deliver what a program wrote before it exited, so the gateway must too.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    time::{Duration, Instant},
};

use super::Session;

/// How long to wait for a server that takes nothing more.
const STALLED: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(10);
const STEP: Duration = Duration::from_millis(1);

impl Session {
    /// Blocks until what the run sent has been judged and passed on. Does nothing while its cgroup exists.
    /// The run must still be served, and be told of reloads.
    pub fn see_out(self: &Arc<Self>) {
        if self.info.cgroup_folder.exists() {
            return;
        }
        let (session, (done, wait)) = (self.clone(), mpsc::channel::<()>());
        // On the thread that listens, no connection is ever between the listener and the register.
        self.crew.listener().spawn(async move {
            session.drain().await;
            drop(done);
        });
        let _ = wait.recv_timeout(LONGEST + STALLED);
    }

    async fn drain(&self) {
        let Some(inlets) = self.inlets.get() else { return };
        let started = Instant::now();
        let (mut progress, mut moved) = ((0, 0), started);
        while moved.elapsed() < STALLED && started.elapsed() < LONGEST {
            let now = self.undelivered();
            if now.0 == 0 && !inlets.have_input() {
                break;
            } else if now != progress {
                (progress, moved) = (now, Instant::now());
            }
            tokio::time::sleep(STEP).await;
        }
        // A connection that is cut short writes its line as it goes.
        while self.connection_count() > 0 && started.elapsed() < LONGEST {
            self.close(None);
            tokio::time::sleep(STEP).await;
        }
    }

    /// How many connections still hold something of their client's, and how much they have passed on.
    fn undelivered(&self) -> (usize, u64) {
        let mut open = self.live();
        open.retain(|connection| !connection.delivered.load(Relaxed));
        (open.len(), open.iter().map(|connection| connection.traffic.sent.load(Relaxed)).sum())
    }
}
