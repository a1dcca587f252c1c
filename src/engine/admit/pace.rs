//! A route's pace: how many calls it may have at the origin at once.
//!
//! More calls than an origin has room for only wait there, where nobody can reorder or withdraw
//! them. That shows as latency which grows with concurrency, and only then does the pace fall. An
//! origin that is slow for any other reason is no faster with fewer calls. So every cut is checked,
//! and undone if it did not help.
//!
//! A call that was given up has no latency, but the origin still works on it. So it is *lost*, and
//! counts against the pace until another call has an answer.

use std::{mem, time::Duration};

use super::latency::{AIM, Latencies, Load, Reply, Sample};
use crate::engine::clock::Time;

/// A route that is held back and has had no answer for this long may send one more call.
const SILENCE: Duration = Duration::from_secs(1);
/// The same after a lost call, at most.
const PAUSE: Duration = Duration::from_secs(2);
/// With fewer calls than this at the origin, a lost one may only be of a key that hangs.
const SEVERAL: usize = 4;
/// The least time between two cuts that only test whether the best latency is the true one.
const TEST_EVERY: Duration = Duration::from_secs(5);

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
    latencies: Latencies,
    trend: Trend,
    /// The calls that were lost since the last answer.
    lost: usize,
    /// How long the last lost call had run, and until when that is taken for the callers' patience.
    patience: (Duration, Time),
    /// Calls from before the last change of the limit say nothing about its effect.
    changed: Time,
    answered: Time,
    /// When a call last ended, or one more was sent for lack of that.
    heard: Time,
    tested: Time,
}

#[derive(Clone, Copy)]
enum Trend {
    Steady,
    /// Calls have been slow since this load, and it is not yet known why.
    Slow(Load, Time),
    Cut(Cut),
    /// The limit was cut from `limit` because calls were lost and none had an answer. If one that
    /// was running then gets an answer after all, the route goes on with half as many as that met,
    /// or at the cap if it was there and lost only a few.
    Silent {
        limit: usize,
        /// None of the lost calls had become slow. So an answer at the usual speed undoes the cut.
        is_doubtful: bool,
    },
}

/// The limit was cut from `limit` because of `cause`. If `tries` more loads are no faster, the cut
/// is undone.
#[derive(Clone, Copy)]
struct Cut {
    cause: Load,
    limit: usize,
    tries: u8,
}

