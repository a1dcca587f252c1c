//! A request's way through the cache, the same for every protocol: hit, refresh, guard, acquire,
//! fill. Also what a layer and its service hold.

use std::{fmt, future::poll_fn, sync::Arc};

use parking_lot::Mutex;
use tower_service::Service;

use crate::{
    engine::{
        Acquired, Engine, Filled, Hit, Key, Lookup, Miss, Origin, Payload, Role, Selector, Served,
        Tags,
    },
    observe::{Count, Meter, Reason},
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
}

#[derive(Clone, Copy)]
pub(crate) struct Pipeline<'a> {
    pub engine: &'a Arc<Engine>,
    pub policy: &'a Policy,
    pub meter: &'a Arc<Meter>,
}

/// How far a request gets without waiting.
pub(crate) enum Begun<T, Q> {
    Answered(T),
    Missed(Pending<Q>),
}

pub(crate) struct Pending<Q> {
    engine: Arc<Engine>,
    lookup: Arc<Lookup>,
    query: Q,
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
            && let Some(hit) = self.engine.hit(key, self.policy, query.selector())
            && let Some((stored, served)) = hit.serve(self.meter)
        {
            let answer = query.respond(stored, served);
            if hit.is_due(self.policy) {
                refresh(
                    self.engine,
                    &hit,
                    |query| self.lookup(key, query),
                    query,
                    context,
                );
            }
            return Begun::Answered(answer);
        }
        self.engine.depend_on(|| query.tags());
        match query.rejection(context, self.meter) {
            Some(rejection) => Begun::Answered(rejection),
            None => Begun::Missed(Pending {
                engine: self.engine.clone(),
                lookup: self.lookup(key, &query),
                query,
            }),
        }
    }

    fn lookup<C, Q: Query<C>>(self, key: &Key, query: &Q) -> Arc<Lookup> {
        let (misses, selector) = (&self.engine.misses, Arc::new(query.selector().clone()));
        misses.lookup::<Q::Stored>(key.clone(), self.policy, self.meter, query.role(), selector)
    }
}

/// Uses a request that has its answer already to refresh the entry.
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
        refresh.spawn(lookup(&query), query.tags(), query.into_origin(context));
    }
}

impl<Q> Pending<Q> {
    pub async fn finish<C>(self, context: &C) -> Q::Output
    where
        Q: Query<C>,
    {
        let Self {
            engine,
            mut lookup,
            query,
        } = self;
        let acquired = engine.misses.acquire(&mut lookup).await;
        let meter = &*lookup.meter;
        let mut ticket = match acquired {
            Acquired::Ticket(ticket) => ticket,
            Acquired::Entry(hit) => {
                let Some((stored, served)) = hit.serve(meter) else {
                    return shed::<C, Q>(meter);
                };
                let answer = query.respond(stored, served);
                if hit.is_due(&lookup.policy) {
                    refresh(&engine, &hit, |_| lookup.clone(), query, context);
                }
                return answer;
            }
            Acquired::Shed => return shed::<C, Q>(meter),
        };
        ticket.tags = query.tags();
        if ticket.miss == Miss::Passed(Reason::Head) {
            ticket.miss = Miss::Passed(query.passes_as());
        }
        let miss = ticket.miss;
        let respond = query.responder();
        // Boxed, so that a hit from the store does not pay for the size of a fill.
        match Box::pin(ticket.spawn(query.into_origin(context))).await {
            Filled::Own(answer) => {
                match miss {
                    Miss::Passed(reason) => meter.bypass(reason),
                    _ => meter.count(Count::Misses),
                }
                answer
            }
            Filled::Stale(hit) => match hit.serve(meter) {
                Some((stored, served)) => respond(stored, served),
                None => shed::<C, Q>(meter),
            },
            Filled::Lost => shed::<C, Q>(meter),
        }
    }
}

fn shed<C, Q: Query<C>>(meter: &Meter) -> Q::Output {
    meter.count(Count::Shed);
    Q::overloaded()
}

/// What a layer holds.
#[derive(Clone)]
pub(crate) struct Binding<P> {
    pub engine: Arc<Engine>,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    pub partition: Option<Arc<str>>,
    pub protocol: P,
}

impl<P> Binding<P> {
    #[inline]
    pub fn add_partition(&self, key: &mut Key) {
        if let Some(name) = &self.partition {
            key.mark(b'%');
            key.text(name);
        }
    }

    #[inline]
    pub fn pipeline(&self) -> Pipeline<'_> {
        Pipeline {
            engine: &self.engine,
            policy: &self.policy,
            meter: &self.meter,
        }
    }
}

/// What all clones of a cached service share.
pub(crate) struct Bound<S, P> {
    pub binding: Arc<Binding<P>>,
    /// Locked only to be cloned, and only by a request that goes to it. That also spares it `Sync`.
    inner: Mutex<S>,
}

impl<S, P> Bound<S, P> {
    pub fn new(binding: Arc<Binding<P>>, inner: S) -> Arc<Self> {
        Arc::new(Self {
            binding,
            inner: Mutex::new(inner),
        })
    }

    /// A clone of the service that is ready for one request. Readiness is driven here, and not by
    /// `poll_ready`, so that hits never queue behind the origin.
    pub async fn ready<R>(&self) -> Result<S, S::Error>
    where
        S: Service<R> + Clone,
    {
        let mut service = self.inner.lock().clone();
        poll_fn(|cx| service.poll_ready(cx)).await?;
        Ok(service)
    }

    pub async fn call<R>(&self, request: R) -> Result<S::Response, S::Error>
    where
        S: Service<R> + Clone,
    {
        let mut service = self.ready().await?;
        service.call(request).await
    }
}

impl<P: fmt::Debug> fmt::Debug for Binding<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Binding")
            .field("name", &self.meter.name())
            .field("policy", &self.policy)
            .field("protocol", &self.protocol)
            .finish_non_exhaustive()
    }
}
