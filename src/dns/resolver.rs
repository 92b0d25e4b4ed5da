//! Looks names up as the host would: in /etc/hosts, then by the servers and search list of /etc/resolv.conf.

use std::{
    fs, io,
    net::IpAddr,
    num::NonZero,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{Either, select};
use hickory_proto::{
    op::ResponseCode::{NXDomain, NoError, ServFail},
    rr::{
        RData,
        RecordType::{self, A, AAAA},
    },
};
use lru::LruCache;
use parking_lot::Mutex;

use super::{
    Hosts, ResolvConf,
    cache::{Answer, Cache},
    forwarder,
};
use crate::{
    audit::{Faults, Part},
    net::Name,
    os::{self, paths::Stamp},
};

/// How long a connection waits for IPv6 addresses once it has IPv4 ones. Some resolvers never answer for IPv6.
const IPV6_WAIT: Duration = Duration::from_millis(100);
/// After a wait in vain, how long connections to that name don't wait.
const IPV6_RETRY: Duration = Duration::from_secs(30);
/// In a burst of lookups, the host's files are checked for changes this often.
const RECHECK: Duration = Duration::from_micros(250);
const FAULT_SHOWN: Duration = Duration::from_secs(60);

pub struct Resolver {
    /// The gateway dials through another proxy, so the host may well be unable to resolve outside names.
    pub proxied: bool,
    system: Mutex<Option<Arc<System>>>,
    /// Held while the files are read, so that many lookups read them once.
    reading: tokio::sync::Mutex<()>,
    /// When a connection last waited in vain for a name's IPv6 addresses.
    ipv6_missed: Mutex<LruCache<Name, Instant>>,
    faults: Arc<Faults>,
}

/// One state of the host's two files, with the answers that were got under it.
struct System {
    stamps: [Option<Stamp>; 2],
    checked: Mutex<Instant>,
    conf: ResolvConf,
    hosts: Hosts,
    /// By the name that was asked for.
    lookups: Cache,
    /// By the full name that was sent to the servers.
    queries: Cache,
}

impl Resolver {
    pub fn new(proxied: bool, faults: Arc<Faults>) -> Self {
        let ipv6_missed = Mutex::new(LruCache::new(const { NonZero::new(1024).unwrap() }));
        Self { proxied, system: Mutex::default(), reading: Default::default(), ipv6_missed, faults }
    }

    pub async fn lookup(&self, name: &Name, kind: RecordType) -> Arc<Answer> {
        match self.system().await {
            Ok(system) => self.lookup_in(&system, name, kind).await,
            Err(error) => self.failed(name, &error),
        }
    }

    /// The name's IPv4 and IPv6 addresses, interleaved.
    pub async fn addresses(&self, name: &Name) -> Result<Vec<IpAddr>, String> {
        let system = self.system().await.map_err(|error| format!("the lookup of {name} failed: {error}"))?;
        let (v4, v6) = match system.lookups.last(name, AAAA) {
            Some(v6) if v6.is_fresh() => (self.lookup_in(&system, name, A).await, Some(v6)),
            stale => {
                let (v4, v6) = Box::pin(self.both_families(&system, name)).await;
                (v4, v6.or(stale))
            }
        };
        let code = v4.code;
        match interleave([Some(v4), v6]) {
            addresses if !addresses.is_empty() => Ok(addresses),
            _ if code == ServFail => Err(format!("the lookup of {name} failed")),
            _ => Err(format!("{name} has no address")),
        }
    }

    /// What the last lookups gave, however long ago.
    pub fn known_addresses(&self, name: &Name) -> Vec<IpAddr> {
        let system = self.system.lock().clone();
        interleave([A, AAAA].map(|kind| system.as_ref()?.lookups.last(name, kind)))
    }

    /// IPv4 is always waited for, since many hosts have no other route.
    async fn both_families(&self, system: &System, name: &Name) -> (Arc<Answer>, Option<Arc<Answer>>) {
        let (v4, v6) = (pin!(self.lookup_in(system, name, A)), pin!(self.lookup_in(system, name, AAAA)));
        let missed_lately = || self.ipv6_missed.lock().get(name).is_some_and(|at| at.elapsed() < IPV6_RETRY);
        match select(v4, v6).await {
            Either::Right((v6, v4)) => (v4.await, Some(v6)),
            Either::Left((v4, v6)) if v4.records.is_empty() => (v4, Some(v6.await)),
            Either::Left((v4, _)) if missed_lately() => (v4, None),
            Either::Left((v4, v6)) => {
                let v6 = tokio::time::timeout(IPV6_WAIT, v6).await.ok();
                if v6.as_ref().is_none_or(|v6| v6.code == ServFail) {
                    self.ipv6_missed.lock().put(name.clone(), Instant::now());
                }
                (v4, v6)
            }
        }
    }

    async fn lookup_in(&self, system: &System, name: &Name, kind: RecordType) -> Arc<Answer> {
        // A name in /etc/hosts has the addresses given there, and none of the other family, as with getaddrinfo.
        match system.hosts.get(name).filter(|_| matches!(kind, A | AAAA)) {
            Some(listed) => {
                let records = listed.iter().map(|address| RData::from(*address));
                Answer::new(NoError, records.filter(|data| data.record_type() == kind).collect(), 0)
            }
            None if kind == AAAA && system.conf.no_aaaa => Answer::new(NoError, Vec::new(), 0),
            None => system.lookups.get_or_fetch(name, kind, || self.search(system, name, kind)).await,
        }
    }

    /// Tries the name under each search domain. Both address families come from the same full name.
    async fn search(&self, system: &System, name: &Name, kind: RecordType) -> Arc<Answer> {
        let mut candidates = system.conf.candidates(name).into_iter().peekable();
        let mut best = Answer::new(NXDomain, Vec::new(), 1);
        while let Some(candidate) = candidates.next() {
            let answer = self.query(system, &candidate, kind).await;
            let has_other_family = async || match kind {
                A => !self.query(system, &candidate, AAAA).await.records.is_empty(),
                AAAA => !self.query(system, &candidate, A).await.records.is_empty(),
                _ => false,
            };
            match answer.code {
                NoError if !answer.records.is_empty() => return answer,
                NoError if candidates.peek().is_some() && has_other_family().await => return answer,
                NoError => best = answer,
                NXDomain => {}
                // Whether this name exists is unknown, so a later candidate might be another host.
                _ if candidate == *name => return answer,
                _ => best = answer,
            }
        }
        best
    }

    async fn query(&self, system: &System, name: &Name, kind: RecordType) -> Arc<Answer> {
        let fetch = || async {
            let response = match forwarder::query(&system.conf, name, kind).await {
                Ok(response) => response,
                Err(error) => return self.failed(name, &error),
            };
            self.faults.clear(Part::Resolver);
            let code = response.metadata.response_code;
            let ttl = response.answers.iter().map(|record| record.ttl).min().unwrap_or(30);
            let wanted = response.answers.into_iter().filter(|record| record.record_type() == kind);
            let seconds = if code == NXDomain { 1 } else { ttl.clamp(1, 3600) };
            Answer::new(code, wanted.map(|record| record.data).collect(), seconds)
        };
        system.queries.get_or_fetch(name, kind, fetch).await
    }

    fn failed(&self, name: &Name, error: &io::Error) -> Arc<Answer> {
        if !self.proxied {
            self.faults.note_for(
                Part::Resolver,
                FAULT_SHOWN,
                format!("the lookup of {name} failed: {error}"),
            );
        }
        Answer::new(ServFail, Vec::new(), if self.proxied { 60 } else { 1 })
    }

    /// Follows changes to the host's files, as when a laptop joins another network.
    async fn system(&self) -> io::Result<Arc<System>> {
        if let Some(system) =
            self.system.lock().clone().filter(|system| system.checked.lock().elapsed() < RECHECK)
        {
            return Ok(system);
        }
        let (stamps, proxied) = ([ResolvConf::PATH, Hosts::PATH].map(Stamp::of), self.proxied);
        let current = || self.system.lock().clone().filter(|system| system.stamps == stamps);
        if let Some(system) = current() {
            *system.checked.lock() = Instant::now();
            return Ok(system);
        }
        let _reading = self.reading.lock().await;
        if let Some(system) = current() {
            return Ok(system);
        }
        let fresh = Arc::new(os::unblock(move || System::read(stamps, proxied)).await?);
        Ok(self.system.lock().insert(fresh).clone())
    }
}

impl System {
    fn read(stamps: [Option<Stamp>; 2], proxied: bool) -> io::Result<Self> {
        let mut conf = ResolvConf::parse(&read_if_present(ResolvConf::PATH)?);
        conf.search.get_or_insert_with(|| domain_of_hostname().into_iter().collect());
        if proxied {
            (conf.timeout, conf.attempts) = (Duration::from_secs(1), 1);
        }
        let hosts = Hosts::parse(&read_if_present(Hosts::PATH)?);
        Ok(Self {
            stamps,
            checked: Mutex::new(Instant::now()),
            conf,
            hosts,
            lookups: Cache::new(),
            queries: Cache::new(),
        })
    }
}

fn read_if_present(path: &str) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(|error| io::Error::other(format!("reading {path}: {error}"))),
    }
}

/// glibc's search list where resolv.conf gives none.
fn domain_of_hostname() -> Option<Name> {
    rustix::system::uname().nodename().to_str().ok()?.split_once('.')?.1.parse().ok()
}

fn interleave(answers: [Option<Arc<Answer>>; 2]) -> Vec<IpAddr> {
    let numbered = answers
        .iter()
        .flatten()
        .flat_map(|answer| answer.records.iter().filter_map(RData::ip_addr).enumerate());
    let mut addresses: Vec<_> = numbered.collect();
    addresses.sort_by_key(|(position, address)| (*position, address.is_ipv6()));
    addresses.into_iter().map(|(_, address)| address.to_canonical()).collect()
}
