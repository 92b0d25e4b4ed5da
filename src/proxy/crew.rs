//! The threads that serve runs. Each has its own event loop, and a connection stays on the one that it is given.

use std::{
    io,
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::runtime::Handle;

use crate::os::spawn_thread;

/// The most threads that one run may keep busy, so that its flood has a bounded reach.
const CREW: usize = 4;
/// A run with no more connections than this stays on one thread, and pays for no hand-over.
const FEW: usize = 2;

pub struct Threads {
    all: Vec<Handle>,
    next: AtomicUsize,
}

/// One run's threads, with how many of its connections each has. The first also listens.
pub struct Crew(Vec<(Handle, AtomicUsize)>);

impl Threads {
    pub fn start() -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let all = (0..cores.clamp(2, 8)).map(|_| spawn_thread("proxy")).collect::<io::Result<_>>()?;
        Ok(Self { all, next: AtomicUsize::new(0) })
    }

    /// Runs take turns as to which thread comes first.
    pub fn crew(&self) -> Crew {
        let first = self.next.fetch_add(1, Relaxed) % self.all.len();
        let threads = self.all.iter().cycle().skip(first).take(self.all.len().min(CREW));
        Crew(threads.map(|thread| (thread.clone(), AtomicUsize::new(0))).collect())
    }
}

impl Crew {
    pub fn listener(&self) -> &Handle {
        self.thread(0)
    }

    pub fn thread(&self, seat: usize) -> &Handle {
        &self.0[seat].0
    }

    /// Chooses the thread for a new connection, which counts until `leave`.
    pub fn join(&self) -> usize {
        let load = |seat: &usize| self.0[*seat].1.load(Relaxed);
        let seat = if load(&0) < FEW { 0 } else { (0..self.0.len()).min_by_key(load).unwrap_or(0) };
        self.0[seat].1.fetch_add(1, Relaxed);
        seat
    }

    pub fn leave(&self, seat: usize) {
        self.0[seat].1.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_connections_share_a_thread_and_many_are_spread_evenly() {
        let crew = Threads::start().unwrap().crew();
        assert_eq!([crew.join(), crew.join()], [0, 0]);
        let more: Vec<_> = (FEW..10 * crew.0.len()).map(|_| crew.join()).collect();
        assert!(crew.0.iter().all(|(_, open)| open.load(Relaxed) == 10));
        more.into_iter().chain([0]).for_each(|seat| crew.leave(seat));
        assert_eq!(crew.join(), 0);
    }
}
