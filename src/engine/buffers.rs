//! The memory that responses may take on their way into the cache.
//!
//! There are two budgets. One is for the bodies that fills collect. The other is for what a fill
//! has read ahead of its own client, so that clients who stop reading cannot use up the first.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::semaphore;

pub(crate) struct Buffers {
    size: usize,
    bodies: Arc<Semaphore>,
    read_ahead: Arc<Semaphore>,
}

/// One body's share of the budget, given back when dropped.
#[derive(Default)]
pub(crate) struct Reservation(Option<OwnedSemaphorePermit>);

impl Buffers {
    /// What each fill may collect without drawing on the budget, so that a few huge responses
    /// cannot stop ordinary ones from being stored.
    pub const ALLOWANCE: usize = 16 << 10;

    pub fn new(size: usize) -> Self {
        Self {
            size,
            bodies: semaphore(size),
            read_ahead: semaphore(size / 2),
        }
    }

    /// Grows a reservation to cover `len` bytes, and says whether the budget allowed it.
    pub fn cover(&self, Reservation(held): &mut Reservation, len: usize) -> bool {
        let covered = Self::ALLOWANCE + held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if len > covered {
            match (take(&self.bodies, len - covered), held) {
                (None, _) => return false,
                (Some(more), Some(held)) => held.merge(more),
                (more, held) => *held = more,
            }
        }
        true
    }

    /// Whether half the budget is free, which leaves room for a body that nobody waits for.
    pub fn has_room_to_spare(&self) -> bool {
        self.bodies.available_permits() >= self.size.min(Semaphore::MAX_PERMITS) / 2
    }

    /// Room for `len` bytes that a client has yet to take.
    pub fn read_ahead(&self, len: usize) -> Option<OwnedSemaphorePermit> {
        take(&self.read_ahead, len)
    }
}

fn take(budget: &Arc<Semaphore>, len: usize) -> Option<OwnedSemaphorePermit> {
    let len = u32::try_from(len).ok()?;
    budget.clone().try_acquire_many_owned(len).ok()
}
