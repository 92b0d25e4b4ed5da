//! Serves a run's DNS, and logs the refused lookups that no connection follows.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UdpSocket,
    task::JoinSet,
    time::timeout,
};

use super::{
    Session,
    report::Subject,
    unfollowed::{Due, FOLLOW},
    wire::Wire,
};
use crate::{
    audit::Protocol,
    capture::{Process, abi},
    dns::Resolver,
    net::{Host, Name},
    policy::Decision,
};

/// Queries waiting for the upstream resolver, for each listener. More are dropped, and the client retries.
const MAX_WAITING: usize = 128;
/// By either transport. A real query is a few hundred bytes at most.
const MAX_QUERY: usize = 1500;

pub async fn serve_datagrams(session: Arc<Session>, socket: Arc<UdpSocket>) {
    // They end with this task, so that no late answer is noted for a run that has gone.
    let mut waiting = JoinSet::new();
    let mut buffer = vec![0; MAX_QUERY];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        super::pace::beat();
        let (session, socket, query) = (session.clone(), socket.clone(), buffer[..length].to_vec());
        let mut reply = Box::pin(async move {
            let asker = || {
                let origin = session.maps.as_ref().and_then(|maps| maps.origin(peer, abi::UDP));
                origin.map_or_else(Arc::default, |origin| session.identifier.label(origin.pid, origin.comm))
            };
            if let Some(reply) = session.answer(&query, true, asker).await {
                let _ = socket.send_to(&reply, peer).await;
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

pub async fn serve_stream(mut client: Wire) -> io::Result<()> {
    let connection = client.connection.clone();
    let patience = Duration::from_secs(30);
    while let Ok(Ok(length)) = timeout(patience, client.read_u16()).await
        && usize::from(length) <= MAX_QUERY
    {
        let mut query = vec![0; length.into()];
        timeout(patience, client.read_exact(&mut query)).await??;
        let reply = connection
            .session
            .answer(&query, false, || connection.process.clone())
            .await
            .ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
    Ok(())
}

pub async fn watch_unfollowed(session: Arc<Session>) {
    loop {
        session.lookup_refused.notified().await;
        while !session.unfollowed.lock().is_empty() {
            tokio::time::sleep(FOLLOW / 4).await;
            session.report_unfollowed(false);
        }
    }
}

impl Session {
    /// Notes that a connection to the host is being logged, which says more than its lookup would.
    pub(super) fn followed(&self, host: &Host) {
        if let Host::Name(name) = host {
            self.unfollowed.lock().followed(name.as_str());
        }
    }

    /// The latest name for which the run was given the address, or else the address.
    pub(super) fn host_at(&self, address: IpAddr) -> Host {
        self.book.lock().names(address).first().cloned().map_or(address.into(), Host::Name)
    }

    /// Whether the run was given this real address for the name.
    pub(super) fn gave_out(&self, address: IpAddr, name: &Name) -> bool {
        !self.services.is_stand_in(address) && self.book.lock().names(address).contains(name)
    }

    pub(super) fn report_unfollowed(&self, all: bool) {
        let due = self.unfollowed.lock().take_due(all);
        due.into_iter().for_each(|due| self.report_lookups(due));
    }

    async fn answer(
        &self,
        query: &[u8],
        datagram: bool,
        asker: impl FnOnce() -> Arc<Process>,
    ) -> Option<Vec<u8>> {
        let policy = self.policy();
        let resolver = Resolver {
            network: &policy.network,
            audit: self.info.audit,
            book: &self.book,
            upstream: &self.services.upstream,
            search: &self.info.search,
        };
        let refused = |refused| {
            let process = asker();
            let no_room = self.unfollowed.lock().note(refused, process);
            match no_room {
                Some(due) => self.report_lookups(due),
                None => self.lookup_refused.notify_one(),
            }
        };
        resolver.answer(query, datagram, refused).await
    }

    fn report_lookups(&self, Due { name, process, decision, count }: Due) {
        let host = name.parse().ok();
        // Nobody is asked about a lookup: it was refused.
        let decision = if decision.outcome.passes() { decision } else { Decision::denied(decision.reason) };
        for _ in 0..count {
            self.record(&process, Subject::new(host.as_ref().ok_or(&*name), 0, Protocol::Dns), &decision);
        }
    }
}
