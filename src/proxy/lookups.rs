//! Serves a run's DNS, and logs the refused lookups that no connection follows.

use std::{
    collections::HashMap,
    io,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UdpSocket,
    sync::Semaphore,
    time::timeout,
};

use super::{Session, report::Subject, wire::Wire};
use crate::{
    audit::Protocol,
    capture::{Process, abi},
    dns::{Refused, Resolver},
    net::{Host, Name},
    policy::Decision,
};

/// How long a connection has to follow its lookup.
const FOLLOW: Duration = Duration::from_millis(700);
const MAX_UNFOLLOWED: usize = 1024;
/// Queries waiting for the upstream resolver, for each listener. More are dropped, and the client retries.
const MAX_WAITING: usize = 128;

/// By name. `None` marks one that a connection has just followed, whose other queries may come late.
pub type Unfollowed = HashMap<String, (Instant, Option<(Arc<Process>, Decision)>)>;

pub async fn serve_datagrams(session: Arc<Session>, socket: UdpSocket) {
    let (socket, waiting) = (Arc::new(socket), Arc::new(Semaphore::new(MAX_WAITING)));
    let mut buffer = vec![0; 1500];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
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
        if tokio::task::unconstrained(&mut reply).now_or_never().is_none()
            && let Ok(place) = waiting.clone().try_acquire_owned()
        {
            tokio::spawn(reply.map(|()| drop(place)));
        }
    }
}

pub async fn serve_stream(mut client: Wire) -> io::Result<()> {
    let connection = client.connection.clone();
    let patience = Duration::from_secs(30);
    while let Ok(Ok(length)) = timeout(patience, client.read_u16()).await {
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
        if let Host::Name(name) = host
            && let Some((_, pending)) = self.unfollowed.lock().get_mut(name.as_str())
        {
            *pending = None;
        }
    }

    /// Whether the run was given this real address for the name.
    pub(super) fn gave_out(&self, address: IpAddr, name: &Name) -> bool {
        let stand_in = matches!(address, IpAddr::V4(v4) if self.services.settings.stand_ins.contains(&v4));
        !stand_in && self.book.lock().names(address).contains(name)
    }

    pub(super) fn report_unfollowed(&self, all: bool) {
        let due: Vec<_> =
            self.unfollowed.lock().extract_if(|_, (at, _)| all || at.elapsed() > FOLLOW).collect();
        for (name, (_, pending)) in due {
            pending.inspect(|(process, decision)| self.report_lookup(process, &name, decision));
        }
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
            proxied: false,
        };
        let refused = |Refused { name, decision }| {
            let (process, mut unfollowed) = (asker(), self.unfollowed.lock());
            if unfollowed.len() < MAX_UNFOLLOWED {
                unfollowed.entry(name).or_insert((Instant::now(), Some((process, decision))));
                self.lookup_refused.notify_one();
            } else if !unfollowed.contains_key(&name) {
                self.report_lookup(&process, &name, &decision);
            }
        };
        resolver.answer(query, datagram, refused).await
    }

    fn report_lookup(&self, process: &Process, name: &str, decision: &Decision) {
        let host = name.parse().ok();
        // Nobody is asked about a lookup: it was refused.
        let denied = Decision::denied(decision.reason.clone());
        let subject = Subject::new(host.as_ref().ok_or(name), 0, Protocol::Dns);
        self.record(process, subject, if decision.outcome.passes() { decision } else { &denied });
    }
}
