//! One call of `get` or `get_many`, from the ids that it wants to the rows that it has.
//!
//! It goes in rounds. A round acquires each id that is still open, and then loads those for which
//! it got tickets with one call of the loader. A batch never waits for another's fill while it
//! holds a ticket, so two that overlap cannot block each other.

use std::{collections::HashMap, fmt::Display, hash::Hash, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::{task::consume_budget, time::timeout};
use tracing::Instrument;

use super::{rows::Rows, shared_error::ErrorSharing};
use crate::{
    engine::{
        Acquired, Ending, FillContext, Hit, Manner, Miss, Outcome, PoolPlace, Role, Seat, Seating,
        Seen, Ticket, user_tag,
    },
    error::Overloaded,
    keyed::{CacheValue, Storing, Value},
    observe::{Count, Reason},
};

/// When another batch gives up its ids, their tickets come one by one. This is how long a round
/// that has some waits for each next one, and how long in all, to load them together.
const GAP: Duration = Duration::from_millis(10);
const GATHERING: Duration = Duration::from_millis(200);

pub(super) struct Batch<'a, K, V, E, L> {
    rows: &'a Rows,
    errors: Option<ErrorSharing<E>>,
    load: L,
    found: HashMap<K, V>,
}

struct Wanted<K> {
    id: K,
    /// An entry that it may be answered with, but which is due for a refresh.
    stale: Option<Hit>,
}

