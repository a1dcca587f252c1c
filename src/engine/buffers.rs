//! The memory that responses may take on their way into the cache and out of it.
//!
//! There are three budgets: for the bodies that fills collect, for what a fill has read ahead of its
//! own client, and for the large entries that clients are reading. So clients who stop reading
//! cannot use up the first.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::semaphore;

pub(crate) struct Buffers {
    size: usize,
    bodies: Arc<Semaphore>,
    read_ahead: Arc<Semaphore>,
    lent: Arc<Semaphore>,
}

/// One body's share of the budget, given back when dropped.
#[derive(Default)]
pub(crate) struct Reservation(Option<OwnedSemaphorePermit>);

/// An entry's share of the budget, which all who are reading it have in common.
#[derive(Default)]
pub(crate) struct Share(Mutex<Weak<OwnedSemaphorePermit>>);

struct Lent {
    data: Bytes,
    _share: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Buffers {
    /// What each fill may collect without drawing on the budget, so that a few huge responses
    /// cannot stop ordinary ones from being stored.
    pub const ALLOWANCE: usize = 16 << 10;

    pub fn new(size: usize) -> Self {
        Self {
            size,
            bodies: semaphore(size),
            read_ahead: semaphore(size / 2),
            lent: semaphore(size),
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

    /// `data`, which is part of an entry of `len` bytes, as bytes that keep the entry on the budget
    /// until the server has sent them.
    pub fn lend(&self, Share(share): &Share, len: usize, data: &Bytes) -> Option<Bytes> {
        let mut share = share.lock();
        let _share = (share.upgrade()).or_else(|| take(&self.lent, len).map(Arc::new))?;
        *share = Arc::downgrade(&_share);
        let data = data.clone();
        Some(Bytes::from_owner(Lent { data, _share }))
    }
}

fn take(budget: &Arc<Semaphore>, len: usize) -> Option<OwnedSemaphorePermit> {
    let len = u32::try_from(len).ok()?;
    budget.clone().try_acquire_many_owned(len).ok()
}
