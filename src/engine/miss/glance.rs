//! A look into the store before a request joins a queue.
//!
//! A flight costs a request more than the read itself. So while the store is busy and most reads
//! find an entry, a request first reads its entry by itself: a *glance*. That takes no lease, so
//! the request may hang up at any moment. One request per key glances at a time; the others share a
//! flight.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use super::{Misses, context::FillContext, lookup::Seen};
use crate::{
    engine::{
        entry::{Codec, Entry, key::Key},
        hit::{Hit, Source},
        tiers::Found,
    },
    policy::Policy,
    store::{KeyHash, Read},
};

/// Enough that fewer than 1% of keys find their mark taken while 64 others are being read.
const MARKS: usize = 8192;

/// Marks the keys that are being looked at. Keys that share a mark only cost each other a flight.
pub(super) struct Glances([AtomicBool; MARKS]);

struct Mark<'a>(&'a AtomicBool);

impl Glances {
    pub fn new() -> Arc<Self> {
        Arc::new(Self([const { AtomicBool::new(false) }; MARKS]))
    }

    fn mark(&self, KeyHash([_, high, low, ..]): KeyHash) -> Option<Mark<'_>> {
        let mark = &self.0[usize::from(u16::from_be_bytes([high, low])) % MARKS];
        (!mark.swap(true, Relaxed)).then(|| Mark(mark))
    }
}

impl Drop for Mark<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

impl Misses {
    pub fn is_worth_a_glance(&self) -> bool {
        self.flights.tiers.store.expects_entries()
    }

    /// Reads the store, and gives its entry if that is fresh, valid and has no variants. Otherwise
    /// gives what the read found, so that the flight need not repeat it.
    pub async fn glance(&self, key: &Key, codec: &Codec, policy: &Policy) -> Result<Hit, Seen> {
        let (tiers, queues) = (&*self.flights.tiers, &self.flights.queues);
        tiers.invalidator.note_use();
        let hash = tiers.hasher.hash(key);
        // A local entry was just found unusable, and the store most likely has the same one.
        let is_in_vain = tiers.local.get(key).is_some() || !tiers.log.is_trusted();
        let _mark = (self.glances.mark(hash))
            .filter(|_| !is_in_vain && !queues.has(hash))
            .ok_or(Seen::Nothing)?;
        let asked = tiers.clock.now();
        let entry = match tiers.store.read(hash, None, None).await {
            Ok(Read::Entry { bytes, left }) => {
                let entry = tiers.decode(hash, codec, Found { bytes, left, asked });
                entry.ok_or(Seen::Nothing)?
            }
            Ok(_) => return Err(Seen::NoEntry),
            Err(_) => return Err(Seen::Failure),
        };
        tiers.admit(key, &entry, policy).await;
        let now = tiers.clock.now();
        let is_plain = |it: &Entry| it.has_content() && it.head.variant.is_none();
        if is_plain(&entry)
            && now < entry.fresh_until
            && tiers.log.allows(&entry, now)
            && FillContext::takes(tiers, &entry)
        {
            let source = Source::Shared;
            return Ok(Hit { entry, source, now });
        }
        Err(Seen::Entry(entry))
    }
}
