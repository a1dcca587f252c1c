//! The origin cap, and the budget that all fill buffers share.

use std::{sync::Arc, time::Duration};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::settings::Settings;

/// What each fill may buffer without drawing on the budget, so that a few huge or slowly read
/// responses cannot stop ordinary ones from being stored.
const ALLOWANCE: usize = 16 << 10;

pub(super) struct Limits {
    origin: Arc<Semaphore>,
    queue_wait: Duration,
    buffers: Arc<Semaphore>,
    orphans: Arc<Semaphore>,
}

/// Lets a fill call the origin. A nested fill runs on its parent's, and holds nothing.
#[derive(Clone, Default)]
pub(super) struct Permit {
    _held: Option<Arc<OwnedSemaphorePermit>>,
}

/// A share of the buffer budget, given back when dropped.
pub(crate) struct Reservation {
    budget: Arc<Semaphore>,
    held: Option<OwnedSemaphorePermit>,
}

pub(super) fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}

impl Limits {
    pub fn new(settings: &Settings) -> Self {
        Self {
            origin: semaphore(settings.max_origin_calls),
            queue_wait: settings.queue_wait,
            buffers: semaphore(settings.fill_buffers),
            orphans: semaphore(settings.max_origin_calls),
        }
    }

    /// `None` once the queue wait has run out.
    pub async fn permit(&self) -> Option<Permit> {
        let held = tokio::time::timeout(self.queue_wait, self.origin.clone().acquire_owned());
        Some(Permit {
            _held: Some(Arc::new(held.await.ok()?.ok()?)),
        })
    }

    /// Lets a write whose caller hung up run on. As many may as there may be fills.
    pub fn orphan(&self) -> Option<OwnedSemaphorePermit> {
        self.orphans.clone().try_acquire_owned().ok()
    }

    pub fn reservation(&self) -> Reservation {
        Reservation {
            budget: self.buffers.clone(),
            held: None,
        }
    }
}

impl Reservation {
    /// Grows to cover a buffer of `len` bytes, and says whether the budget allowed it.
    pub fn cover(&mut self, len: usize) -> bool {
        let held = self
            .held
            .as_ref()
            .map_or(0, OwnedSemaphorePermit::num_permits);
        let Ok(missing @ 1..) = u32::try_from(len.saturating_sub(ALLOWANCE + held)) else {
            return len <= ALLOWANCE + held;
        };
        let Ok(more) = self.budget.clone().try_acquire_many_owned(missing) else {
            return false;
        };
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        true
    }
}
