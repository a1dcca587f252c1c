//! What the last reads found, as a guess at what the next ones will. A wrong guess costs a round
//! trip.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::store::{Read, redis::net::Lane};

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
    under_way: AtomicUsize,
    /// The share of recent reads for which plain commands were the better choice.
    gained: AtomicUsize,
    /// About the length of the longest recent value.
    value_len: AtomicUsize,
}

/// Keeps reads counted until it is dropped.
pub(super) struct UnderWay<'a> {
    forecast: &'a Forecast,
    own: usize,
    all: usize,
}

impl Forecast {
    pub fn begin(&self, reads: usize) -> UnderWay<'_> {
        UnderWay {
            forecast: self,
            own: reads,
            all: self.under_way.fetch_add(reads, Relaxed) + reads,
        }
    }

    pub fn expects_values(&self) -> bool {
        self.gained.load(Relaxed) >= ALL * 3 / 4
    }

    /// The longest value that a plain command fetches. The bytes fetched of a longer one are wasted,
    /// so the limit stays near what is expected.
    pub fn room_for_plain(&self) -> usize {
        let expected = 2 * self.value_len.load(Relaxed);
        self.share_of_room().max(expected.min(Lane::SMALL))
    }

    pub fn room_for_script(&self) -> usize {
        self.share_of_room().max(Lane::SMALL)
    }

    fn share_of_room(&self) -> usize {
        ROOM / self.under_way.load(Relaxed).max(1)
    }
}

impl UnderWay<'_> {
    pub fn found(&self, read: &Read) {
        let Forecast {
            gained, value_len, ..
        } = self.forecast;
        let mut gains = false;
        if let Read::Entry { bytes, .. } = read {
            let (len, faded) = (bytes.len(), value_len.load(Relaxed) / MEMORY * (MEMORY - 1));
            value_len.store(len.max(faded), Relaxed);
            let fits = len <= Lane::SMALL.max(ROOM / self.all);
            gains = fits && (self.all >= MANY_READS || self.all * len >= MANY_BYTES);
        }
        let sum = gained.load(Relaxed) * (MEMORY - 1) + usize::from(gains) * ALL;
        gained.store(sum / MEMORY, Relaxed);
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.forecast.under_way.fetch_sub(self.own, Relaxed);
    }
}
