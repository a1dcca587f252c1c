//! The promises, as checks on a history. Each exemption is stated where it is made.

use std::fmt::Debug;

use super::{
    bounds,
    fleet::Part,
    history::{Cause, Contact, Fill, FillEnd, History, Invalidation, Read, Row, Target},
    one_fill,
    plan::{Plan, Step},
    stale,
};

#[derive(Debug, Clone)]
pub(super) struct Violation {
    pub promise: &'static str,
    pub evidence: String,
}

impl Violation {
    pub fn new(promise: &'static str, evidence: impl Debug) -> Self {
        let evidence = format!("{evidence:?}");
        Self { promise, evidence }
    }
}

pub(super) fn check(plan: &Plan, history: &History) -> Vec<Violation> {
    let mut found = history.violations.clone();
    for check in [one_fill::check, bounds::check, stale::check] {
        found.extend(check(plan, history));
    }
    for (number, read, fill) in history.served() {
        if fill.read != number && !may_share(plan, read, fill) {
            found.push(Violation::new("no leak", (read, fill)));
        }
        let longest = plan.terms(read.query.resource.route).longest;
        if read.began.at > fill.stored() + longest + plan.slack {
            found.push(Violation::new("no tier extends a life", (read, fill)));
        }
        found.extend(missed_invalidation(plan, history, read, fill));
        found.extend(outlived_the_lag(plan, history, read, fill));
    }
    for rejection in &history.rejections {
        let mut rows = history.rows.iter();
        if let Some(row) = rows.find(|it| it.id == rejection.id && it.visible < rejection.asked)
            && !is_known_to_nobody(history, row)
        {
            let promise = "the guard never rejects an item that exists";
            found.push(Violation::new(promise, (rejection, row)));
        }
    }
    found
}

/// The one exemption for guards, which `Guard::add` states: the log is lost after an addition, and
/// a rebuild then reads the rows before this one is visible.
fn is_known_to_nobody(history: &History, row: &Row) -> bool {
    let troubles = history.troubles.iter();
    let mut losses = troubles.filter(|it| it.cause == Cause::Step(Step::Lose(Part::Log)));
    losses.any(|loss| {
        let mut scans = history.scans.iter();
        row.added.at <= loss.until && scans.any(|&scan| loss.from <= scan.at && scan < row.visible)
    })
}

/// Whether `read` may have the result of another request's fill.
fn may_share(plan: &Plan, read: &Read, fill: &Fill) -> bool {
    let shareable = match fill.outcome {
        FillEnd::Value | FillEnd::Absent => true,
        // Only for those in its own process who waited for it.
        FillEnd::ServerError => {
            read.process == fill.process && read.began.at <= fill.ended.at + plan.slack
        }
        _ => false,
    };
    shareable && fill.query.fills() && fill.query.wants_same(read.query)
}

/// The invalidations that forbid an old value for `read`. After a soft one it may be served, but not
/// as fresh. A page that goes past the cache reads its parts as any client does.
fn binding<'a>(history: &'a History, read: &Read) -> impl Iterator<Item = &'a Invalidation> {
    // An error has no status that would say so.
    let may_have_passed = read.status.contains("fwd=bypass") || read.status.is_empty();
    let is_stale = read.status.ends_with("detail=stale") || may_have_passed;
    (history.invalidations.iter()).filter(move |it| !(it.is_soft && is_stale))
}

fn missed_invalidation(
    plan: &Plan,
    history: &History,
    read: &Read,
    fill: &Fill,
) -> Option<Violation> {
    let mut later = binding(history, read).filter(|it| {
        let mut sources = history.sources(fill);
        sources.any(|source| source.began < it.called && it.covers(source))
    });
    later.find_map(|it| {
        let promise = if it.process == read.process && it.returned < read.began {
            // Whatever it returned, and cut off or not.
            "an invalidation holds in its own process"
        } else if it.settled? < read.began
            && !is_excused_by_outage(plan, history, read, fill)
            && !(plan.takes_unverified && was_lost_unheard(history, read, it))
        {
            "invalidation is final"
        } else {
            return None;
        };
        Some(Violation::new(promise, (read, fill, it)))
    })
}

