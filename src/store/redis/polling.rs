//! What stands in for pub/sub while it does not work: those who wait are told to ask again soon.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::{sync::Notify, time::Instant};

const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// How many waits are tracked. A forgotten one starts again at the shortest pause.
const WAITS_REMEMBERED: usize = 4096;

pub(super) struct Polling {
    /// Whether a ring was seen to arrive on the present subscription.
    hears_rings: AtomicBool,
    doubted: Notify,
    /// When each wait began.
    waits: Mutex<Cache<u64, Instant>>,
}

impl Default for Polling {
    fn default() -> Self {
        Self {
            hears_rings: AtomicBool::new(false),
            doubted: Notify::new(),
            waits: Mutex::new(Cache::new(WAITS_REMEMBERED)),
        }
    }
}

impl Polling {
    pub fn hears_rings(&self) -> bool {
        self.hears_rings.load(SeqCst)
    }

    /// Records whether rings arrive, and says whether that has changed.
    pub fn set_hears_rings(&self, hears: bool) -> bool {
        self.hears_rings.swap(hears, SeqCst) != hears
    }

    /// Tells the subscriber that publishing was refused here, so it may be for other processes too.
    pub fn doubt_rings(&self) {
        self.doubted.notify_waiters();
    }

    pub async fn doubted(&self) {
        self.doubted.notified().await;
    }

    /// How long to wait before asking again: `longest` if a ring would end the wait, or else a
    /// quarter of the time waited so far. `awaited` identifies the wait: a lease's token or a log
    /// position.
    pub fn pause(&self, awaited: u64, longest: Duration) -> Duration {
        if self.hears_rings() {
            return longest;
        }
        let mut waits = self.waits.lock();
        let began = waits.get(&awaited).copied().unwrap_or_else(|| {
            let now = Instant::now();
            waits.insert(awaited, now);
            now
        });
        (began.elapsed() / 4)
            .clamp(MIN_PAUSE, MAX_PAUSE)
            .min(longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_wait_backs_off_by_itself_until_rings_are_heard() {
        let (polling, lease) = (Polling::default(), Duration::from_secs(3));
        assert_eq!(polling.pause(1, lease), MIN_PAUSE);
        tokio::time::advance(Duration::from_millis(400)).await;
        assert_eq!(polling.pause(1, lease), Duration::from_millis(100));
        tokio::time::advance(lease).await;
        assert_eq!(polling.pause(1, lease), MAX_PAUSE);
        assert_eq!(polling.pause(2, lease), MIN_PAUSE);
        polling.set_hears_rings(true);
        assert_eq!(polling.pause(1, lease), lease);
    }
}
