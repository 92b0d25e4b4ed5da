//! Logs the packets that the kernel dropped, and counts those that it had no room to tell of.

use std::{collections::HashMap, io, sync::Arc};

use super::loopback;
use crate::{
    audit::Part,
    authorize::{
        Authorizer,
        record::{self, Subject},
    },
    capture::Capture,
    net::Protocol,
    os,
    policy::{Builtin, Reason},
    workload::{RunKind, Workload},
};

const BATCH: usize = 256;

pub struct DropReporter {
    workload: Arc<Workload>,
    authorizer: Arc<Authorizer>,
    capture: Arc<dyn Capture>,
    /// Held through a batch, so that a run's summary waits for one that is under way.
    reporting: parking_lot::Mutex<()>,
}

impl DropReporter {
    pub fn new(
        workload: &Arc<Workload>,
        authorizer: &Arc<Authorizer>,
        capture: &Arc<dyn Capture>,
    ) -> Arc<Self> {
        Arc::new(Self {
            workload: workload.clone(),
            authorizer: authorizer.clone(),
            capture: capture.clone(),
            reporting: Default::default(),
        })
    }

    pub fn watch(self: Arc<Self>) -> io::Result<impl Future<Output = ()>> {
        let signal = os::raw::watch_input(self.capture.drop_signal()?)?;
        Ok(async move {
            while let Ok(mut ready) = signal.readable().await {
                ready.clear_ready();
                let batch = |reporter: Arc<Self>| os::unblock(move || reporter.report_batch());
                while batch(self.clone()).await {}
            }
        })
    }

    /// It takes more than the kernel can hold, yet ends even if the run goes on sending.
    pub fn report_outstanding(&self) {
        (0..8).all(|_| self.report_batch());
    }

    /// It may block, to read /proc. True if there may be more.
    fn report_batch(&self) -> bool {
        let (workload, _reporting) = (&self.workload, self.reporting.lock());
        // Without eBPF, finding a sender takes a search, and a flood has few senders.
        let (mut reported, mut senders) = (0, HashMap::new());
        for origin in std::iter::from_fn(|| self.capture.next_drop()).take(BATCH) {
            reported += 1;
            // Only a container has routes by which TCP could leave. A run's has found no server inside.
            if origin.protocol == Protocol::Tcp && workload.info.kind == RunKind::Command {
                loopback::report_refusal(workload, &self.authorizer, origin.destination);
                continue;
            }
            let host = workload.names.lock().host_at(origin.destination.ip());
            record::connection_follows_lookup(workload, &host);
            let subject = Subject::new(Ok(&host), origin.destination.port(), origin.protocol);
            let sender = senders.entry(origin.sender).or_insert_with(|| self.capture.identify(origin.sender));
            record::deny(
                workload,
                &workload.identifier.label(*sender),
                subject,
                Reason::Builtin(Builtin::NOT_TCP),
            );
        }
        report_lost(workload, self.capture.take_lost_drops(), "drops packets faster than they can be listed");
        reported == BATCH
    }
}

/// Counts denials of which nothing else is known.
pub fn report_lost(workload: &Workload, count: u64, why: &str) {
    if count > 0 {
        workload.audit.faults.note(Part::Ebpf, format!("run {} {why}", workload.info.id));
        record::unlisted_denials(workload, count);
    }
}
