//! Budgets for the buffers that a run can make the gateway hold.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

const RUN_LIMIT: usize = 80 << 20;
const GATEWAY_LIMIT: usize = 120 << 20;

/// The bytes leased by all runs together.
#[derive(Clone, Default)]
pub struct MemoryPool(Arc<AtomicUsize>);

/// One run's budget: two thirds of what the other runs leave of the pool, so that a late run finds room.
pub struct Budget {
    pool: MemoryPool,
    used: AtomicUsize,
}

/// Bytes that count against a budget until it is dropped.
pub struct Lease {
    budget: Arc<Budget>,
    bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct OverBudget;

impl Budget {
    pub fn new(pool: &MemoryPool) -> Arc<Self> {
        Arc::new(Self { pool: pool.clone(), used: AtomicUsize::new(0) })
    }

    pub fn lease(self: &Arc<Self>, bytes: usize) -> Result<Lease, OverBudget> {
        let mut lease = self.empty_lease();
        lease.grow(bytes).map(|()| lease)
    }

    /// For memory that has another limit. It may overdraw the budget.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Lease {
        self.used.fetch_add(bytes, Relaxed);
        self.pool.0.fetch_add(bytes, Relaxed);
        Lease { budget: self.clone(), bytes }
    }

    pub fn empty_lease(self: &Arc<Self>) -> Lease {
        Lease { budget: self.clone(), bytes: 0 }
    }

    fn limit(&self) -> usize {
        let others = self.pool.0.load(Relaxed).saturating_sub(self.used.load(Relaxed));
        RUN_LIMIT.min(GATEWAY_LIMIT.saturating_sub(others) / 3 * 2)
    }
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.grow_within(bytes, self.budget.limit())
    }

    pub fn grow_to(&mut self, bytes: usize) -> Result<(), OverBudget> {
        if bytes > self.bytes { self.grow(bytes - self.bytes) } else { Ok(()) }
    }

    /// For memory that only makes a transfer faster. It is granted from the first half of the budget.
    pub fn grow_if_plentiful(&mut self, bytes: usize) -> bool {
        self.grow_within(bytes, self.budget.limit() / 2).is_ok()
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let released = self.bytes.saturating_sub(bytes);
        if released > 0 {
            self.bytes -= released;
            self.budget.used.fetch_sub(released, Relaxed);
            self.budget.pool.0.fetch_sub(released, Relaxed);
        }
    }

    fn grow_within(&mut self, bytes: usize, limit: usize) -> Result<(), OverBudget> {
        let add = |used: usize| Some(used + bytes).filter(|total| *total <= limit);
        self.budget.used.try_update(Relaxed, Relaxed, add).map_err(|_| OverBudget)?;
        self.budget.pool.0.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_runs_leave_room_for_the_next_and_recover() {
        let pool = MemoryPool::default();
        let exhaust =
            |budget: &Arc<Budget>| std::iter::from_fn(|| budget.lease(1 << 16).ok()).collect::<Vec<_>>();
        let budgets: Vec<_> = (0..4).map(|_| Budget::new(&pool)).collect();
        let leases: Vec<_> = budgets.iter().map(exhaust).collect();
        assert_eq!(leases[0].len() << 16, RUN_LIMIT);
        assert!(!leases[3].is_empty() && pool.0.load(Relaxed) <= GATEWAY_LIMIT);
        assert!(!budgets[0].empty_lease().grow_if_plentiful(1));
        drop(leases);
        assert_eq!(exhaust(&budgets[3]).len() << 16, RUN_LIMIT);
    }
}
