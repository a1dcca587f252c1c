//! Several requests of one caller, which share the calls of its loader.
//!
//! A batch goes in rounds. A round acquires each key that is still open, and those that it is
//! granted make one [`Load`]. A batch never waits for another's fill, or for a permit, while it holds
//! a grant. So two that overlap cannot block each other.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{OptionFuture, join_all},
    stream::FuturesUnordered,
};
use tokio::time::{sleep, timeout};

use super::{
    Acquired, Grant, Miss, Purpose, acquire_as,
    audit::{self, verdict::Comparer},
    load::Load,
    refresh::{Attempt, Slot},
};
use crate::{
    engine::{
        admit::Permit,
        flight::Mode,
        hit::{FollowUp, Hit},
        lookup::Lookup,
    },
    observe::{Count, Shed},
};

/// When another batch gives up its keys, their grants come one by one. This is how long a round
/// that has some waits for each next one, and how long in all, to load them together.
const GAP: Duration = Duration::from_millis(10);
const GATHERING: Duration = Duration::from_millis(200);

/// One request of a batch.
pub(crate) struct Pass {
    /// Which one it is, to its caller.
    pub number: usize,
    pub lookup: Arc<Lookup>,
    /// An entry that it may be answered with, and why it goes on all the same.
    pub held: Option<(Hit, FollowUp)>,
}

pub(crate) struct Batch {
    size: usize,
    comparer: fn() -> Comparer,
    /// The passes that have yet to read the store, to try for a grant, and to wait for one.
    unread: VecDeque<Pass>,
    missing: VecDeque<Pass>,
    waiting: VecDeque<Pass>,
    waits_as: Mode,
}

#[derive(Default)]
pub(crate) struct Round {
    /// The passes that need no load.
    pub answers: Vec<(Pass, Result<Hit, Shed>)>,
    pub load: Option<Load>,
}

/// A pass that is to be loaded.
pub(super) struct Granted {
    pub pass: Pass,
    pub grant: Box<Grant>,
    /// The right to refresh the entry that the pass holds.
    pub attempt: Option<Attempt>,
}

impl Batch {
    /// `size` is the most keys in one load. A batch of one pass is a lone request.
    pub fn new(passes: Vec<Pass>, size: usize, is_lone: bool, comparer: fn() -> Comparer) -> Self {
        let (unread, waiting, waits_as) = match is_lone {
            true => (VecDeque::new(), passes.into(), Mode::Single),
            false => (passes.into(), VecDeque::new(), Mode::InBatch),
        };
        Self {
            size,
            comparer,
            unread,
            missing: VecDeque::new(),
            waiting,
            waits_as,
        }
    }

    /// `None` once every pass has been answered or loaded.
    pub async fn next(&mut self) -> Option<Round> {
        let size = self.size;
        let chunk = |from: &mut VecDeque<_>| {
            (!from.is_empty()).then(|| Vec::from_iter(from.drain(..size.min(from.len()))))
        };
        if let Some(passes) = chunk(&mut self.unread) {
            return Some(self.peek(passes).await);
        }
        let (passes, mode) = match chunk(&mut self.missing) {
            Some(passes) => (passes, Mode::AtOnce),
            None => (chunk(&mut self.waiting)?, self.waits_as),
        };
        Some(self.round(passes, mode).await)
    }

    /// Answers what the store has, with one read and no lease.
    async fn peek(&mut self, passes: Vec<Pass>) -> Round {
        let lookups = Vec::from_iter(passes.iter().map(|it| it.lookup.clone()));
        let (mut round, engine) = (Round::default(), lookups[0].engine.clone());
        for (pass, hit) in passes.into_iter().zip(engine.peek(&lookups).await) {
            let held = pass.held.as_ref().map(|(held, _)| held.entry.head.id);
            match hit.filter(|hit| held != Some(hit.entry.head.id)) {
                Some(hit) => self.missing.extend(round.take(pass, hit)),
                None => self.missing.push_back(pass),
            }
        }
        round
    }

