//! Under logical expiry, nothing but a better answer or an invalidation takes a value away.

use super::{
    history::{Answer, Fill, FillEnd, History, Read},
    plan::{Plan, Route, Step, Terms, ms},
    play,
    promises::Violation,
};
use crate::Policy;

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
                || matches!(it.outcome, FillEnd::Absent | FillEnd::Private))
    };
    value.outcome == FillEnd::Value
        && route != Route::Varied
        && read.query.fills()
        && value.query.wants_same(read.query)
        && written.at + plan.slack < read.began.at
        && read.began.at + plan.slack < ends
        && !history.fills.iter().any(ends_it)
}

/// Few drawn plans have slow bodies, logical expiry and a calm fleet all at once.
#[test]
fn a_slow_body_takes_no_stale_value_away() {
    let (ttl, stale) = (ms(200), ms(2000));
    let terms = Terms {
        policy: Policy::logical_expire(ttl).stale_for(stale).jitter(0.0),
        shortest: ttl,
        longest: ttl + stale,
        stale_for: Some(stale),
    };
    for seed in 1..=60 {
        let (plan, history) = play(Plan {
            terms: [terms; Route::ALL.len()],
            menu: vec![Step::Herd],
            failed_calls: 0.0,
            failed_fills: 0.0,
            private_fills: 0.0,
            redirects: 0.0,
            slow_bodies: 0.5,
            ..Plan::draw(seed)
        });
        let violations = check(&plan, &history);
        assert!(violations.is_empty(), "seed {seed}: {violations:#?}");
    }
}
