//! An invalidation that makes way for a value which the caller has in hand, as `Values::set` does.
//!
//! That value is stamped with the place where its own invalidation entered the log, so every later
//! one ends it. But the log keeps only a tag's last invalidation. Another writer's, made after the
//! call began, may therefore be hidden by this one, and then the value must not be stored.

use tokio::sync::oneshot;

use super::{Log, Moment, Receipt, mirror::Mirror};
use crate::store::{Stamp, Tag};

/// Waits to be told where its invalidation entered the log.
pub(super) struct Overwrite {
    pub serial: u64,
    /// Those of the new entry.
    tags: Vec<Tag>,
    landed: oneshot::Sender<Moment>,
}

impl Overwrite {
    /// `head` is the log's, right after the append.
    pub fn land(self, head: Stamp, mirror: &Mirror) {
        if !mirror.has_own_after(self.serial, &self.tags) {
            let _ = self.landed.send(Moment::at(head, self.serial));
        }
    }
}

impl Log {
    /// Invalidates `tag`, and tells what to stamp a new entry with. It tells nothing if one of that
    /// entry's `tags` was also invalidated by somebody else after the moment when the caller `came`.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub fn overwrite(
        &self,
        tag: Tag,
        tags: Vec<Tag>,
        came: Moment,
    ) -> (Receipt, oneshot::Receiver<Moment>) {
        let (landed, stamp) = oneshot::channel();
        let mut outbox = self.outbox.lock();
        let (is_overtaken, serial) = self.change(|mirror| {
            (
                mirror.has_any_since(came, &tags),
                mirror.invalidate(&[tag], false),
            )
        });
        if !is_overtaken {
            // Through an outage nothing lands, and the callers have left with an error.
            outbox.overwrites.retain(|it| !it.landed.is_closed());
            outbox.overwrites.push(Overwrite {
                serial,
                tags,
                landed,
            });
        }
        drop(outbox);
        self.append_wanted.notify_one();
        (Receipt(serial), stamp)
    }
}
