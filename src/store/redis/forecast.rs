//! What the last reads found, and whether they came alone, as a guess at what the next will. A wrong
//! guess costs a round trip.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::net::Lane;
use crate::store::Read;

/// The bytes that all reads under way may fetch in their first reply, split evenly. So a few larger
/// values need no second round trip, and many of them cannot clog the connection.
const ROOM: usize = 128 << 10;
/// From this many reads at once, or this many bytes, plain commands save enough to risk a second
/// round trip for a miss.
const MANY_READS: usize = 4;
const MANY_BYTES: usize = 4 << 10;
/// The fixed-point scale of `gained`: the value that means every read.
const ALL: usize = 1 << 12;
/// About how many recent reads are remembered.
const MEMORY: usize = 16;

#[derive(Default)]
pub(super) struct Forecast {
    /// Each read under way holds a clone.
    under_way: Arc<()>,
    /// The share of recent reads for which plain commands were the better choice.
    gained: AtomicUsize,
    /// How many reads in a row had no other beside them.
    lone: AtomicUsize,
}

impl Forecast {
    /// Counts a read as under way, until the function that it gives is told the outcome or dropped.
    pub fn begin(&self, keys: usize) -> impl FnOnce(&Read) {
        let (reads, counted) = (Arc::strong_count(&self.under_way), self.under_way.clone());
        let lone = self.lone.load(Relaxed).min(MEMORY) + 1;
        (self.lone).store(if reads * keys == 1 { lone } else { 0 }, Relaxed);
        move |read| {
            drop(counted);
            let gains = matches!(read, Read::Entry { bytes, .. }
                if bytes.len() <= Lane::SMALL.max(ROOM / reads)
                    && (reads >= MANY_READS || reads * bytes.len() >= MANY_BYTES));
            let sum = self.gained.load(Relaxed) * (MEMORY - 1) + usize::from(gains) * ALL;
            self.gained.store(sum / MEMORY, Relaxed);
        }
    }

    pub fn expects_values(&self) -> bool {
        self.gained.load(Relaxed) >= ALL * 3 / 4
    }

    pub fn expects_company(&self) -> bool {
        self.lone.load(Relaxed) < MEMORY
    }

    /// The longest value that a call for `keys` keys fetches in its first reply.
    pub fn room(&self, keys: usize) -> usize {
        let reads = Arc::strong_count(&self.under_way) - 1;
        Lane::SMALL.max(ROOM / reads.max(keys).max(1))
    }
}
