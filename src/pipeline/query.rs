//! The way of a request whose call to the origin can run in a task of its own: one to a layer, or
//! to `get_or_load`.

use std::sync::Arc;

use super::{Inner, Pipeline};
use crate::{
    engine::{
        Acquired, Audit, Buffers, Codec, Comparer, Filled, FollowUp, Hit, Key, Lookup, Origin,
        Payload, Refresh, Role, Selector, Served, Tags, acquire, dry_run,
    },
    future::ResponseFuture,
    observe::{Decision, Explanation, Meter, Shed},
};

/// A request that may be answered from the cache. `C` is where its service and its options are.
pub(crate) trait Query<C>: Sized {
    /// What an entry holds for it.
    type Stored: Payload;
    /// What its caller gets.
    type Output: Send + 'static;

    fn role(&self) -> Role {
        Role::Read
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
    fn responder(
        &self,
    ) -> impl FnOnce(&Self::Stored, Served) -> Self::Output + Send + 'static + use<Self, C>;

    /// The same at once, for a protocol that can then copy less.
    #[inline]
    fn respond(&self, stored: &Self::Stored, served: Served) -> Self::Output {
        self.responder()(stored, served)
    }

    /// Bounds the memory that an answer from `stored` keeps while its client reads it.
    fn lend(
        &self,
        _: &mut Self::Output,
        _: &Self::Stored,
        _: &Buffers,
        _: impl FnOnce() -> Arc<Lookup>,
    ) {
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

    /// The route whose share of the origin cap it uses.
    fn share<'a>(&'a self, layer: &'a Meter) -> &'a str {
        self.route().unwrap_or(layer.name())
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

impl Pipeline<'_> {
    /// Answers a request if that takes no wait. Otherwise it has to [`acquire`] the lookup, and
    /// then [`finish`].
    #[inline]
    pub fn begin<C, Q: Query<C>>(
        self,
        key: &mut Key,
        query: Q,
        context: &C,
    ) -> Result<Q::Output, (Arc<Lookup>, Q)> {
        if query.role() != Role::Rebuild
            && let Some(hit) = self.hit(key, query.selector())
            && let Some(answer) = self.answer(&hit, key, &query)
        {
            if let Some(follow_up) = hit.follow_up(self.policy) {
                self.follow_up(follow_up, &hit, key, query, context);
            }
            return Ok(answer);
        }
        let rejection = |meter: &Meter| query.rejection(context, meter);
        match self.miss(key, || query.tags(), rejection, query.route()) {
            Some(mut rejection) => {
                let explanation = Explanation::of(Decision::GuardRejection);
                Q::explain(&mut rejection, explanation, query.audience());
                Ok(rejection)
            }
            None => Err((self.lookup_for(key, &query), query)),
        }
    }

    /// The whole way, for a request to a layer.
    #[inline]
    pub fn call<S, P, Q, T, E>(
        self,
        key: &mut Key,
        query: Q,
        inner: &Arc<Inner<S, P>>,
    ) -> ResponseFuture<T, E>
    where
        Inner<S, P>: Send + Sync + 'static,
        Q: Query<Arc<Inner<S, P>>, Output = Result<T, E>> + Send + 'static,
        T: Send,
        E: Send,
    {
        let (mut lookup, query) = match self.begin(key, query, inner) {
            Ok(answer) => return ResponseFuture::ready(answer),
            Err(missed) => missed,
        };
        let inner = inner.clone();
        ResponseFuture::running(async move {
            let acquired = match inner.config.dry_run {
                true => dry_run(lookup.clone(), selector(&query), query.comparer(&inner)),
                false => acquire(&mut lookup, query.selector()).await,
            };
            finish(acquired, lookup, query, &inner).await
        })
    }

    /// `None` if the entry is of no use to this kind of request.
    #[inline(always)]
    fn answer<C, Q: Query<C>>(self, hit: &Hit, key: &Key, query: &Q) -> Option<Q::Output> {
        let (stored, served) = self.serve(hit, || query.route())?;
        let mut answer = query.respond(stored, served);
        let lookup = || self.lookup_for(key, query);
        query.lend(&mut answer, stored, &self.engine.buffers, lookup);
        if query.audience() != Audience::Nobody {
            Q::explain(&mut answer, hit.explanation(), query.audience());
        }
        Some(answer)
    }

    /// Uses a request that has its answer already to refresh the entry, or to audit it.
    #[cold]
    fn follow_up<C, Q: Query<C>>(
        self,
        what: FollowUp,
        hit: &Hit,
        key: &Key,
        query: Q,
        context: &C,
    ) {
        if !query.can_refresh() {
            return;
        }
        if what == FollowUp::Audit {
            if let Some(audit) = Audit::new(self.engine, hit) {
                let (lookup, selector) = (self.lookup_for(key, &query), selector(&query));
                let (comparer, origin) = (query.comparer(context), || query.into_origin(context));
                audit.spawn(hit, lookup, selector, comparer, origin);
            }
        } else if let Some(refresh) = Refresh::new(self.engine, hit) {
            let (lookup, selector) = (self.lookup_for(key, &query), selector(&query));
            refresh.spawn(hit, lookup, selector, || query.into_origin(context));
        }
    }

    fn lookup_for<C, Q: Query<C>>(self, key: &Key, query: &Q) -> Arc<Lookup> {
        let (codec, route) = (Codec::of::<Q::Stored>(), query.share(self.meter));
        self.lookup(key.clone(), codec, query.role(), route, query.tags())
    }
}

fn selector<C, Q: Query<C>>(query: &Q) -> Arc<dyn Selector> {
    Arc::new(query.selector().clone())
}

/// Answers a request with what it has acquired, which may mean calling the origin.
pub(crate) fn finish<C, Q: Query<C, Output = Result<T, E>>, T, E>(
    acquired: Acquired,
    lookup: Arc<Lookup>,
    query: Q,
    context: &C,
) -> ResponseFuture<T, E> {
    let pipeline = Pipeline::new(&lookup.engine, &lookup.policy, &lookup.meter);
    let audience = query.audience();
    let explained = move |mut answer, explanation| {
        Q::explain(&mut answer, explanation, audience);
        answer
    };
    let why = match acquired {
        Acquired::Grant(grant) => {
            // Taken now, since the request is gone by the time of its answer.
            let route = (query.route().filter(|_| Explanation::is_logged())).map(str::to_owned);
            let (miss, respond) = (grant.miss, query.responder());
            let filled = grant.spawn(selector(&query), || query.into_origin(context));
            return ResponseFuture::running(async move {
                let (filled, route) = (filled.await, route.as_deref());
                let pipeline = Pipeline::new(&lookup.engine, &lookup.policy, &lookup.meter);
                let answered = match filled {
                    Filled::Own(answer) => {
                        Some((answer, pipeline.forwarded(miss, Some(&lookup), route)))
                    }
                    Filled::Stale(hit) => (pipeline.serve(&hit, || route))
                        .map(|(stored, served)| (respond(stored, served), hit.explanation())),
                    Filled::Stopped => None,
                };
                let shed = || (Q::overloaded(), pipeline.shed(Shed::Stuck, &lookup, route));
                let (answer, explanation) = answered.unwrap_or_else(shed);
                explained(answer, explanation)
            });
        }
        Acquired::Entry(hit) => match pipeline.answer(&hit, &lookup.key, &query) {
            Some(answer) => {
                if let Some(follow_up) = hit.follow_up(&lookup.policy) {
                    pipeline.follow_up(follow_up, &hit, &lookup.key, query, context);
                }
                return ResponseFuture::ready(answer);
            }
            None => Shed::Failing,
        },
        Acquired::Shed(why) => why,
        Acquired::Busy => Shed::Cap,
    };
    let explanation = pipeline.shed(why, &lookup, query.route());
    ResponseFuture::ready(explained(Q::overloaded(), explanation))
}
