//! Looks names up as the host would: by /etc/hosts, then the servers of /etc/resolv.conf.

use std::{
    fs,
    hash::Hash,
    net::IpAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{Either, select};
use hickory_proto::{
    op::{Query, ResponseCode},
    rr::{self, RData, RecordType},
};
use hickory_resolver::{
    Hosts, TokioResolver,
    config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts},
    lookup::Lookup,
    net::runtime::TokioRuntimeProvider,
    system_conf::{parse_resolv_conf, read_system_conf},
};
use lru::LruCache;
use parking_lot::Mutex;

use crate::{net::Name, os::paths::Stamp};

const CACHED: usize = 4096;
const SECOND: Duration = Duration::from_secs(1);

pub struct Upstream {
    /// The gateway dials through another proxy, so the host may well be unable to resolve outside names.
    pub proxied: bool,
    system: Mutex<System>,
    cache: Mutex<LruCache<(Name, RecordType), Arc<Answer>>>,
    /// When a connection last waited in vain for a name's IPv6 addresses.
    missed: Mutex<LruCache<Name, Instant>>,
    /// When a lookup last failed and why, unless one has worked since.
    fault: Mutex<Option<(Instant, String)>>,
}

/// Only the records of the type asked for: a CNAME on the way is followed, not shown.
#[derive(Debug)]
pub struct Answer {
    pub code: ResponseCode,
    pub records: Vec<RData>,
    pub expires: Instant,
}

#[derive(Default)]
struct System {
    sources: Option<Arc<Sources>>,
    /// Of the two files.
    stamp: [Option<Stamp>; 2],
    checked: Option<Instant>,
}

struct Sources {
    hosts: Hosts,
    servers: TokioResolver,
}

impl Upstream {
    pub fn new(proxied: bool) -> Self {
        Self {
            proxied,
            system: Mutex::default(),
            cache: Mutex::new(LruCache::unbounded()),
            missed: Mutex::new(LruCache::unbounded()),
            fault: Mutex::default(),
        }
    }

    /// The query that leaves is built here from the name and the type, so nothing else of the client's does.
    pub async fn lookup(&self, name: &Name, kind: RecordType) -> Arc<Answer> {
        match self.cached(name, kind).filter(|answer| answer.is_fresh()) {
            Some(answer) => answer,
            None => Box::pin(self.ask(name, kind)).await,
        }
    }

    /// Both families, by turns.
    pub async fn addresses(&self, name: &Name) -> Result<Vec<IpAddr>, String> {
        let (v4, v6) = match self.cached(name, RecordType::AAAA) {
            Some(v6) if v6.is_fresh() => (self.lookup(name, RecordType::A).await, Some(v6)),
            stale => {
                let (v4, v6) = Box::pin(self.both_families(name)).await;
                (v4, v6.or(stale))
            }
        };
        let addresses = interleave([Some(&v4), v6.as_ref()]);
        match v4.code {
            _ if !addresses.is_empty() => Ok(addresses),
            ResponseCode::ServFail => Err(format!("the lookup of {name} failed")),
            _ => Err(format!("{name} has no address")),
        }
    }

    /// What the last lookups gave, however long ago.
    pub fn known_addresses(&self, name: &Name) -> Vec<IpAddr> {
        interleave([self.cached(name, RecordType::A).as_ref(), self.cached(name, RecordType::AAAA).as_ref()])
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().as_ref().filter(|(at, _)| at.elapsed() < 60 * SECOND).map(|(_, why)| why.clone())
    }

    fn cached(&self, name: &Name, kind: RecordType) -> Option<Arc<Answer>> {
        self.cache.lock().get(&(name.clone(), kind)).cloned()
    }

    /// IPv4 is always waited for, since many hosts have no other route. IPv6 gets only a moment more, since some
    /// resolvers never answer for it.
    async fn both_families(&self, name: &Name) -> (Arc<Answer>, Option<Arc<Answer>>) {
        let (v4, v6) = (pin!(self.lookup(name, RecordType::A)), pin!(self.ask(name, RecordType::AAAA)));
        let missed_lately = || self.missed.lock().get(name).is_some_and(|at| at.elapsed() < 30 * SECOND);
        match select(v4, v6).await {
            Either::Right((v6, v4)) => (v4.await, Some(v6)),
            Either::Left((v4, v6)) if v4.records.is_empty() => (v4, Some(v6.await)),
            Either::Left((v4, _)) if missed_lately() => (v4, None),
            Either::Left((v4, v6)) => {
                let v6 = tokio::time::timeout(SECOND / 10, v6).await.ok();
                if v6.as_ref().is_none_or(|v6| v6.code == ResponseCode::ServFail) {
                    remember(&self.missed, name.clone(), Instant::now());
                }
                (v4, v6)
            }
        }
    }

