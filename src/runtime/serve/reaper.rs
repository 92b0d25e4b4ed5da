//! Finds the connections whose clients have gone, and ends those that can no longer deliver what was written.
//!
//! Outside a sandbox, the kernel goes on sending what a program wrote before it exited, and gives up on a server
//! that takes nothing. The gateway stands in the kernel's place, so it does the same.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    authorize::record,
    os::Traced,
    workload::{Connection, Workload},
};

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a server may take nothing of what a client has left behind.
const STALL_LIMIT: Duration = Duration::from_secs(10);
/// Connections looked at before other tasks get a turn.
const BATCH: usize = 256;

pub async fn watch(workload: Arc<Workload>) {
    // By connection: its progress, and since when that has stood still.
    let mut orphans: HashMap<usize, (_, Instant)> = HashMap::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let earlier = std::mem::take(&mut orphans);
        for batch in workload.connections().chunks(BATCH) {
            check_clients(batch);
            for connection in batch.iter().filter(|connection| connection.client_gone.is_set()) {
                let progress = connection.upload_progress();
                let since = earlier.get(&connection.id()).filter(|(before, _)| *before == progress);
                let since = since.map_or_else(Instant::now, |(_, since)| *since);
                orphans.insert(connection.id(), (progress, since));
                if since.elapsed() >= STALL_LIMIT {
                    give_up(connection);
                }
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Waits for the connections of a run whose programs have all exited. `watch` must be running, to bound the wait.
pub async fn drain(workload: &Workload, has_pending: impl Fn() -> bool) {
    let mut pause = Duration::from_millis(1);
    // Gives the connections that are ready their turn first, which spares most runs the sleep.
    tokio::task::yield_now().await;
    while has_pending() || workload.connection_count() > 0 {
        workload.connections().iter().for_each(|connection| _ = connection.client_gone.set());
        tokio::time::sleep(pause).await;
        pause = (pause + pause / 4).min(Duration::from_millis(50));
    }
}

/// Only a socket with input that nobody reads, or with a FIN, can have lost its client unnoticed.
fn check_clients(connections: &[Arc<Connection>]) {
    let sockets: Vec<_> =
        connections.iter().filter_map(|connection| Some((connection, connection.client()?))).collect();
    let mut polled: Vec<_> =
        sockets.iter().map(|(_, socket)| PollFd::new(socket, PollFlags::IN | PollFlags::RDHUP)).collect();
    poll(&mut polled, Some(&Timespec::default())).traced("polling clients");
    for ((connection, _), _) in sockets.iter().zip(&polled).filter(|(_, polled)| !polled.revents().is_empty())
    {
        connection.check_client_gone();
    }
}

fn give_up(connection: &Connection) {
    let why = format!("the server took nothing for {} s", STALL_LIMIT.as_secs());
    let mut targets: BTreeSet<_> =
        connection.accesses.lock().iter().map(|access| access.request.target().clone()).collect();
    targets.extend(connection.last_target.lock().take().filter(|_| targets.is_empty()));
    targets.iter().for_each(|target| record::undelivered(connection, target, &why));
    connection.abort();
}
