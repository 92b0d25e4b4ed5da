//! The event, its log and its subscribers. A connection only counts or queues; one thread does the rest.

mod event;
mod faults;
mod file;
mod filter;
mod line;
mod reader;
mod stats;
mod throttle;

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash, RandomState},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

pub use event::{Attempt, CommandRuling, Event, Notice, Payload, Ruling, Traffic};
pub use faults::{Faults, Health, Part};
pub use filter::Filter;
use parking_lot::{Condvar, Mutex};
pub use reader::Reader;
pub use stats::Stats;
use tokio::sync::watch;

use crate::{config::LogSettings, policy::Outcome};

/// How many events stay in memory, for live viewers.
const RECENT: usize = 5000;
/// How many events from before the gateway's start the dashboard counts.
pub const HISTORY: usize = 2000;

pub struct Audit {
    pub folder: PathBuf,
    throttle: Mutex<throttle::Throttle>,
    work: Condvar,
    hasher: RandomState,
    writer: Mutex<Writer>,
    recent: Mutex<VecDeque<Arc<Event>>>,
    pub stats: Mutex<Stats>,
    /// The id of the newest event.
    pub newest: watch::Sender<u64>,
    pub faults: Arc<Faults>,
}

struct Writer {
    file: file::LogFile,
    last_id: u64,
    /// Decisions that could not be written.
    lost: u64,
    /// Why the last write failed, if it did.
    failure: Option<String>,
}

impl Audit {
    pub fn start(folder: &Path, settings: LogSettings) -> std::io::Result<Arc<Self>> {
        let history = Filter::default().search(&Reader::open(folder)?, HISTORY)?;
        let last_id = history.last().map_or(0, |event| event.id);
        let audit = Arc::new(Self {
            folder: folder.into(),
            throttle: Mutex::new(throttle::Throttle::new(settings.events_per_second)),
            work: Condvar::new(),
            hasher: RandomState::new(),
            writer: Mutex::new(Writer {
                file: file::LogFile::new(folder, settings),
                last_id,
                lost: 0,
                failure: None,
            }),
            recent: Mutex::default(),
            stats: Mutex::default(),
            newest: watch::Sender::new(last_id),
            faults: Arc::default(),
        });
        let mut stats = audit.stats.lock();
        history.iter().for_each(|event| stats.add(event));
        stats.totals.clear();
        drop(stats);
        let writer = audit.clone();
        std::thread::Builder::new().name("audit".into()).spawn(move || writer.write_forever())?;
        Ok(audit)
    }

    /// Records an event that a run can cause at will. `make` is called only for the first of a second's events
    /// with the same `key`.
    pub fn throttled(&self, key: impl Hash, make: impl FnOnce() -> Event) {
        let key = self.hasher.hash_one(key);
        if self.throttle.lock().record(key, make) {
            self.work.notify_one();
        }
    }

    /// Counts decisions of which nothing is known but their run and outcome.
    pub fn overflow(&self, run: &str, sandbox: &str, outcome: Outcome, count: u64) {
        let payload =
            Payload::Overflow { outcome: Some(outcome), message: String::new(), error: String::new() };
        self.throttle
            .lock()
            .overflow(&Event { count, ..Event::new(payload).in_run(run, sandbox) }, Instant::now());
        self.work.notify_one();
    }

    pub fn notice(&self, event: Event) {
        self.throttle.lock().queue.push(event);
        self.work.notify_one();
    }

    /// Returns once all that the chosen runs have done is on disk.
    pub fn flush(&self, runs: impl Fn(&str) -> bool) {
        let mut writer = self.writer.lock();
        let mut throttle = self.throttle.lock();
        throttle.expire(Instant::now(), runs);
        let events = std::mem::take(&mut throttle.queue);
        drop(throttle);
        self.write(&mut writer, events);
    }

