//! The URLs for uploads that servers have issued to a run.

use lru::LruCache;
use parking_lot::Mutex;

use crate::net::Target;

const KEPT: usize = 4096;

/// Only their hashes are kept.
pub struct IssuedUrls(Mutex<LruCache<blake3::Hash, ()>>);

impl IssuedUrls {
    /// `path` has the query too.
    pub fn add(&self, target: &Target, path: &str) {
        let mut all = self.0.lock();
        all.put(hash(target, path), ());
        if all.len() > KEPT {
            all.pop_lru();
        }
    }

    pub fn contains(&self, target: &Target, path: &str) -> bool {
        let all = self.0.lock();
        !all.is_empty() && all.contains(&hash(target, path))
    }
}

impl Default for IssuedUrls {
    fn default() -> Self {
        Self(Mutex::new(LruCache::unbounded()))
    }
}

fn hash(target: &Target, path: &str) -> blake3::Hash {
    blake3::hash(format!("{target}{path}").as_bytes())
}
