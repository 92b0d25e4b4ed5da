//! Keeps answers for as long as they are valid, and lets concurrent lookups of one name share a query.

use std::{
    collections::HashMap,
    num::NonZero,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use hickory_proto::{
    op::ResponseCode,
    rr::{RData, RecordType},
};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::net::Name;

const CAPACITY: NonZero<usize> = NonZero::new(4096).unwrap();

/// Only the records of the type asked for: a CNAME on the way is followed, not shown.
#[derive(Debug)]
pub struct Answer {
    pub code: ResponseCode,
    pub records: Vec<RData>,
    pub expires: Instant,
}

type Key = (Name, RecordType);

pub struct Cache {
    answers: Mutex<LruCache<Key, Arc<Answer>>>,
    in_flight: Mutex<HashMap<Key, Weak<OnceCell<Arc<Answer>>>>>,
}

impl Answer {
    pub fn new(code: ResponseCode, records: Vec<RData>, seconds: u32) -> Arc<Self> {
        Arc::new(Self { code, records, expires: Instant::now() + Duration::from_secs(seconds.into()) })
    }

    pub fn is_fresh(&self) -> bool {
        self.expires > Instant::now()
    }
}

impl Cache {
    pub fn new() -> Self {
        Self { answers: Mutex::new(LruCache::new(CAPACITY)), in_flight: Mutex::default() }
    }

    /// The last answer, however old.
    pub fn last(&self, name: &Name, kind: RecordType) -> Option<Arc<Answer>> {
        self.answers.lock().get(&(name.clone(), kind)).cloned()
    }

    pub async fn get_or_fetch<F: Future<Output = Arc<Answer>>>(
        &self,
        name: &Name,
        kind: RecordType,
        fetch: impl FnOnce() -> F,
    ) -> Arc<Answer> {
        if let Some(answer) = self.last(name, kind).filter(|answer| answer.is_fresh()) {
            return answer;
        }
        let key = (name.clone(), kind);
        let query = self.join(&key);
        let answer = Box::pin(query.get_or_init(fetch)).await.clone();
        self.answers.lock().put(key, answer.clone());
        answer
    }

    fn join(&self, key: &Key) -> Arc<OnceCell<Arc<Answer>>> {
        let mut in_flight = self.in_flight.lock();
        in_flight.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            in_flight.retain(|_, query| query.strong_count() > 0);
            let query = Arc::default();
            in_flight.insert(key.clone(), Arc::downgrade(&query));
            query
        })
    }
}
