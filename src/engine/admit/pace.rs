//! A route's pace: how many calls it may have at the origin at once.
//!
//! More calls than an origin has room for only wait there, where nobody can reorder or withdraw
//! them. That shows as latency which grows with concurrency, and only then does the pace fall. An
//! origin that is slow for any other reason is no faster with fewer calls. So every cut is checked,
//! and undone if it did not help.

use std::time::Duration;

use crate::engine::clock::Time;

/// Calls are judged in groups of this many, by the fastest. A queue delays every call, while a
/// route with fast and slow keys still has fast ones.
const GROUP: usize = 8;
/// Calls are slow when they take this many times as long as they would without a queue.
const SLOW: f64 = 2.5;
/// The same ratio, as a cut aims for it. The short queue that remains keeps the origin busy.
const AIM: f64 = 1.5;
/// Two latencies within this ratio of each other count as the same.
const NOISE: f64 = 1.25;
/// No call is taken to need less, so that jitter is not mistaken for a queue.
const SHORTEST: Duration = Duration::from_millis(10);
/// A route that is held back and has had no answer for this long may send one more call.
const SILENCE: Duration = Duration::from_secs(1);
/// The least time between two cuts that only test whether the best latency is the true one.
const TEST_EVERY: Duration = Duration::from_secs(5);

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

/// How the route's callers fare.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(super) enum Demand {
    Met,
    Queueing,
    /// Some have given up or waited long.
    Standing,
}

pub(super) struct Pace {
    limit: usize,
    cap: usize,
    /// The latency of a fast call that met no queue.
    best: Option<Duration>,
    group: Vec<Sample>,
    trend: Trend,
    /// Calls from before the last change of the limit say nothing about its effect.
    changed: Time,
    /// When the route last had an answer, or sent one more call for lack of any.
    heard: Time,
    tested: Time,
}

/// A group of calls, summed up.
#[derive(Clone, Copy)]
struct Load {
    concurrency: f64,
    fastest: Duration,
    /// How many times as long as without a queue they took.
    slowdown: f64,
    is_answered: bool,
}

#[derive(Clone, Copy)]
enum Trend {
    Steady,
    /// Calls have been slow since this group, and it is not yet known why.
    Slow {
        first: Load,
        since: Time,
    },
    /// The limit was cut from `limit` because of `before`. If `tries` more groups are no faster,
    /// the cut is undone.
    Cut {
        before: Load,
        limit: usize,
        tries: u8,
    },
}

