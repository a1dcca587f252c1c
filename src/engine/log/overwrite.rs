//! An invalidation that makes way for a value which the caller has in hand, as `Values::set` does.
//!
//! That value is stamped with the position of its own invalidation, so any later invalidation ends
//! it. But the log keeps only a tag's last invalidation, so this one may hide another writer's that
//! was made after the call began. In that case the value must not be stored.

use tokio::sync::oneshot;

use super::{Log, Moment, Receipt, mirror::Mirror};
use crate::store::{Stamp, Tag};

/// An overwrite that waits to learn the position of its invalidation in the log.
pub(super) struct Overwrite {
    pub serial: u64,
    /// The new entry's tags.
    tags: Vec<Tag>,
    landed: oneshot::Sender<Moment>,
}

impl Overwrite {
    /// Sends the caller `head`, the log's head right after the append, as its stamp. Sends nothing
    /// if this process has invalidated one of the tags again since.
    pub fn land(self, head: Stamp, mirror: &Mirror) {
        if !mirror.has_own_after(self.serial, &self.tags) {
            let _ = self.landed.send(Moment::at(head, self.serial));
        }
    }
}

impl Log {
    /// Invalidates `tag`. The receiver gets the stamp for the new entry, or nothing if somebody
    /// else invalidated one of that entry's `tags` after the caller `came`.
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
            // Drops those whose callers have left with an error, or they would pile up in an
            // outage.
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
