//! The threads that serve runs. Each has its own event loop, and a connection stays on the one that it is given.

use std::{
    io,
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::runtime::Handle;

use crate::os::spawn_thread;

/// The most threads that one run may keep busy, so that its flood has a bounded reach.
const MAX_WORKERS_PER_RUN: usize = 4;
/// A run with no more connections than this stays on one thread, and pays for no hand-over.
const SINGLE_THREADED_CONNECTIONS: usize = 2;

pub struct WorkerPool {
    threads: Vec<Handle>,
    next: AtomicUsize,
}

/// One run's share of the pool. The first worker also accepts the run's connections.
pub struct Workers(Vec<Worker>);

struct Worker {
    thread: Handle,
    connections: AtomicUsize,
}

impl WorkerPool {
    pub fn start() -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let threads = (0..cores.clamp(2, 8)).map(|_| spawn_thread("proxy")).collect::<io::Result<_>>()?;
        Ok(Self { threads, next: AtomicUsize::new(0) })
    }

    /// Runs take turns as to which thread comes first.
    pub fn assign(&self) -> Workers {
        let first = self.next.fetch_add(1, Relaxed) % self.threads.len();
        let threads =
            self.threads.iter().cycle().skip(first).take(self.threads.len().min(MAX_WORKERS_PER_RUN));
        Workers(threads.map(|thread| Worker { thread: thread.clone(), connections: 0.into() }).collect())
    }
}

impl Workers {
    pub fn listener(&self) -> &Handle {
        self.thread(0)
    }

    pub(super) fn thread(&self, worker: usize) -> &Handle {
        &self.0[worker].thread
    }

    /// Chooses the worker for a new connection, which counts until `release`.
    pub(super) fn acquire(&self) -> usize {
        let load = |worker: &usize| self.0[*worker].connections.load(Relaxed);
        let is_busy = load(&0) >= SINGLE_THREADED_CONNECTIONS;
        let worker = if is_busy { (0..self.0.len()).min_by_key(load).unwrap_or(0) } else { 0 };
        self.0[worker].connections.fetch_add(1, Relaxed);
        worker
    }

    pub(super) fn release(&self, worker: usize) {
        self.0[worker].connections.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_connections_share_a_thread_and_many_are_spread_evenly() {
        let workers = WorkerPool::start().unwrap().assign();
        assert_eq!([workers.acquire(), workers.acquire()], [0, 0]);
        let more: Vec<_> = (2..10 * workers.0.len()).map(|_| workers.acquire()).collect();
        assert!(workers.0.iter().all(|worker| worker.connections.load(Relaxed) == 10));
        more.into_iter().chain([0]).for_each(|worker| workers.release(worker));
        assert_eq!(workers.acquire(), 0);
    }
}