impl<'a, K, V, E, L, F, R> Batch<'a, K, V, E, L>
where
    K: Display + Eq + Hash + Clone,
    V: CacheValue,
    E: From<Overloaded>,
    L: FnMut(Vec<K>) -> F,
    F: Future<Output = Result<R, E>>,
    R: IntoIterator<Item = (K, V)>,
{
    pub fn new(rows: &'a Rows, errors: Option<ErrorSharing<E>>, load: L) -> Self {
        Self {
            rows,
            errors,
            load,
            found: HashMap::new(),
        }
    }

    pub async fn get_one(mut self, id: K, hit: Option<Hit>) -> Result<Option<V>, E> {
        if !self.rows.engine.is_enabled() {
            self.pass(vec![id]).await?;
        } else {
            let mut open = Vec::from_iter(self.open(id, hit));
            while !open.is_empty() {
                open = self.round(open, Manner::Single).await?;
            }
        }
        Ok(self.found.into_values().next())
    }

    pub async fn get_all(mut self, ids: Vec<K>) -> Result<HashMap<K, V>, E> {
        let size = self.rows.batch_size;
        if !self.rows.engine.is_enabled() {
            for ids in chunks(ids, size) {
                self.pass(ids).await?;
            }
            return Ok(self.found);
        }
        self.found.reserve(ids.len());
        let mut open = Vec::new();
        for id in ids {
            let hit = self.rows.hit(&id);
            open.extend(self.open(id, hit));
            consume_budget().await;
        }
        let (mut missing, mut held) = (Vec::new(), Vec::new());
        for open in chunks(open, size) {
            missing.extend(self.peek(open).await);
        }
        for missing in chunks(missing, size) {
            held.extend(
                self.round(missing, Manner::InBatch { waits: false })
                    .await?,
            );
        }
        for mut held in chunks(held, size) {
            while !held.is_empty() {
                held = self.round(held, Manner::InBatch { waits: true }).await?;
            }
        }
        Ok(self.found)
    }

    /// Answers `id` from `hit` or by the guard, or else gives it back.
    fn open(&mut self, id: K, hit: Option<Hit>) -> Option<Wanted<K>> {
        match hit.filter(|hit| hit.holds::<Value<Option<V>>>()) {
            Some(hit) if hit.is_due(&self.rows.policy) => Some(Wanted {
                id,
                stale: Some(hit),
            }),
            Some(hit) => {
                self.found
                    .extend(self.rows.serve(&hit).flatten().map(|row| (id, row)));
                None
            }
            None => {
                self.rows.depend_on(&id);
                (!self.rows.rejects(&id)).then_some(Wanted { id, stale: None })
            }
        }
    }

    /// Answers what the store has, with one read and no lease.
    async fn peek(&mut self, open: Vec<Wanted<K>>) -> Vec<Wanted<K>> {
        let lookups = Vec::from_iter(open.iter().map(|it| self.rows.lookup(&it.id, Role::Read)));
        let hits = self.rows.engine.misses.peek(&lookups).await;
        let left = open
            .into_iter()
            .zip(hits)
            .filter_map(|(wanted, hit)| match hit {
                Some(hit) if wanted.stale.as_ref().is_none_or(|stale| !stale.is_of(&hit)) => {
                    self.open(wanted.id, Some(hit))
                }
                _ => Some(wanted),
            });
        left.collect()
    }

    /// Gives the ids that are still open afterwards.
    async fn round(
        &mut self,
        mut wanted: Vec<Wanted<K>>,
        manner: Manner,
    ) -> Result<Vec<Wanted<K>>, E> {
        let misses = &self.rows.engine.misses;
        let (mut open, mut seat, mut manner) = (Vec::new(), None::<Seat>, manner);
        loop {
            let place = wanted
                .iter()
                .any(|it| it.stale.is_some())
                .then(|| misses.pool_place())
                .flatten();
            let acquired = acquire(self.rows, &wanted, manner, place.is_some()).await;
            let (mut granted, mut tickets) = (Vec::new(), Vec::new());
            for (wanted, acquired) in wanted.into_iter().zip(acquired) {
                match acquired {
                    Acquired::Ticket(mut ticket) => {
                        ticket.tags = self.rows.tags(&wanted.id);
                        tickets.push(ticket);
                        granted.push(wanted);
                    }
                    Acquired::Entry(hit)
                        if wanted.stale.is_none() && hit.is_due(&self.rows.policy) =>
                    {
                        open.push(Wanted {
                            stale: Some(hit),
                            ..wanted
                        });
                    }
                    Acquired::Entry(hit) => self.answer(wanted.id, Some(hit))?,
                    Acquired::Busy if wanted.stale.is_none() => open.push(wanted),
                    Acquired::Busy | Acquired::Shed => self.answer(wanted.id, wanted.stale)?,
                }
            }
            if granted.is_empty() {
                return Ok(open);
            }
            match misses.seat(&mut tickets, seat.take()).await {
                Seating::Seated(context) => {
                    tokio::select! {
                        biased;
                        loaded = self.load(granted, tickets, &context) => loaded?,
                        never = context.hold_loan() => match never {},
                        never = PoolPlace::hold(place) => match never {},
                    }
                    return Ok(open);
                }
                Seating::Shed(stand_ins) => {
                    for (wanted, stand_in) in granted.into_iter().zip(stand_ins) {
                        self.answer(wanted.id, wanted.stale.or(stand_in))?;
                    }
                    return Ok(open);
                }
                // With a permit in hand it must wait for nobody.
                Seating::Again(again) => {
                    (wanted, seat, manner) =
                        (granted, Some(again), Manner::InBatch { waits: false })
                }
            }
        }
    }

    /// Answers `id` from `hit`, which may hold another caller's error. Without one it is shed.
    fn answer(&mut self, id: K, hit: Option<Hit>) -> Result<(), E> {
        let meter = &*self.rows.meter;
        let Some(row) = hit.as_ref().and_then(|hit| self.rows.serve(hit)) else {
            let shared = hit
                .zip(self.errors)
                .and_then(|(hit, errors)| (errors.serve)(&hit, meter));
            return Err(shared.unwrap_or_else(|| {
                meter.count(Count::Shed);
                Overloaded.into()
            }));
        };
        self.found.extend(row.map(|row| (id, row)));
        Ok(())
    }

    /// Calls the loader, and completes the tickets.
    #[expect(clippy::vec_box, reason = "tickets come boxed")]
    async fn load(
        &mut self,
        granted: Vec<Wanted<K>>,
        mut tickets: Vec<Box<Ticket>>,
        context: &Arc<FillContext>,
    ) -> Result<(), E> {
        let (rows, ids) = (
            self.rows,
            Vec::from_iter(granted.iter().map(|it| it.id.clone())),
        );
        let span = tracing::info_span!("cache.fill", layer = rows.meter.name(), ids = ids.len());
        // A caller that has a stale value for every id need not outwait the fill timeout.
        let limits = granted.iter().zip(&tickets).map(|(wanted, ticket)| {
            (wanted.stale.is_some() || ticket.fallback().is_some()).then(|| ticket.time_left())
        });
        let limit = limits.min().flatten().unwrap_or(Duration::MAX);
        let loading = async { Ok(HashMap::<K, V>::from_iter((self.load)(ids).await?)) };
        let loading =
            FillContext::scope(Some(context.clone()), loading).instrument(span.or_current());
        let mut loaded = timeout(limit, loading)
            .await
            .unwrap_or_else(|_| Err(Overloaded.into()));

        let (mut directive, storing) = (
            context.take_applied(),
            Storing::for_every_process(&rows.engine),
        );
        // Nothing says which row a tag is for, so all get it. Together they may pass one row's limit.
        if tickets.len() > 1 && !directive.tags.is_empty() {
            let tags = Vec::from_iter(directive.tags.drain(..).map(|it| user_tag(it.as_bytes())));
            tickets
                .iter_mut()
                .for_each(|it| it.tags.also(tags.iter().copied()));
        }
        let (mut outcomes, mut stand_ins, mut failed) = (Vec::new(), Vec::new(), false);
        for (Wanted { id, stale }, ticket) in granted.into_iter().zip(&mut tickets) {
            let mut row = loaded.as_mut().ok().and_then(|rows| rows.remove(&id));
            let outcome = match (&loaded, Ending::of_error(&directive), self.errors) {
                (Ok(_), ..) => storing.outcome(&mut row, directive.clone(), ticket),
                (Err(error), Ending::Failure, Some(errors)) => (errors.outcome)(error, ticket),
                (Err(_), ending, _) => Outcome::Unshared(ending),
            };
            let stand_in = match outcome.ending().is_failure() {
                true => stale.or_else(|| ticket.stand_in()),
                false => stale.filter(|_| loaded.is_err()),
            };
            outcomes.push(outcome);
            if stand_in.is_some() {
                stand_ins.push((id, stand_in));
                continue;
            }
            match ticket.miss {
                Miss::Passed(reason) => rows.meter.bypass(reason),
                _ => rows.meter.count(Count::Misses),
            }
            failed |= loaded.is_err();
            self.found.extend(row.map(|row| (id, row)));
        }
        let completions = tickets
            .into_iter()
            .zip(outcomes)
            .map(|(ticket, outcome)| ticket.complete(outcome));
        join_all(Vec::from_iter(completions)).await;
        match loaded {
            Err(error) if failed => Err(error),
            _ => stand_ins
                .into_iter()
                .try_for_each(|(id, hit)| self.answer(id, hit)),
        }
    }

    /// Loads while the cache is turned off.
    async fn pass(&mut self, ids: Vec<K>) -> Result<(), E> {
        for id in &ids {
            self.rows.meter.bypass(Reason::Disabled);
            self.rows.depend_on(id);
        }
        let engine = &self.rows.engine;
        let mut rows = HashMap::<K, V>::from_iter(
            engine
                .pass(async { (self.load)(ids.clone()).await })
                .await?,
        );
        self.found
            .extend(ids.iter().filter_map(|id| rows.remove_entry(id)));
        Ok(())
    }
}

