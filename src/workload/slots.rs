//! The limit on each sandbox's open connections.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::audit::{Faults, Part};

pub struct Slots {
    per_sandbox: usize,
    /// How many connections the limit on open files leaves room for.
    capacity: usize,
    open: Mutex<HashMap<Arc<str>, usize>>,
    last_id: AtomicUsize,
    faults: Arc<Faults>,
}

/// One of a sandbox's open connections, counted until it is dropped.
pub struct Slot {
    pub id: usize,
    slots: Arc<Slots>,
    sandbox: Arc<str>,
}

impl Slots {
    pub fn new(per_sandbox: usize, file_limit: u64, faults: Arc<Faults>) -> Arc<Self> {
        let spare = (file_limit / 16).clamp(48, 4096);
        let capacity = (file_limit.saturating_sub(spare) / 2) as usize;
        Arc::new(Self { per_sandbox, capacity, open: Mutex::default(), last_id: 0.into(), faults })
    }

    /// A sandbox may take nine tenths of the room that the others leave.
    pub fn take(self: &Arc<Self>, sandbox: &Arc<str>) -> Option<Slot> {
        let mut open = self.open.lock();
        let all: usize = open.values().sum();
        let own = open.entry(sandbox.clone()).or_default();
        if *own >= self.per_sandbox.min(self.capacity.saturating_sub(all - *own) * 9 / 10) {
            let why = format!("sandbox {sandbox} is at its limit of {own} open connections");
            self.faults.note(Part::Connections, why);
            return None;
        }
        *own += 1;
        Some(Slot {
            id: self.last_id.fetch_add(1, Relaxed) + 1,
            slots: self.clone(),
            sandbox: sandbox.clone(),
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut open = self.slots.open.lock();
        if open.get_mut(&self.sandbox).map(|own| std::mem::replace(own, *own - 1)) == Some(1) {
            open.remove(&self.sandbox);
        }
    }
}
