//! Repeats a step on several threads for a set time, and times each one.

use std::fmt;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;

pub struct Timing {
    /// Of every step, in order of length.
    steps: Vec<Duration>,
    elapsed: Duration,
}

/// Runs one thread for each worker. `finish` completes whatever a worker's steps left under way.
pub fn repeat<W: Send>(
    workers: Vec<W>,
    window: Duration,
    step: impl Fn(&mut W) -> Result<()> + Sync,
    finish: impl Fn(&mut W, usize) -> Result<()> + Sync,
) -> Result<Timing> {
    let (gate, start) = (Barrier::new(workers.len()), Instant::now());
    let work = |mut worker| -> Result<Vec<Duration>> {
        let mut steps = Vec::with_capacity(1 << 16);
        gate.wait();
        let mut last = Instant::now();
        while last - start < window || steps.is_empty() {
            step(&mut worker)?;
            let now = Instant::now();
            steps.push(now - std::mem::replace(&mut last, now));
        }
        finish(&mut worker, steps.len())?;
        Ok(steps)
    };
    let steps = thread::scope(|scope| {
        let threads: Vec<_> = workers.into_iter().map(|worker| scope.spawn(|| work(worker))).collect();
        threads.into_iter().map(|thread| thread.join().expect("no step panics")).collect::<Result<Vec<_>>>()
    })?;
    let (elapsed, mut steps) = (start.elapsed(), steps.concat());
    steps.sort_unstable();
    Ok(Timing { steps, elapsed })
}

/// The number of steps, the seconds that all took, and the 99th percentile in seconds.
impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let p99 = self.steps[self.steps.len() * 99 / 100];
        write!(f, "{} {} {}", self.steps.len(), self.elapsed.as_secs_f64(), p99.as_secs_f64())
    }
}
