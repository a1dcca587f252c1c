//! A request's way through the cache, the same for every protocol: hit, refresh, guard, acquire,
//! fill.

mod binding;

use std::sync::Arc;

pub(crate) use self::binding::{Binding, Bound};
use crate::{
    engine::{
        Acquired, Codec, Comparer, Engine, Filled, Hit, Key, Lookup, Miss, Origin, Payload, Role,
        Seen, Selector, Served, Tags,
    },
    future::ResponseFuture,
    observe::{Count, Decision, Explanation, Meter, Reason},
    policy::Policy,
};

/// A request that may be answered from the cache. `C` is where its service and its options are.
pub(crate) trait Query<C>: Sized {
    /// What an entry holds for it.
    type Stored: Payload;
    /// What its caller gets.
    type Output;

    fn role(&self) -> Role {
        Role::Read
    }

    /// Why it goes to the origin, if its role is read-only and there is no entry.
    fn passes_as(&self) -> Reason {
        Reason::Head
    }

    /// Whether a refresh can be made of it.
    fn can_refresh(&self) -> bool {
        self.role() == Role::Read
    }

    fn selector(&self) -> &(impl Selector + Clone + 'static) {
        &()
    }

    /// The tags that its entry has whatever the answer is.
    fn tags(&self) -> Tags;

    /// Makes its answer from an entry. It is taken before the request goes to the origin, in case a
    /// stale value has to stand in.
    fn responder(&self)
    -> impl FnOnce(&Self::Stored, Served) -> Self::Output + Send + use<Self, C>;

    /// The same at once, for a protocol that can then copy less.
    #[inline]
    fn respond(&self, stored: &Self::Stored, served: Served) -> Self::Output {
        self.responder()(stored, served)
    }

    /// The answer, if a guard says that what it asks for does not exist.
    fn rejection(&self, _: &C, _: &Meter) -> Option<Self::Output> {
        None
    }

    /// The answer if the origin is too busy for it.
    fn overloaded() -> Self::Output;

    fn into_origin(self, context: &C) -> impl Origin<Output = Self::Output> + use<Self, C>;

    /// For an audit or a dry run.
    fn comparer(&self, context: &C) -> Comparer;

    /// The pattern of its route, for the log.
    fn route(&self) -> Option<&str> {
        None
    }

    fn audience(&self) -> Audience {
        Audience::Nobody
    }

    /// Adds the explanation to its answer.
    fn explain(_: &mut Self::Output, _: Explanation, _: Audience) {}
}

/// Who besides the log is told why a request got its answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Nobody,
    /// The layers outside.
    Program,
    /// Those, and whoever sent the request.
    Client,
}

#[derive(Clone, Copy)]
pub(crate) struct Pipeline<'a> {
    pub engine: &'a Arc<Engine>,
    pub policy: &'a Policy,
    pub meter: &'a Arc<Meter>,
    pub dry_run: bool,
}

/// How far a request gets without waiting.
pub(crate) enum Begun<T, Q> {
    Answered(T),
    /// It has to [`finish`](Pipeline::finish).
    Missed(Q),
}

impl Pipeline<'_> {
    #[inline]
    pub fn begin<C, Q: Query<C>>(
        self,
        key: &mut Key,
        query: Q,
        context: &C,
    ) -> Begun<Q::Output, Q> {
        if query.role() != Role::Rebuild
            && !self.dry_run
            && let Some(hit) = self.engine.hit(key, self.policy, query.selector())
            && let Some(answer) = self.answer(&hit, &query)
        {
            self.follow_up(&hit, |query| self.lookup(key, query), query, context);
            return Begun::Answered(answer);
        }
        self.engine.depend_on(|| query.tags());
        if !self.dry_run
            && let Some(rejection) = query.rejection(context, self.meter)
        {
            let explanation = Explanation::of(Decision::GuardRejection);
            return Begun::Answered(explained(&query, rejection, explanation, self.meter));
        }
        Begun::Missed(query)
    }

    /// The whole way, for a request to a layer.
    #[inline]
    pub fn serve<S, P, Q, T, E>(
        self,
        key: &mut Key,
        query: Q,
        bound: &Arc<Bound<S, P>>,
    ) -> ResponseFuture<T, E>
    where
        Bound<S, P>: Send + Sync + 'static,
        Q: Query<Arc<Bound<S, P>>, Output = Result<T, E>> + Send + 'static,
        Q::Output: Send,
    {
        let query = match self.begin(key, query, bound) {
            Begun::Answered(answer) => return ResponseFuture::ready(answer),
            Begun::Missed(query) => query,
        };
        let (key, policy, bound) = (key.clone(), *self.policy, bound.clone());
        ResponseFuture::running(async move {
            let pipeline = Pipeline {
                policy: &policy,
                ..bound.binding.pipeline()
            };
            pipeline.finish(&key, query, &bound).await
        })
    }

    /// `None` if the entry is of no use to this kind of request.
    #[inline(always)]
    fn answer<C, Q: Query<C>>(self, hit: &Hit, query: &Q) -> Option<Q::Output> {
        let (stored, served) = hit.serve(self.meter)?;
        let answer = query.respond(stored, served);
        if query.audience() != Audience::Nobody || Explanation::is_logged() {
            return Some(explained(query, answer, hit.explanation(), self.meter));
        }
        Some(answer)
    }

    /// Uses a request that has its answer already to refresh the entry, or to audit it.
    #[inline]
    fn follow_up<C, Q: Query<C>>(
        self,
        hit: &Hit,
        lookup: impl FnOnce(&Q) -> Arc<Lookup>,
        query: Q,
        context: &C,
    ) {
        if hit.is_due(self.policy) {
            refresh(self.engine, hit, lookup, query, context);
        } else if hit.is_sampled(self.policy) {
            audit(self.engine, hit, lookup, query, context);
        }
    }

    fn lookup<C, Q: Query<C>>(self, key: &Key, query: &Q) -> Arc<Lookup> {
        let (misses, selector) = (&self.engine.misses, Arc::new(query.selector().clone()));
        misses.lookup(
            key.clone(),
            Codec::of::<Q::Stored>(),
            self.policy,
            self.meter,
            query.role(),
            selector,
        )
    }
}

