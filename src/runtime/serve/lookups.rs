//! Serves a run's DNS, and logs the refused lookups that no connection follows.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    io::{AsyncReadExt, Interest},
    net::UdpSocket,
    sync::Notify,
    task::JoinSet,
    time::timeout,
};

use crate::{
    authorize::{
        Authorizer,
        record::{self, Subject},
    },
    capture::{Capture, Process},
    dns::{Refused, Responder},
    net::Protocol,
    os::{Traced, datagram},
    policy::Decision,
    proxy::{Socket, busy_poll},
    workload::{Connection, DueLookups, FOLLOW_WINDOW, Workload},
};

/// Queries waiting for the host's resolver, for each listener. More are dropped, and the client retries.
const MAX_WAITING: usize = 128;
/// By either transport. A real query is a few hundred bytes at most.
const MAX_QUERY: usize = 1500;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct DnsServer {
    workload: Arc<Workload>,
    authorizer: Arc<Authorizer>,
    capture: Arc<dyn Capture>,
    lookup_refused: Notify,
}

impl DnsServer {
    pub fn new(
        workload: &Arc<Workload>,
        authorizer: &Arc<Authorizer>,
        capture: &Arc<dyn Capture>,
    ) -> Arc<Self> {
        let (workload, authorizer, capture) = (workload.clone(), authorizer.clone(), capture.clone());
        Arc::new(Self { workload, authorizer, capture, lookup_refused: Notify::new() })
    }

    pub async fn serve_datagrams(self: Arc<Self>, socket: Arc<UdpSocket>) {
        // They end with this task, so that no late answer is noted for a run that has gone.
        let mut waiting = JoinSet::new();
        let mut buffer = vec![0; MAX_QUERY];
        while let Some((length, ends)) = socket
            .async_io(Interest::READABLE, || datagram::receive(&*socket, &mut buffer))
            .await
            .traced("receiving a DNS query")
        {
            busy_poll::note_event();
            let (server, socket, query) = (self.clone(), socket.clone(), buffer[..length].to_vec());
            let mut reply = Box::pin(async move {
                if let Some(reply) = server.answer(&query, true, || server.asker(ends.peer)).await {
                    socket
                        .async_io(Interest::WRITABLE, || datagram::reply(&*socket, &reply, ends))
                        .await
                        .traced("sending a DNS response");
                }
            });
            // Most answers need no wait, and so no task.
            if tokio::task::unconstrained(&mut reply).now_or_never().is_none() {
                while waiting.try_join_next().is_some() {}
                if waiting.len() < MAX_WAITING {
                    waiting.spawn(reply);
                }
            }
        }
    }

    pub async fn serve_stream(&self, connection: &Connection, mut client: Socket) {
        let serve = async {
            while let Ok(Ok(length)) = timeout(IDLE_TIMEOUT, client.read_u16()).await
                && usize::from(length) <= MAX_QUERY
            {
                let mut query = vec![0; length.into()];
                timeout(IDLE_TIMEOUT, client.read_exact(&mut query)).await??;
                let reply = self.answer(&query, false, || async { connection.process().clone() }).await;
                let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
                client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
            }
            io::Result::Ok(())
        };
        serve.await.traced("serving DNS over TCP");
    }

    pub async fn log_refused_lookups(self: Arc<Self>) {
        loop {
            self.lookup_refused.notified().await;
            while !self.workload.refused_lookups.lock().is_empty() {
                tokio::time::sleep(FOLLOW_WINDOW / 4).await;
                self.log_due(false);
            }
        }
    }

    /// Logs the refused lookups that have waited long enough for a connection, or `all`.
    pub fn log_due(&self, all: bool) {
        let due = self.workload.refused_lookups.lock().take_due(all);
        due.into_iter().for_each(|due| self.log(due));
    }

    async fn answer<F: Future<Output = Arc<Process>>>(
        &self,
        query: &[u8],
        datagram: bool,
        asker: impl FnOnce() -> F,
    ) -> Option<Vec<u8>> {
        let (workload, policy) = (&self.workload, self.workload.policy());
        let responder = Responder {
            network: &policy.network,
            audit: workload.info.audit,
            names: &workload.names,
            resolver: &self.authorizer.resolver,
            search: &workload.info.search,
        };
        responder.answer(query, datagram, |refused| async { self.note_refused(refused, asker().await) }).await
    }

    async fn asker(&self, peer: SocketAddr) -> Arc<Process> {
        self.workload.label(self.capture.query_sender(peer).identify(&self.capture).await).await
    }

    fn note_refused(&self, refused: Refused, process: Arc<Process>) {
        let no_room = self.workload.refused_lookups.lock().note(refused, process);
        match no_room {
            Some(due) => self.log(due),
            None => self.lookup_refused.notify_one(),
        }
    }

    fn log(&self, DueLookups { name, process, decision, count }: DueLookups) {
        let host = name.parse().ok();
        // Nobody is asked about a lookup: it was refused.
        let decision = if decision.outcome.passes() { decision } else { Decision::denied(decision.reason) };
        for _ in 0..count {
            let subject = Subject::new(host.as_ref().ok_or(&*name), 0, Protocol::Dns);
            record::decision(&self.workload, &process, subject, &decision);
        }
    }
}
