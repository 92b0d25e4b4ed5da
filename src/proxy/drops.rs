//! Logs the packets that the kernel dropped, and counts what it had no room to tell.

use std::{io, os::fd::AsFd, sync::Arc};

use super::{Session, report::Subject};
use crate::{
    audit::Event,
    os::raw,
    policy::{Builtin, Outcome, Reason},
};

pub fn watch(session: Arc<Session>) -> io::Result<impl Future<Output = ()>> {
    let ring =
        session.drops.lock().as_ref().ok_or(io::ErrorKind::InvalidInput)?.as_fd().try_clone_to_owned()?;
    let ring = raw::watch_input(ring)?;
    Ok(async move {
        while let Ok(mut ready) = ring.readable().await {
            ready.clear_ready();
            while session.report_drops() {
                tokio::task::yield_now().await;
            }
        }
    })
}

impl Session {
    /// Logs a batch of the packets that the kernel dropped. True if there may be more.
    pub(super) fn report_drops(&self) -> bool {
        let mut drops = self.drops.lock();
        let Some(drops) = drops.as_mut() else { return false };
        const TOO_FAST: &str = "drops packets faster than they can be listed";
        self.report_lost(drops.take_lost(), TOO_FAST);
        for _ in 0..256 {
            let Some(origin) = drops.take() else {
                self.report_lost(drops.take_lost(), TOO_FAST);
                return false;
            };
            let host = self.host_at(origin.destination.ip());
            self.followed(&host);
            let subject = Subject::new(Ok(&host), origin.destination.port(), origin.protocol);
            self.deny(
                &self.identifier.label(origin.pid, origin.comm),
                subject,
                Reason::Builtin(Builtin::NOT_TCP),
            );
        }
        true
    }

    /// Counts denials of which nothing else is known.
    pub(super) fn report_lost(&self, count: u64, why: &str) {
        if count > 0 {
            self.tally.lock().others += count;
            self.services.note_fault("ebpf", format!("run {} {why}", self.info.id));
            let (run, sandbox) = (self.info.id.clone(), self.info.sandbox.to_string());
            self.services.audit.overflow(&Event {
                run,
                sandbox,
                count,
                decision: Some(Outcome::Deny),
                ..Event::default()
            });
        }
    }
}
