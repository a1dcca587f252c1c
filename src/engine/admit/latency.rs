//! What the latencies of a route's calls say about the queue at its origin.

use std::{mem, time::Duration};

use crate::engine::clock::Time;

/// Calls are judged in groups of this many, by the fastest. A queue delays every call, while a
/// route with fast and slow keys still has fast ones.
const GROUP: usize = 8;
/// Calls are slow when they take this many times as long as they would without a queue.
const SLOW: f64 = 2.5;
/// The same ratio, as the pace aims for it. The short queue that remains keeps the origin busy.
pub(super) const AIM: f64 = 1.5;
/// Two latencies within this ratio of each other count as the same.
const NOISE: f64 = 1.25;
/// No call is taken to need less, so that jitter is not mistaken for a queue.
const SHORTEST: Duration = Duration::from_millis(10);
/// What a call is taken to need before any has had an answer.
const GUESS: Duration = Duration::from_millis(200);

/// What one call says about the origin.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub began: Time,
    /// How many calls the route had at the origin when this one joined them, itself included.
    pub concurrency: usize,
    pub took: Duration,
    pub reply: Reply,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reply {
    /// A value, or absence.
    Value,
    /// Any other answer. If it was fast, the origin may have done no work for it.
    Other,
    /// The call was given up, and would have taken longer.
    None,
}

#[derive(Default)]
pub(super) struct Latencies {
    /// That of a fast call which met no queue.
    best: Option<Duration>,
    group: Vec<Sample>,
}

/// A group of calls, summed up.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub concurrency: f64,
    pub fastest: Duration,
    slowest: Duration,
    /// How many times as long as without a queue they took.
    pub slowdown: f64,
}

impl Latencies {
    fn best(&self) -> Duration {
        self.best.unwrap_or(GUESS).max(SHORTEST)
    }

    pub fn usual(&self) -> Duration {
        self.best().mul_f64(AIM)
    }

    pub fn slow_from(&self) -> Duration {
        self.best().mul_f64(SLOW)
    }

    pub fn is_far_below_the_best(&self, took: Duration) -> bool {
        took.max(SHORTEST).mul_f64(NOISE) < self.best()
    }

    /// Gives the group's load once it is complete. A route with a low `limit` has smaller groups.
    pub fn add(&mut self, sample: Sample, limit: usize) -> Option<Load> {
        if sample.reply == Reply::Value || self.best.is_some_and(|best| sample.took >= best) {
            self.group.push(sample);
        }
        if self.group.len() < limit.clamp(2, GROUP) {
            return None;
        }
        let mut group = mem::take(&mut self.group);
        group.sort_unstable_by_key(|it| it.took);
        // The second fastest, so that a single freak does not become the measure.
        let values = group.iter().filter(|it| it.reply == Reply::Value);
        let fast = values.map(|it| it.took).nth(1);
        self.best = self.best.into_iter().chain(fast).min();

        let mean = |of: fn(&Sample) -> f64| group.iter().map(of).sum::<f64>() / group.len() as f64;
        let (fastest, slowest) = (group.first()?.took, group.last()?.took);
        let queued = fastest.saturating_sub(self.best?).as_secs_f64();
        let work = mean(|it| it.took.as_secs_f64()) - queued;
        Some(Load {
            concurrency: mean(|it| it.concurrency as f64),
            fastest,
            slowest,
            slowdown: 1.0 + queued / work.max(SHORTEST.as_secs_f64()),
        })
    }

    pub fn forget_group(&mut self) {
        self.group.clear();
    }

    /// Notes that `load` met no queue, however slow it was.
    pub fn accept(&mut self, load: Load) {
        if load.is_slow() {
            self.best = Some(load.fastest);
        }
    }
}

impl Load {
    pub fn is_slow(self) -> bool {
        self.slowdown > SLOW
    }

    pub fn is_as_fast_as(self, other: Self) -> bool {
        let (own, other) = (self.fastest.max(SHORTEST), other.fastest.max(SHORTEST));
        own.max(other) <= own.min(other).mul_f64(NOISE)
    }

    pub fn half(self) -> usize {
        (self.concurrency / 2.0).round() as usize
    }

    /// The concurrency at which it would meet only a short queue, or half its own if that is less.
    pub fn at_the_aim(self) -> usize {
        ((self.concurrency * AIM / self.slowdown).round() as usize).min(self.half())
    }

    /// The concurrency at which its calls would still end well within `patience`.
    pub fn within(self, patience: Duration) -> usize {
        (self.concurrency * 0.75 * patience.div_duration_f64(self.slowest)) as usize
    }
}
