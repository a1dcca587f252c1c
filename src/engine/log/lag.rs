//! Replica lag: for a while after an invalidation, the origin may still give the old data.
//!
//! The result of a fill that began in that time is kept only until the time is over. The process
//! that fills enforces this, so nothing depends on the writer staying alive. It knows when each
//! invalidation was made, because a position in the log is a count of microseconds.

use std::time::Duration;

use super::Log;
use crate::{
    engine::clock::Time,
    store::{Epoch, Position, Stamp, Tag},
};

/// Redis counts time in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(1);

impl Log {
    /// A stamp for a fill that `began` before this process had seen the log. It is worked out from
    /// the time, so that it precedes every invalidation made since.
    pub fn stamp_at(&self, began: Time) -> Stamp {
        let (head, age) = (
            self.moment().stamp,
            began.since(self.epoch_began.get() + ROUNDING),
        );
        Stamp {
            position: head.position.min(age.as_micros() as Position),
            ..head
        }
    }

    /// When an entry with these tags has to end, if its fill `began` too soon after one of them was
    /// invalidated.
    pub async fn lag_ends(&self, tags: &[Tag], began: Time) -> Option<Time> {
        if self.replica_lag.is_zero() {
            return None;
        }
        // A log that was lost may have had any invalidation just before the new one began.
        let follows_a_loss = self.mirror.read().seen().1 != Epoch::NONE;
        let ends = |position: Position| {
            let made = self.epoch_began.get() + Duration::from_micros(position) + ROUNDING;
            Some(made + self.replica_lag)
                .filter(|&ends| ends > began && (position > 0 || follows_a_loss))
        };
        // A process that has only just begun to follow the log lacks its recent part.
        let (from, unknown) = self.mirror.read().unknown(tags);
        if from > 0 && ends(from).is_some() {
            Box::pin(self.ask(&unknown)).await;
        }
        let mirror = self.mirror.read();
        let own = mirror
            .has_own_after(0, tags)
            .then(|| began + self.replica_lag);
        mirror.positions(tags).filter_map(ends).chain(own).min()
    }
}