    /// The events after `id`, or `None` if some of them have left memory.
    pub fn after(&self, id: u64) -> Option<Vec<Arc<Event>>> {
        let recent = self.recent.lock();
        let oldest = recent.front().map_or(*self.newest.borrow() + 1, |event| event.id);
        Some(recent.iter().skip(id.saturating_add(1).checked_sub(oldest)? as usize).cloned().collect())
    }

    /// An event that is still in memory, with what the file does not hold.
    pub fn get(&self, id: u64) -> Option<Arc<Event>> {
        let recent = self.recent.lock();
        recent.get(id.checked_sub(recent.front()?.id)? as usize).cloned()
    }

    fn write_forever(&self) {
        loop {
            let failing = self.writer.lock().failure.is_some();
            let mut throttle = self.throttle.lock();
            if throttle.queue.is_empty() && throttle.is_idle() && !failing {
                self.work.wait(&mut throttle);
            } else if throttle.queue.is_empty() {
                self.work.wait_for(&mut throttle, Duration::from_millis(100));
            }
            drop(throttle);
            self.flush(|_| false);
            // Under load this gathers many events into one write.
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn write(&self, writer: &mut Writer, mut events: Vec<Event>) {
        let mut result = Ok(());
        if let Some(error) = writer.failure.take() {
            let message = format!("{} decisions could not be written to the log", writer.lost);
            let payload = Payload::Overflow { outcome: None, message, error };
            let gap = Event { id: writer.last_id + 1, count: writer.lost, ..Event::new(payload) };
            result = writer.file.append(&lines(std::slice::from_ref(&gap)));
            if result.is_ok() {
                (writer.lost, writer.last_id) = (0, gap.id);
                self.recent.lock().push_back(Arc::new(gap));
            }
        }
        for event in &mut events {
            writer.last_id += 1;
            event.id = writer.last_id;
        }
        for batch in events.chunks(256) {
            result = result.and_then(|()| writer.file.append(&lines(batch)));
            if result.is_err() {
                writer.lost += batch
                    .iter()
                    .filter(|event| event.outcome().is_some())
                    .map(|event| event.count)
                    .sum::<u64>();
            }
        }
        writer.failure = result.err().map(|error| format!("the log can't be written: {error}"));
        self.faults.set(Part::Log, writer.failure.clone());
        let mut stats = self.stats.lock();
        events.iter().for_each(|event| stats.add(event));
        drop(stats);
        let mut recent = self.recent.lock();
        recent.extend(events.into_iter().map(Arc::new));
        let excess = recent.len().saturating_sub(RECENT);
        recent.drain(..excess);
        self.newest.send_if_modified(|newest| std::mem::replace(newest, writer.last_id) != writer.last_id);
    }
}

fn lines(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for event in events {
        serde_json::to_writer(&mut bytes, event).expect("an event is plain data");
        bytes.push(b'\n');
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn denial(host: &str) -> Event {
        serde_json::from_value(serde_json::json!({ "decision": "deny", "host": host, "count": 1 })).unwrap()
    }

    #[test]
    fn the_log_is_bounded_and_reads_back_across_rotation_and_damage() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file::CURRENT), "{\"id\":41}\n{\"id\":4").unwrap();
        let audit = Audit::start(
            folder.path(),
            LogSettings { file_size: 400_000, files: 3, events_per_second: 9999 },
        )
        .unwrap();
        for n in 0..9000u32 {
            audit.throttled(n, || denial(&format!("h{}", n % 3)));
        }
        audit.flush(|_| true);
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 3);
        let reader = Reader::open(folder.path()).unwrap();
        let events = Filter::default().search(&reader, usize::MAX).unwrap();
        assert!(
            events.len() > 3000
                && events.iter().rev().map(|event| event.id).eq((0..=9041).rev().take(events.len()))
        );
        let mut distinct = Vec::new();
        reader.folded(|event| distinct.push(event)).unwrap();
        assert_eq!(
            (distinct.len(), distinct.iter().map(|event| event.count).sum()),
            (3, events.len() as u64)
        );
    }
}