#[cold]
fn refresh<C, Q: Query<C>>(
    engine: &Engine,
    hit: &Hit,
    lookup: impl FnOnce(&Q) -> Arc<Lookup>,
    query: Q,
    context: &C,
) {
    if query.can_refresh()
        && let Some(refresh) = engine.misses.refresh(hit)
    {
        refresh.spawn(lookup(&query), query.tags(), || query.into_origin(context));
    }
}

#[cold]
fn audit<C, Q: Query<C>>(
    engine: &Engine,
    hit: &Hit,
    lookup: impl FnOnce(&Q) -> Arc<Lookup>,
    query: Q,
    context: &C,
) {
    if query.can_refresh()
        && let Some(audit) = engine.misses.audit(hit)
    {
        let comparer = query.comparer(context);
        audit.spawn(lookup(&query), query.tags(), comparer, || {
            query.into_origin(context)
        });
    }
}

#[cold]
fn explained<C, Q: Query<C>>(
    query: &Q,
    mut answer: Q::Output,
    explanation: Explanation,
    meter: &Meter,
) -> Q::Output {
    explanation.log(meter, query.route());
    Q::explain(&mut answer, explanation, query.audience());
    answer
}

impl Pipeline<'_> {
    /// The rest of the way, for a request that has missed the local tier.
    pub async fn finish<C, Q: Query<C>>(self, key: &Key, query: Q, context: &C) -> Q::Output {
        let (misses, mut seen) = (&self.engine.misses, Seen::Nothing);
        if query.role() != Role::Rebuild && !self.dry_run && misses.is_worth_a_glance() {
            let codec = Codec::of::<Q::Stored>();
            match misses.glance(key, &codec, self.policy).await {
                Ok(hit) => {
                    if let Some(answer) = self.answer(&hit, &query) {
                        self.follow_up(&hit, |it| self.lookup(key, it), query, context);
                        return answer;
                    }
                }
                Err(other) => seen = other,
            }
        }
        let lookup = self.lookup(key, &query);
        // Boxed, so that a request which is answered by now does not pay for the size of the rest.
        Box::pin(self.acquire(lookup, seen, query, context)).await
    }

    /// Waits for an entry, or fills it.
    async fn acquire<C, Q: Query<C>>(
        self,
        mut lookup: Arc<Lookup>,
        seen: Seen,
        query: Q,
        context: &C,
    ) -> Q::Output {
        let Self {
            engine,
            meter,
            dry_run,
            ..
        } = self;
        let acquired = match dry_run {
            true => Acquired::Ticket(
                engine
                    .misses
                    .dry_run(lookup.clone(), query.comparer(context)),
            ),
            false => engine.misses.acquire(&mut lookup, seen).await,
        };
        // Taken now, since the request may be gone by the time of its answer.
        let route = Explanation::is_logged()
            .then(|| query.route().map(str::to_owned))
            .flatten();
        let audience = query.audience();
        let answered = match acquired {
            Acquired::Entry(hit) => hit.serve(meter).map(|(stored, served)| {
                let answer = query.respond(stored, served);
                self.follow_up(&hit, |_| lookup.clone(), query, context);
                (answer, hit.explanation())
            }),
            Acquired::Ticket(mut ticket) => {
                ticket.tags = query.tags();
                if ticket.miss == Miss::Passed(Reason::Head) {
                    ticket.miss = Miss::Passed(query.passes_as());
                }
                let (miss, respond) = (ticket.miss, query.responder());
                match ticket.spawn(|| query.into_origin(context)).await {
                    Filled::Own(answer) => {
                        match miss {
                            Miss::Passed(reason) => meter.bypass(reason),
                            _ => meter.count(Count::Misses),
                        }
                        Some((answer, miss.explanation()))
                    }
                    Filled::Stale(hit) => (hit.serve(meter))
                        .map(|(stored, served)| (respond(stored, served), hit.explanation())),
                    Filled::Lost => None,
                }
            }
            Acquired::Shed | Acquired::Busy => None,
        };
        let (mut answer, mut explanation) = answered.unwrap_or_else(|| {
            meter.count(Count::Shed);
            (Q::overloaded(), Explanation::of(Decision::Shed))
        });
        explanation.key.get_or_insert(lookup.hash);
        explanation.log(meter, route.as_deref());
        Q::explain(&mut answer, explanation, audience);
        answer
    }
}