/// Acquires all ids side by side. Once it has a ticket, those that go on waiting count as busy.
async fn acquire<K: Display>(
    rows: &Rows,
    wanted: &[Wanted<K>],
    manner: Manner,
    may_refresh: bool,
) -> Vec<Acquired> {
    let misses = &rows.engine.misses;
    let mut pending = FuturesUnordered::new();
    for (at, Wanted { id, stale }) in wanted.iter().enumerate() {
        let mut lookup = rows.lookup(id, Role::Read);
        Arc::make_mut(&mut lookup).manner = manner;
        pending.push(async move {
            match stale {
                Some(hit) if may_refresh => (at, misses.acquire_refresh(hit, lookup).await),
                Some(_) => (at, Acquired::Busy),
                None => (at, misses.acquire(&mut lookup, Seen::Nothing).await),
            }
        });
    }
    let mut acquired = Vec::from_iter(wanted.iter().map(|_| Acquired::Busy));
    while let Some((at, next)) = pending.next().await {
        let has_ticket = matches!(next, Acquired::Ticket(_));
        acquired[at] = next;
        if has_ticket && manner == (Manner::InBatch { waits: true }) {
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

fn chunks<T>(items: Vec<T>, size: usize) -> impl Iterator<Item = Vec<T>> {
    let mut items = items.into_iter();
    std::iter::from_fn(move || {
        Some(Vec::from_iter(items.by_ref().take(size))).filter(|it| !it.is_empty())
    })
}