/// With `replica_lag`, the origin is taken to give the old data for that long after each write.
fn outlived_the_lag(plan: &Plan, history: &History, read: &Read, fill: &Fill) -> Option<Violation> {
    let lag = plan.settings.replica_lag;
    // A failure holds no data.
    if lag.is_zero() || plan.trims_log() || fill.outcome.is_failure() {
        return None;
    }
    let outlived = binding(history, read).find(|it| {
        // The log keeps only a tag's last invalidation, so the time runs from that.
        let mut others = history.invalidations.iter();
        if others.any(|other| {
            it.called.at < other.returned.at
                && other.called < fill.ended
                && other.called != it.called
                && takes_the_place_of(other.target, it.target)
        }) {
            return false;
        }
        let mut sources = history.sources(fill);
        // Trouble can delay a write to the store, and with it the entry's end there.
        let mut troubles = history.troubles.iter();
        it.settled
            .is_some_and(|settled| settled.at + lag + plan.slack < read.began.at)
            && sources.any(|source| source.began.at < it.called.at + lag && it.covers(source))
            && !troubles.any(|trouble| {
                // A shutdown makes a running fill forget the log.
                let is_shutdown = trouble.cause == Cause::Step(Step::Shutdown);
                (trouble.from <= read.began.at || (is_shutdown && trouble.from <= fill.ended.at))
                    && trouble.until + plan.settings.window >= it.called.at
            })
    })?;
    Some(Violation::new(
        "replica lag is outlived",
        (read, fill, outlived),
    ))
}

/// A write to a path invalidates its key too, and a clear makes the log forget all before it.
fn takes_the_place_of(later: Target, earlier: Target) -> bool {
    match (later, earlier) {
        (Target::Path(written), Target::Key(own)) => written == own,
        _ => later == earlier || later == Target::All,
    }
}

/// The one exemption from finality here: a process whose syncs fail serves on for `outage_ttl`,
/// counted from its last contact or the entry's fill, or for longer if it takes unverified entries.
/// The other, a failover that loses acknowledged writes, is not simulated.
fn is_excused_by_outage(plan: &Plan, history: &History, read: &Read, fill: &Fill) -> bool {
    let before_the_end = |it: &&Contact| it.process == read.process && Some(it.ended) < read.ended;
    let contacts: Vec<_> = history.contacts.iter().filter(before_the_end).collect();
    let last_good = contacts
        .iter()
        .rposition(|it| !it.failed && it.ended < read.began);
    let since = &contacts[last_good.map_or(0, |at| at + 1)..];
    // A failure tells of the time when its call was sent, however late the process hears of it.
    let counts_for = plan.settings.heartbeat + plan.settings.redis_timeout * 13 / 4;
    let is_recent = |it: &&Contact| it.failed && read.began.at <= it.sent.at + counts_for;
    let contact = last_good.map(|at| contacts[at].sent.at).unwrap_or_default();
    since.iter().any(is_recent)
        && (plan.takes_unverified
            || read.began.at <= contact.max(fill.stored()) + plan.settings.outage_ttl)
}

/// Whether the log was lost with the invalidation, before the reading process had a sync after it.
fn was_lost_unheard(history: &History, read: &Read, invalidation: &Invalidation) -> bool {
    let troubles = history.troubles.iter();
    let mut losses = troubles.filter(|it| it.cause == Cause::Step(Step::Lose(Part::Log)));
    losses.any(|loss| {
        let heard = |it: &Contact| {
            it.process == read.process
                && !it.failed
                && invalidation.settled < Some(it.sent)
                && it.ended.at < loss.from
        };
        invalidation.called.at <= loss.until
            && read.ended.is_some_and(|ended| loss.from <= ended.at)
            && !history.contacts.iter().any(heard)
    })
}
