//! What the last reads found, as a guess at what the next ones will. A wrong guess costs a round
//! trip.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The fixed-point scale of `found`: the value that means that every read found an entry.
const ALL: usize = 1 << 12;
/// About how many recent reads `found` is averaged over.
const MEMORY: usize = 16;

#[derive(Default)]
pub(super) struct Forecast {
    found: AtomicUsize,
    value_len: AtomicUsize,
}

impl Forecast {
    /// Updates the forecast from one reply: each read's value length, or `None` for a miss.
    pub fn learn(&self, values: impl Iterator<Item = Option<usize>>) {
        let (mut found, mut longest) = (self.found.load(Relaxed), None);
        for len in values {
            found = (found * (MEMORY - 1) + len.map_or(0, |_| ALL)) / MEMORY;
            longest = longest.max(len);
        }
        self.found.store(found, Relaxed);
        if let Some(longest) = longest {
            self.value_len.store(longest, Relaxed);
        }
    }

    pub fn expects_values(&self) -> bool {
        self.found.load(Relaxed) >= ALL * 3 / 4
    }

    /// The longest value in the last reply that had any.
    pub fn value_len(&self) -> usize {
        self.value_len.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn a_few_misses_among_hits_change_nothing_and_a_run_of_them_does() {
        let forecast = Forecast::default();
        assert!(!forecast.expects_values());
        forecast.learn(repeat_n(Some(700), 64).chain([None, None]));
        assert!(forecast.expects_values());
        forecast.learn(repeat_n(None, 4));
        assert!(!forecast.expects_values());
        assert_eq!(forecast.value_len(), 700);
    }
}
