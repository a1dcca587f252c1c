//! What a slow or sick origin may cost: how many calls run at once, and who waits or is shed.
//!
//! These hold within each process, so no trouble with the store excuses a breach.

use std::time::Duration;

use super::{
    history::{Answer, Fill, FillEnd, History, Read},
    plan::{Plan, Route, Step},
    promises::Violation,
};

pub(super) fn check(plan: &Plan, history: &History) -> Vec<Violation> {
    let (run, mut found) = (Run { plan, history }, Vec::new());
    for fill in history.fills.iter().filter(|it| it.query.fills()) {
        let broken = run.too_many_at_once(fill);
        found.extend(broken.map(|promise| Violation::new(promise, fill)));
    }
    for read in history.reads.iter().filter(|it| it.ended.is_some()) {
        let broken = run.wrongly_shed(read).or_else(|| run.held_up(read));
        found.extend(broken.map(|promise| Violation::new(promise, read)));
    }
    found
}

struct Run<'a> {
    plan: &'a Plan,
    history: &'a History,
}

impl Run<'_> {
    fn deadline(&self, fill: &Fill) -> Duration {
        fill.began.at + self.plan.settings.fill_timeout
    }

    fn is_late(&self, fill: &Fill) -> bool {
        fill.ended.at >= self.deadline(fill)
    }

    /// The calls in one process whose results others could wait for.
    fn fills_in(&self, process: usize) -> impl Iterator<Item = &Fill> {
        let fills = self.history.fills.iter();
        fills.filter(move |it| it.process == process && it.query.fills())
    }

    fn too_many_at_once(&self, fill: &Fill) -> Option<&'static str> {
        if self.plan.may_go_side_by_side() {
            return None;
        }
        let runs = |it: &&Fill| it.began <= fill.began && fill.began < it.ended;
        let in_time = |it: &&Fill| fill.began.at < self.deadline(it);
        let running: Vec<_> = self
            .fills_in(fill.process)
            .filter(runs)
            .filter(in_time)
            .collect();
        // A page only waits for its parts, which borrow its place.
        let working = || {
            running
                .iter()
                .filter(|it| it.query.resource.route != Route::Page)
        };
        let cap = self.plan.settings.max_origin_calls;
        let same_key = running.iter().filter(|it| it.query.wants_same(fill.query));
        if same_key.count() > 1 && fill.query.resource.route != Route::Varied {
            Some("one call at a time for a key")
        } else if working().count() > cap {
            Some("the origin cap")
        } else if working().filter(|it| self.is_for_nobody(it)).count() > (cap / 2).max(1) {
            Some("refreshes take half the cap")
        } else {
            None
        }
    }

    /// Whether it is a refresh that no request was waiting for when it began.
    fn is_for_nobody(&self, fill: &Fill) -> bool {
        let since = fill.began.at.saturating_sub(self.plan.settings.queue_wait);
        let is_at_once = |it: &Read| {
            it.status.ends_with("detail=stale") && it.ended.is_some_and(|end| end.at == it.began.at)
        };
        let mut reads = self.history.reads.iter();
        reads.all(|it| is_at_once(it) || !self.waits_for(it, fill, since, fill.began.at))
    }

    fn waits_for(&self, read: &Read, fill: &Fill, from: Duration, until: Duration) -> bool {
        (read.process, read.query.resource) == (fill.process, fill.query.resource)
            && read.began.at <= until
            && read.ended.is_none_or(|ended| ended.at >= from)
    }

    fn wrongly_shed(&self, read: &Read) -> Option<&'static str> {
        let shed = read.ended.filter(|_| read.answer == Some(Answer::Shed))?.at;
        let failed = |it: &Fill| {
            it.query.resource == read.query.resource
                && (it.outcome.is_failure() || self.is_late(it))
                && it.began.at <= shed
        };
        // Once a process has seen the origin fail, failures in the others count too.
        let is_recent = |it: &&Fill| it.ended.at + self.plan.slack >= read.began.at;
        if self.fills_in(read.process).any(failed)
            && self.history.fills.iter().filter(is_recent).any(failed)
        {
            None
        } else {
            (!self.plan.may_shed()).then_some("only the cap and failures shed")
        }
    }

    /// Looks at the fills of its key that began and ended while it waited.
    fn held_up(&self, read: &Read) -> Option<&'static str> {
        let (plan, number) = (self.plan, self.history.number_of(read));
        let own = self.history.fills.iter().find(|it| it.read == number);
        let until = own.map_or(read.ended?, |own| {
            own.began.min(read.ended.unwrap_or(own.began))
        });
        // A request that waits for a sync, or for its variant's key, is not in that queue yet.
        let mut troubles = self.history.troubles.iter();
        if read.query.resource.route == Route::Varied
            || !read.query.fills()
            || troubles
                .any(|it| it.from <= until.at && it.until + plan.settings.window >= read.began.at)
        {
            return None;
        }
        let meanwhile = |it: &&Fill| {
            it.query.wants_same(read.query)
                && read.began.at + plan.slack < it.began.at
                && it.ended < until
        };
        let fills: Vec<_> = self.fills_in(read.process).filter(meanwhile).collect();
        let all = |is: fn(&Fill) -> bool| fills.len() >= 2 && fills.iter().all(|it| is(it));
        // It is shed by the first failure once it has waited for long enough.
        // To its waiters, a fill that runs past its deadline has failed at that.
        let failed_at = |it: &Fill| it.ended.at.min(self.deadline(it));
        let patience = failed_at(fills.get(1)?) + plan.settings.queue_wait + plan.slack;
        let last = fills.iter().find(|it| failed_at(it) > patience);
        let ended_well = |it: &Fill| {
            it.query.wants_same(read.query)
                && !it.outcome.is_failure()
                && it.ended > read.began
                && it.began < until
        };
        if all(|it| it.outcome.is_failure())
            && last.is_some_and(|it| until.at > failed_at(it) + plan.slack)
            && !self.history.fills.iter().any(ended_well)
        {
            Some("waiters at a failing origin are shed in time")
        } else if all(|it| it.outcome == FillEnd::Redirect)
            // Those that began in the same instant as its own went side by side with it.
            && fills.iter().filter(|it| it.began.at < until.at).count() > 3
            && plan.failed_fills == 0.0
            && !plan.menu.contains(&Step::Invalidate)
        {
            Some("ordinary answers do not queue")
        } else {
            None
        }
    }
}
