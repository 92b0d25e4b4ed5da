//! Small files that the gateway needs for each request, and reads again only when they change.

use std::{
    num::NonZero,
    path::{Path, PathBuf},
    sync::Arc,
};

use lru::LruCache;
use parking_lot::Mutex;

use crate::os::{self, paths::Stamp};

const KEPT: NonZero<usize> = NonZero::new(256).unwrap();

pub struct FileCache<T>(Mutex<LruCache<PathBuf, (Stamp, Arc<T>)>>);

impl<T: Send + Sync + 'static> FileCache<T> {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(KEPT)))
    }

    /// `None` if there is no such file, or `read` makes nothing of it.
    pub async fn get(&self, path: PathBuf, read: fn(&Path) -> Option<T>) -> Option<Arc<T>> {
        let stamp = Stamp::of(&path)?;
        if let Some((_, value)) = self.0.lock().get(&path).filter(|(known, _)| *known == stamp) {
            return Some(value.clone());
        }
        let file = path.clone();
        let value = Arc::new(os::unblock(move || read(&file)).await?);
        self.0.lock().put(path, (stamp, value.clone()));
        Some(value)
    }
}