    async fn ask(&self, name: &Name, kind: RecordType) -> Arc<Answer> {
        let result = async {
            let mut query = rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes))?;
            // Only a bare name is tried under the host's search domains.
            query.set_fqdn(name.as_str().contains('.'));
            let sources = self.sources()?;
            match sources.listed(&query, kind) {
                Some(listed) => Ok(listed),
                None => sources.servers.lookup(query, kind).await,
            }
        };
        let (result, now) = (result.await, Instant::now());
        let empty = |code, seconds| Answer { code, records: Vec::new(), expires: now + seconds * SECOND };
        let answer = Arc::new(match result {
            Ok(lookup) => {
                let wanted = lookup.answers().iter().filter(|record| record.record_type() == kind);
                let records = wanted.map(|record| record.data.clone()).collect();
                Answer {
                    code: ResponseCode::NoError,
                    records,
                    expires: lookup.valid_until().clamp(now + SECOND, now + 3600 * SECOND),
                }
            }
            Err(error) if self.proxied && !error.is_no_records_found() => empty(ResponseCode::ServFail, 60),
            Err(error) if error.is_nx_domain() => empty(ResponseCode::NXDomain, 1),
            Err(error) if error.is_no_records_found() => empty(ResponseCode::NoError, 30),
            Err(error) => {
                *self.fault.lock() = Some((now, format!("the lookup of {name} failed: {error}")));
                return Arc::new(empty(ResponseCode::ServFail, 0));
            }
        });
        *self.fault.lock() = None;
        remember(&self.cache, (name.clone(), kind), answer.clone());
        answer
    }

    /// Follows changes to the host's files, as when a laptop joins another network.
    fn sources(&self) -> Result<Arc<Sources>, hickory_resolver::net::NetError> {
        let mut system = self.system.lock();
        if system.checked.is_none_or(|at| at.elapsed() > SECOND / 10) {
            let stamp = ["/etc/resolv.conf", "/etc/hosts"].map(Stamp::of);
            if stamp != system.stamp {
                system.sources = None;
                self.cache.lock().clear();
            }
            (system.stamp, system.checked) = (stamp, Some(Instant::now()));
        }
        if let Some(sources) = &system.sources {
            return Ok(sources.clone());
        }
        // Out of descriptors, the files would look empty, and that must not be remembered.
        fs::File::open("/")?;
        let local = || {
            (
                ResolverConfig::from_name_servers(vec![NameServerConfig::udp_and_tcp([127, 0, 0, 1].into())]),
                ResolverOpts::default(),
            )
        };
        let (config, mut options) = read_system_conf().unwrap_or_else(|_| local());
        // Fail before the client gives up, so that it hears SERVFAIL.
        (options.cache_size, options.timeout, options.attempts) = (0, options.timeout.min(2 * SECOND), 1);
        if self.proxied {
            (options.timeout, options.attempts) = (SECOND, 0);
        }
        options.use_hosts_file = ResolveHosts::Never;
        let servers = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            .with_options(options)
            .build()?;
        let hosts = Hosts::from_system().unwrap_or_default();
        Ok(system.sources.insert(Arc::new(Sources { hosts, servers })).clone())
    }
}

impl Sources {
    /// A name in /etc/hosts has the addresses given there, and none of the other family, as with `getaddrinfo`.
    /// The answer gets the shortest life, since the file may change.
    fn listed(&self, name: &rr::Name, kind: RecordType) -> Option<Lookup> {
        let query = |kind| Query::query(name.clone(), kind);
        let families = [RecordType::A, RecordType::AAAA];
        let found = families.map(|family| self.hosts.lookup_static_host(&query(family)));
        let records = found.iter().flatten().flat_map(Lookup::answers).cloned();
        (families.contains(&kind) && found.iter().any(Option::is_some))
            .then(|| Lookup::new_with_deadline(query(kind), records, Instant::now()))
    }
}

impl Answer {
    fn is_fresh(&self) -> bool {
        self.expires > Instant::now()
    }
}

/// The search domains in the text of a resolv.conf.
pub fn search_domains(text: &[u8]) -> Vec<Name> {
    let domains = parse_resolv_conf(text).map(|(config, _)| config.search().to_vec()).unwrap_or_default();
    domains.iter().filter_map(|domain| domain.to_ascii().parse().ok()).collect()
}

fn remember<K: Hash + Eq, V>(cache: &Mutex<LruCache<K, V>>, key: K, value: V) {
    let mut cache = cache.lock();
    cache.put(key, value);
    if cache.len() > CACHED {
        cache.pop_lru();
    }
}

fn interleave(answers: [Option<&Arc<Answer>>; 2]) -> Vec<IpAddr> {
    let numbered = answers
        .into_iter()
        .flatten()
        .flat_map(|answer| answer.records.iter().filter_map(RData::ip_addr).enumerate());
    let mut addresses: Vec<_> = numbered.collect();
    addresses.sort_by_key(|(position, address)| (*position, address.is_ipv6()));
    addresses.into_iter().map(|(_, address)| address.to_canonical()).collect()
}
