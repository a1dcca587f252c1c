//! The promise of one fill: a key's second call to the origin needs a reason.

use std::time::Duration;

use super::{
    history::{Fill, FillEnd, History, Pace},
    plan::{Plan, Route},
    promises::Violation,
};

pub(super) fn check(plan: &Plan, history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    for (at, first) in history.fills.iter().enumerate() {
        for second in &history.fills[at + 1..] {
            let pair = Pair {
                plan,
                history,
                first,
                second,
            };
            // No trouble excuses this: whichever lost the lease must have had its write refused.
            if first.leased.is_some() && first.leased == second.leased && pair.overlaps() {
                let promise = "only the lease's holder stores";
                found.push(Violation::new(promise, (first, second)));
            }
            if pair.is_one_too_many() {
                found.push(Violation::new("one fill", (first, second)));
            }
        }
    }
    found
}

/// Two fills, in the order in which they began.
struct Pair<'a> {
    plan: &'a Plan,
    history: &'a History,
    first: &'a Fill,
    second: &'a Fill,
}

impl Pair<'_> {
    fn is_one_too_many(&self) -> bool {
        let (first, second) = (self.first.query, self.second.query);
        if !(first.fills() && second.fills() && first.wants_same(second)) {
            return false;
        }
        let needless = if self.overlaps() {
            // Past the fill timeout the lease is given up.
            self.second.began.at + self.plan.slack
                < self.first.began.at + self.plan.settings.fill_timeout
        } else {
            self.is_good(self.first) && !self.has_expired(self.first) && !self.is_invalidated()
        };
        needless
            && !self.is_troubled()
            && !self.follows_two_failures()
            && !self.follows_pass_marker()
            && !self.may_have_lost_its_signpost()
    }

    fn overlaps(&self) -> bool {
        self.second.began < self.first.ended
    }

    fn is_good(&self, fill: &Fill) -> bool {
        matches!(fill.outcome, FillEnd::Value | FillEnd::Absent) && self.is_in_time(fill)
    }

    fn is_in_time(&self, fill: &Fill) -> bool {
        fill.ended.at + self.plan.slack < fill.began.at + self.plan.settings.fill_timeout
    }

    fn has_expired(&self, fill: &Fill) -> bool {
        let shortest = self.plan.terms(fill.query.resource.route).shortest;
        // Soon after an invalidation, `replica_lag` cuts a life short.
        let lag = self.plan.settings.replica_lag;
        let mut invalidations = self.history.invalidations.iter().filter(|_| !lag.is_zero());
        self.second.began.at + self.plan.slack >= fill.ended.at + shortest
            || invalidations.any(|it| {
                it.called < fill.ended && fill.began.at <= it.returned.at + lag + self.plan.slack
            })
    }

    /// An invalidation also voids a fill that began just after it, in a process yet to hear of it.
    fn is_invalidated(&self) -> bool {
        let (plan, first) = (self.plan, self.first);
        // Trimming raises the horizon, and rebuilds write to the log too.
        let guarded = plan.resources.iter().any(|it| it.route == Route::Guarded);
        // A refresh is stamped when its request comes, however long it then waits.
        let read = &self.history.reads[first.read];
        let is_refresh = read.status.ends_with("detail=stale");
        let stamped = read.ended.filter(|_| is_refresh).unwrap_or(first.began);
        let mut invalidations = self.history.invalidations.iter();
        (plan.trims_log() && guarded)
            || invalidations.any(|it| {
                let heard = it.returned.at
                    + plan.settings.heartbeat
                    + plan.settings.replica_lag
                    + plan.slack;
                (plan.trims_log() || first.query.resource.route == Route::Page || it.covers(first))
                    && it.called < self.second.began
                    && stamped.at.min(first.began.at) <= heard
            })
    }

    /// From when events bear on the pair: a window before either request came.
    fn since(&self) -> Duration {
        let came = |fill: &Fill| self.history.reads[fill.read].began.at;
        let first = came(self.first).min(came(self.second));
        first.saturating_sub(self.plan.settings.window + self.plan.slack)
    }

    /// A pause, an outage or a lost key can cost a lease, or an entry.
    fn is_troubled(&self) -> bool {
        let mut troubles = self.history.troubles.iter();
        troubles.any(|it| it.from <= self.second.began.at && it.until >= self.since())
    }

    /// The fills under the same plain key, of any variant, that began before the second.
    fn earlier(&self) -> impl Iterator<Item = &Fill> {
        let query = self.first.query;
        self.history.fills.iter().filter(move |it| {
            (it.query.resource, it.query.user) == (query.resource, query.user)
                && it.query.fills()
                && it.began < self.second.began
        })
    }

    /// After two failed fills, waiters stop waiting for the lease. They cannot tell a failure from a
    /// lease that was given back, or from an entry that expired before a late ring woke them.
    fn follows_two_failures(&self) -> bool {
        // The failures count for every request that still waits, not only for the two that fill.
        let waiting = self.history.reads.iter().filter(|it| {
            it.query.wants_same(self.second.query)
                && [self.first.process, self.second.process].contains(&it.process)
                && it.ended.is_some_and(|ended| ended > self.first.began)
        });
        let since = waiting
            .map(|it| it.began.at)
            .fold(self.since(), Duration::min);
        let recent = self.earlier().filter(|it| it.ended.at >= since);
        let failed = recent.filter(|it| !self.is_good(it) || self.has_expired(it));
        let key = self.first.leased.as_ref().or(self.second.leased.as_ref());
        let given_back = self.history.given_back.iter().filter(|(at, leased)| {
            at.at >= since && *at < self.second.began && key.is_none_or(|key| key == leased)
        });
        failed.count() + given_back.count() >= 2
    }

    /// Under a pass marker, callers go to the origin side by side.
    fn follows_pass_marker(&self) -> bool {
        let pass_ttl = self.plan.settings.pass_ttl;
        let redirects = self.earlier().filter(|it| it.outcome == FillEnd::Redirect);
        let marked_until = |it: &Fill| match (it.outcome, it.pace) {
            (_, Pace::SlowWithoutLength) => Some(it.began.at + self.plan.settings.fill_timeout),
            (FillEnd::Private, _) => Some(it.ended.at),
            _ => None,
        };
        let mut ends = self
            .earlier()
            .filter_map(marked_until)
            .chain(redirects.skip(1).map(|it| it.ended.at));
        ends.any(|ended| ended + pass_ttl >= self.since())
    }

    /// Variants are found through the entry under the plain key. Once that has expired, the next
    /// request fills it, even if its own variant is still stored. Once trouble or a marker has cost the
    /// store that entry, processes may hold different ones, and look for a variant under different keys.
    fn may_have_lost_its_signpost(&self) -> bool {
        let mut troubles = self.history.troubles.iter();
        let may_mark = |it: &Fill| {
            matches!(it.outcome, FillEnd::Private | FillEnd::Redirect)
                || it.pace == Pace::SlowWithoutLength
        };
        self.first.query.resource.route == Route::Varied
            && (self
                .earlier()
                .any(|it| self.has_expired(it) || may_mark(it))
                || troubles.any(|it| it.from <= self.second.began.at))
    }
}