impl Pace {
    pub fn new(cap: usize, now: Time) -> Self {
        Self {
            limit: cap,
            cap,
            best: None,
            group: Vec::new(),
            trend: Trend::Steady,
            changed: Time::DAWN,
            heard: now,
            tested: now,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn is_below_the_cap(&self) -> bool {
        self.limit < self.cap
    }

    /// Lets one more call through if the `running` ones all seem to hang, since those would
    /// otherwise hold the route's other keys back for good.
    pub fn nudge(&mut self, running: usize, now: Time) {
        let silence = SILENCE.max(self.slow_from());
        if running >= self.limit && now.since(self.heard.max(self.changed)) >= silence {
            (self.limit, self.heard) = ((running + 1).min(self.cap), now);
        }
    }

    pub fn record(&mut self, sample: Sample, demand: Demand, now: Time) {
        self.heard = now;
        let tells = match sample.reply {
            Reply::Value => true,
            Reply::Other => self.best.is_some_and(|best| sample.took >= best),
            Reply::None => sample.took >= self.slow_from(),
        };
        if tells && sample.began >= self.changed {
            self.group.push(sample);
        }
        if self.group.len() >= self.limit.clamp(2, GROUP) {
            let load = self.sum_up();
            self.adjust(load, demand, now);
        }
    }

    fn slow_from(&self) -> Duration {
        self.best
            .map_or(SILENCE / 2, |best| best.max(SHORTEST).mul_f64(SLOW))
    }

    fn sum_up(&mut self) -> Load {
        let group = &mut self.group;
        group.sort_unstable_by_key(|it| it.took);
        // The second fastest, so that a single freak does not become the measure.
        let values = group.iter().filter(|it| it.reply == Reply::Value);
        let fast = values.map(|it| it.took).nth(1);
        self.best = self.best.into_iter().chain(fast).min();

        let mean = |of: fn(&Sample) -> f64| group.iter().map(of).sum::<f64>() / group.len() as f64;
        let fastest = group.first().map_or(Duration::ZERO, |it| it.took);
        let queued = fastest.saturating_sub(self.best.unwrap_or_default());
        let work = mean(|it| it.took.as_secs_f64()) - queued.as_secs_f64();
        let load = Load {
            concurrency: mean(|it| it.concurrency as f64),
            fastest,
            slowdown: 1.0 + queued.as_secs_f64() / work.max(SHORTEST.as_secs_f64()),
            is_answered: group.iter().any(|it| it.reply != Reply::None),
        };
        group.clear();
        load
    }

    fn adjust(&mut self, load: Load, demand: Demand, now: Time) {
        let (is_slow, limit) = (load.slowdown > SLOW, self.limit);
        let checked = |tries| Trend::Cut {
            before: load,
            limit,
            tries,
        };
        match self.trend {
            // Calls that are all given up are wasted, whatever makes them slow.
            _ if !load.is_answered => self.cut(load, load.slowdown, Trend::Steady, now),
            Trend::Cut {
                before,
                limit,
                tries,
            } if load.is_as_fast_as(before) => match tries {
                0 => self.accept(load, limit, now),
                _ => self.cut(
                    load,
                    0.0,
                    Trend::Cut {
                        before,
                        limit,
                        tries: tries - 1,
                    },
                    now,
                ),
            },
            Trend::Cut { .. } if is_slow => self.cut(load, load.slowdown, checked(1), now),
            // A test has found a better latency, and there may be a better one still.
            Trend::Cut { before, .. }
                if before.slowdown <= SLOW && load.fastest < before.fastest =>
            {
                self.cut(load, 0.0, checked(0), now);
            }
            Trend::Slow { first, since } if is_slow => {
                let growth = load.concurrency / (first.concurrency + 1.0);
                if growth >= 1.5 && load.fastest > first.fastest.mul_f64(NOISE) {
                    self.cut(load, load.slowdown, checked(1), now);
                } else if growth >= 2.0 {
                    self.accept(load, limit, now);
                } else if demand > Demand::Met && now.since(since) >= load.fastest {
                    // Concurrency can grow no further, so only lowering it can tell.
                    self.cut(load, 0.0, checked(1), now);
                }
            }
            _ if is_slow => {
                self.trend = Trend::Slow {
                    first: load,
                    since: now,
                }
            }
            // The best latency may have been seen under load.
            _ if demand == Demand::Standing
                && now.since(self.tested) >= TEST_EVERY.max(20 * load.fastest) =>
            {
                self.cut(load, 0.0, checked(0), now);
            }
            _ => {
                let more = if load.slowdown < AIM { limit } else { 1 };
                self.set(limit.saturating_add(more), Trend::Steady, now);
            }
        }
    }

    /// Lowers the limit as far as `slowdown` calls for, and at least to half of the `load`.
    fn cut(&mut self, load: Load, slowdown: f64, trend: Trend, now: Time) {
        let limit = load.concurrency * (AIM / slowdown).min(0.5);
        self.set((limit.round() as usize).min(self.limit), trend, now);
        (self.changed, self.tested) = (now, now);
    }

    /// Goes on at `limit`, because the latency of `load` does not depend on concurrency.
    fn accept(&mut self, load: Load, limit: usize, now: Time) {
        if load.slowdown > SLOW {
            self.best = Some(load.fastest);
        }
        self.set(limit, Trend::Steady, now);
    }

    fn set(&mut self, limit: usize, trend: Trend, now: Time) {
        let limit = limit.clamp(1, self.cap);
        if limit != self.limit {
            (self.limit, self.changed) = (limit, now);
        }
        self.trend = trend;
    }
}

impl Load {
    fn is_as_fast_as(self, other: Self) -> bool {
        let (own, other) = (self.fastest.max(SHORTEST), other.fastest.max(SHORTEST));
        own.max(other) <= own.min(other).mul_f64(NOISE)
    }
}
