//! Under logical expiry, nothing but a better answer or an invalidation takes a value away.

use super::{
    history::{Answer, Fill, History, Outcome, Read},
    plan::{Plan, Route},
    promises::Violation,
};

pub(super) fn check(plan: &Plan, history: &History) -> Vec<Violation> {
    if !history.troubles.is_empty() || !history.invalidations.is_empty() || plan.trims_log() {
        return Vec::new();
    }
    let missed = history.reads.iter().filter(|read| {
        let is_answered = read.answer.is_some_and(|it| it != Answer::HungUp);
        is_answered && !read.status.contains("; hit") && !read.status.ends_with("collapsed")
    });
    let lost = missed.filter_map(|read| {
        let value = history
            .fills
            .iter()
            .find(|it| should_serve(plan, history, it, read))?;
        Some(Violation::new("a stale value stays", (read, value)))
    });
    lost.collect()
}

fn should_serve(plan: &Plan, history: &History, value: &Fill, read: &Read) -> bool {
    let route = read.query.resource.route;
    let (Some(written), Some(stale_for)) = (value.written, plan.terms(route).stale_for) else {
        return false;
    };
    let ends = value.ended.at + plan.terms(route).shortest + stale_for;
    // A marker from before the value may live on in another process.
    let ends_it = |it: &Fill| {
        let may_leave_a_marker = it.began < written && it.may_leave_a_marker();
        // So may a fill, which the request then waits for.
        let is_running = it.process == read.process && it.began < written && it.ended > read.began;
        it.query.resource == read.query.resource
            && it.began.at < read.began.at + plan.slack
            && (may_leave_a_marker
                || is_running
                || matches!(it.outcome, Outcome::Absent | Outcome::Private))
    };
    value.outcome == Outcome::Value
        && route != Route::Varied
        && read.query.fills()
        && value.query.wants_same(read.query)
        && written.at + plan.slack < read.began.at
        && read.began.at + plan.slack < ends
        && !history.fills.iter().any(ends_it)
}