    async fn round(&mut self, mut passes: Vec<Pass>, mut mode: Mode) -> Round {
        let (mut round, mut permit) = (Round::default(), None);
        loop {
            let has_queued = permit.is_some();
            let held = passes.iter().find(|it| it.held.is_some());
            let slot = held.and_then(|it| Slot::take(&it.lookup.engine));
            let acquired = acquire_all(&passes, mode, slot.as_ref().map(|_| self.comparer)).await;
            let mut granted = Vec::new();
            for (pass, (acquired, attempt)) in passes.into_iter().zip(acquired) {
                match acquired {
                    Acquired::Grant(grant) => granted.push(Granted {
                        pass,
                        grant,
                        attempt,
                    }),
                    Acquired::Entry(hit) if pass.held.is_some() => {
                        round.answers.push((pass, Ok(hit)))
                    }
                    Acquired::Entry(hit) => self.waiting.extend(round.take(pass, hit)),
                    Acquired::Busy if pass.held.is_none() => self.waiting.push_back(pass),
                    Acquired::Busy => round.refuse(pass, None, Shed::Cap),
                    Acquired::Shed(why) => round.refuse(pass, None, why),
                }
            }
            // A caller's need of a permit comes before a refresh's, and a bypass has none.
            let mut grants = granted.iter().map(|it| &it.grant);
            let capped = (grants.clone()).filter(|it| !matches!(it.miss, Miss::Passed(_)));
            let neediest = capped.min_by_key(|it| it.request.lookup.role.refreshes());
            let own = (permit.take()).or_else(|| grants.find_map(|it| it.permit.clone()));
            let asked = neediest.map(|it| own.map_or_else(|| it.request.ask_for_permit(), Ok));
            if has_queued && granted.is_empty() && !self.waiting.is_empty() {
                // Its permit is free again. The batch that has its keys gets time to take that, or
                // the two could pass both back and forth.
                sleep(GAP).await;
            }
            let queued = match asked.transpose() {
                Ok(permit) => return round.with_load(granted, permit, slot),
                Err(queued) => queued,
            };
            // The grants go back first, since the fills that have the permits may be waiting for one
            // of these keys. Callers who have a value do not wait for a permit.
            let mut wanted = granted.iter().filter(|it| it.pass.held.is_none());
            let ends = wanted.clone().map(|it| Some(it.grant.fallback(&())?.1));
            let ends = ends.min().flatten();
            let wait = (wanted.next()).map(|it| it.grant.request.wait_for(queued, ends));
            let (mut refused, mut leads) = (Vec::new(), Vec::new());
            for Granted { pass, grant, .. } in granted {
                refused.push((pass, grant.fallback(&())));
                if let Purpose::Lead(lead) = grant.purpose {
                    leads.push(lead.give_back());
                }
            }
            join_all(leads).await;
            permit = OptionFuture::from(wait).await.flatten();
            if permit.is_none() {
                for (pass, fallback) in refused {
                    let stale = fallback.and_then(|it| it.serve(&pass.lookup));
                    round.refuse(pass, stale, Shed::Cap);
                }
                return round;
            }
            // With a permit in hand it must wait for nobody.
            (passes, mode) = (refused.into_iter().map(|it| it.0).collect(), Mode::AtOnce);
        }
    }
}

impl Round {
    /// Answers a pass with `hit`, or gives it back if it should go to the origin all the same.
    fn take(&mut self, mut pass: Pass, hit: Hit) -> Option<Pass> {
        let Some(follow_up) = hit.follow_up(&pass.lookup.policy) else {
            self.answers.push((pass, Ok(hit)));
            return None;
        };
        pass.held = Some((hit, follow_up));
        Some(pass)
    }

    /// Answers a pass that cannot be loaded.
    fn refuse(&mut self, mut pass: Pass, stale: Option<Hit>, why: Shed) {
        let stale = pass.held.take().map(|(hit, _)| hit).or(stale);
        self.answers.push((pass, stale.ok_or(why)));
    }

    fn with_load(
        self,
        granted: Vec<Granted>,
        permit: Option<Arc<Permit>>,
        slot: Option<Slot>,
    ) -> Self {
        for it in granted.iter().filter(|it| it.attempt.is_some()) {
            it.pass.lookup.meter.count(Count::Refreshes);
        }
        Self {
            load: Load::new(granted, permit, slot),
            ..self
        }
    }
}

/// Acquires all keys side by side. Once it has a grant, those that go on waiting count as busy.
/// Without a `comparer`, the refresh pool has no room for refreshes and audits.
async fn acquire_all(
    passes: &[Pass],
    mode: Mode,
    comparer: Option<fn() -> Comparer>,
) -> Vec<(Acquired, Option<Attempt>)> {
    let mut pending = FuturesUnordered::new();
    for (at, Pass { lookup, held, .. }) in passes.iter().enumerate() {
        let mut lookup = lookup.clone();
        pending.push(async move {
            let acquired = match (held, comparer) {
                (None, _) => Some((acquire_as(&mut lookup, &(), mode).await, None)),
                (Some((hit, FollowUp::Refresh)), Some(_)) => Box::pin(refresh(hit, lookup)).await,
                (Some((hit, FollowUp::Audit)), Some(comparer)) => {
                    let is_due = audit::is_due(&lookup.engine, hit);
                    is_due.then(|| (Acquired::Grant(audit::grant(hit, lookup, comparer())), None))
                }
                (Some(_), None) => None,
            };
            (at, acquired.unwrap_or((Acquired::Busy, None)))
        });
    }
    let mut acquired = Vec::from_iter(passes.iter().map(|_| (Acquired::Busy, None)));
    while let Some((at, next)) = pending.next().await {
        let has_grant = matches!(next.0, Acquired::Grant(_));
        acquired[at] = next;
        if has_grant && mode == Mode::InBatch {
            let gather = async {
                while let Ok(Some((at, next))) = timeout(GAP, pending.next()).await {
                    acquired[at] = next;
                }
            };
            let _ = timeout(GATHERING, gather).await;
            break;
        }
    }
    acquired
}

/// Gets the right to refresh a stale entry, or else a newer entry, without waiting for a fill.
async fn refresh(hit: &Hit, lookup: Arc<Lookup>) -> Option<(Acquired, Option<Attempt>)> {
    let attempt = Attempt::new(&lookup.engine, hit)?;
    let request = attempt.request(lookup, hit);
    match attempt.acquire(request.clone(), &(), Mode::AtOnce).await {
        // Another process is refreshing the entry. A task waits here for the new value, and holds
        // the attempt so that later callers do not ask the store again.
        Acquired::Busy => {
            tokio::spawn(async move { drop(attempt.acquire(request, &(), Mode::InBatch).await) });
            None
        }
        acquired => Some((acquired, Some(attempt))),
    }
}
