//! A dry run: the caller goes straight to the origin, and its request then takes the usual way of a
//! miss in the background. An entry found there would have been a hit. A fill is completed with the
//! answer that the caller got, so the origin is never called a second time.

use std::sync::Arc;

use futures_util::future::join;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::verdict::Comparer;
use crate::{
    engine::{
        Acquired, FollowUp, Kind, Lookup, Miss, Moment, Outcome, Refresh, Request, Role, Selector,
        Ticket, acquire,
        fill::{Grant, Purpose, outcome::Observed},
    },
    observe::{Count, Reason},
    store::Epoch,
};

/// An answer takes one more `dry_runs` permit per this many bytes, which bounds the memory held.
const BYTES_PER_PLACE: usize = 4 << 10;

/// The right to call the origin at once, outside the cap. If too many requests await their verdict,
/// this one goes unobserved.
pub(crate) fn dry_run(
    lookup: Arc<Lookup>,
    selector: Arc<dyn Selector>,
    comparer: Comparer,
) -> Acquired {
    let engine = &lookup.engine;
    let start = engine.mirror.now();
    let mut purpose = Purpose::Pass(None);
    if let Ok(place) = engine.auditor.dry_runs.clone().try_acquire_owned() {
        let (observer, observed) = oneshot::channel();
        purpose = Purpose::Audit(observer);
        let follow = follow(lookup.clone(), selector, comparer, start, observed);
        tokio::spawn(async move { (follow.await, place).0 }.in_current_span());
    }
    let (request, miss) = (Request::new(lookup, start), Miss::Passed(Reason::DryRun));
    Acquired::Grant(Grant::new(request, miss, purpose, None))
}

/// Does what the cache would have done with the request.
async fn follow(
    mut lookup: Arc<Lookup>,
    selector: Arc<dyn Selector>,
    comparer: Comparer,
    mut start: Moment,
    observed: oneshot::Receiver<Observed>,
) -> Option<()> {
    let engine = lookup.engine.clone();
    engine.log.arrive().await;
    // The caller did not wait for the process's first sync.
    if start.stamp.epoch == Epoch::NONE {
        start.stamp = engine.mirror.stamp_at(start.time);
    }
    let observed = observed.await.ok();
    let observed = observed.filter(|it| !it.outcome.ending().is_failure());
    let places = match observed.as_ref().map(|it| &it.outcome) {
        Some(Outcome::Shareable(draft)) => (draft.payload.len() / BYTES_PER_PLACE) as u32,
        _ => 0,
    };
    let room = engine.auditor.dry_runs.try_acquire_many(places).ok()?;
    if observed.is_none() {
        lookup = lookup.with_role(Role::ReadOnly(Reason::DryRun));
    }
    let replay = |grant, observed: Observed| {
        let mut ticket = Ticket::new(grant, start, observed.context, selector.clone());
        *ticket.tags() = observed.tags;
        ticket.complete(observed.outcome)
    };
    let hit = match acquire(&mut lookup, &*selector).await {
        Acquired::Grant(grant) => {
            replay(grant, observed?).await;
            return None;
        }
        Acquired::Entry(hit) if hit.entry.head.kind != Kind::Error => hit,
        _ => return None,
    };
    lookup.meter.count(Count::Audits);
    let observed = observed?;
    let comparison = comparer.compare(&hit.entry, &observed, start);
    let is_due = hit.follow_up(&lookup.policy) == Some(FollowUp::Refresh);
    let refresh = async {
        let (hit, observed, _room) = (hit, observed, room);
        let refresh = is_due.then(|| Refresh::new(&engine, &hit))??;
        let request = refresh.attempt.request(lookup.clone(), &hit);
        replay(refresh.grant(request, &*selector).await?, observed).await;
        Some(())
    };
    join(refresh, comparison.judge(&lookup)).await.0
}