impl Pace {
    pub fn new(cap: usize, now: Time) -> Self {
        Self {
            limit: cap,
            cap,
            latencies: Latencies::default(),
            trend: Trend::Steady,
            lost: 0,
            patience: (Duration::ZERO, Time::DAWN),
            changed: Time::DAWN,
            answered: now,
            heard: now,
            tested: now,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.saturating_sub(self.lost)
    }

    pub fn is_below_the_cap(&self) -> bool {
        self.limit < self.cap
    }

    /// Notes the first call after a time without any. The origin has had a rest, and what was true of
    /// the last calls need not be of these.
    pub fn resume(&mut self, now: Time) {
        if now.since(self.heard) >= SILENCE && self.patience(now).is_none() {
            self.lost = 0;
            self.set(self.cap, Trend::Steady, now);
        }
    }

    /// Lets one more call through if the `running` ones all seem to hang or none may run, since the
    /// route's other keys would otherwise be held back for good.
    pub fn nudge(&mut self, running: usize, now: Time) {
        let silence = match self.lost {
            0 => SILENCE.max(self.latencies.slow_from()),
            _ => PAUSE.min(self.patience.0),
        };
        if running >= self.limit() && now.since(self.heard.max(self.changed)) >= silence {
            self.limit = self.limit.max(running + 1).min(self.cap);
            (self.lost, self.heard) = (self.limit.saturating_sub(running + 1), now);
        }
    }

    /// Notes the end of one of the `running` calls.
    pub fn record(&mut self, sample: Sample, running: usize, demand: Demand, now: Time) {
        self.heard = now;
        if sample.reply == Reply::None {
            return self.lose(sample.took, running, now);
        }
        let lost = mem::take(&mut self.lost);
        self.answered = now;
        if let Trend::Silent { limit, is_doubtful } = self.trend {
            let was_running = sample.began < self.changed;
            let is_faster = !was_running && self.latencies.is_far_below_the_best(sample.took);
            let limit = match was_running {
                _ if is_doubtful && !is_faster => limit,
                true if limit == self.cap && lost < SEVERAL => limit,
                true => limit.min(sample.concurrency) / 2,
                false => 1,
            };
            self.set(limit, Trend::Steady, now);
        }
        if sample.began >= self.changed
            && sample.concurrency <= self.limit
            && let Some(load) = self.latencies.add(sample, self.limit)
        {
            self.adjust(load, demand, now);
        }
    }

    fn patience(&self, now: Time) -> Option<Duration> {
        (now < self.patience.1).then_some(self.patience.0)
    }

    fn lose(&mut self, took: Duration, running: usize, now: Time) {
        // Its caller did not wait for as long as any call takes.
        if took < self.latencies.usual() {
            return;
        }
        if running >= SEVERAL && self.limit > 1 && now.since(self.answered) >= took / 4 {
            // Only the first time, or an origin that cannot take it would be flooded in turns.
            let (limit, is_doubtful) = (self.limit, self.patience(now).is_none());
            self.set(1, Trend::Silent { limit, is_doubtful }, now);
        }
        if let Trend::Silent { is_doubtful, .. } = &mut self.trend {
            *is_doubtful &= took < self.latencies.slow_from();
        }
        if self.is_below_the_cap() {
            (self.lost, self.patience) = (self.lost + 1, (took, now + took.saturating_mul(5)));
        }
    }

    fn adjust(&mut self, load: Load, demand: Demand, now: Time) {
        let (cause, limit) = (load, self.limit);
        let checked = |tries| Cut {
            cause,
            limit,
            tries,
        };
        match self.trend {
            Trend::Cut(mut cut) if load.is_as_fast_as(cut.cause) => match cut.tries {
                0 => self.accept(load, cut.limit, now),
                _ => {
                    cut.tries -= 1;
                    self.cut(load.half(), cut, now);
                }
            },
            Trend::Cut(_) if load.is_slow() => self.cut(load.at_the_aim(), checked(1), now),
            // A test has found a better latency, and there may be a better one still.
            Trend::Cut(cut) if !cut.cause.is_slow() && load.fastest < cut.cause.fastest => {
                self.cut(load.half(), checked(0), now);
            }
            Trend::Slow(first, since) if load.is_slow() => {
                let growth = load.concurrency / (first.concurrency + 1.0);
                if growth >= 1.5 && load.fastest > first.fastest && !load.is_as_fast_as(first) {
                    self.cut(load.at_the_aim(), checked(1), now);
                } else if growth >= 2.0 {
                    self.accept(load, limit, now);
                } else if demand > Demand::Met && now.since(since) >= load.fastest {
                    // Concurrency can grow no further, so only lowering it can tell.
                    self.cut(load.half(), checked(1), now);
                }
            }
            _ if load.is_slow() => self.trend = Trend::Slow(load, now),
            _ if demand == Demand::Standing && self.is_due_for_a_test(load, now) => {
                self.cut(load.half(), checked(0), now);
            }
            _ => {
                let more = if load.slowdown < AIM { limit } else { 1 };
                self.raise(load, limit.saturating_add(more), now);
            }
        }
    }

    /// The best latency may have been seen under load. A test costs half of a round of calls, so
    /// only the first comes early.
    fn is_due_for_a_test(&self, load: Load, now: Time) -> bool {
        let rounds = if self.changed == Time::DAWN { 2 } else { 20 };
        now.since(self.tested) >= TEST_EVERY.max(rounds * load.fastest)
    }

    fn cut(&mut self, limit: usize, cut: Cut, now: Time) {
        self.set(limit.min(self.limit), Trend::Cut(cut), now);
        (self.changed, self.tested) = (now, now);
    }

    /// Goes on at `limit`, because the latency of `load` does not depend on concurrency.
    fn accept(&mut self, load: Load, limit: usize, now: Time) {
        self.latencies.accept(load);
        self.raise(load, limit, now);
    }

    /// Raises the limit, but not so far that calls would be lost again.
    fn raise(&mut self, load: Load, limit: usize, now: Time) {
        let most = self.patience(now).map_or(self.cap, |it| load.within(it));
        self.set(limit.min(most.max(self.limit)), Trend::Steady, now);
    }

    fn set(&mut self, limit: usize, trend: Trend, now: Time) {
        let limit = limit.clamp(1, self.cap);
        if limit != self.limit {
            (self.limit, self.changed) = (limit, now);
            self.latencies.forget_group();
        }
        self.trend = trend;
    }
}
