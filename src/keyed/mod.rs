//! Any service or function whose result is a serde value.

mod compare;
mod digest;
mod load;
mod value;

use std::{fmt, sync::Arc};

use tower_service::Service;

use self::load::{Loading, key_tags};
pub use self::value::CacheValue;
pub(crate) use self::{
    compare::comparer,
    load::{Loader, empty_key, outcome_of, uncached},
    value::Value,
};
use crate::{
    directive::Directive,
    engine::{Comparer, Origin, Served, Tags},
    error::LoadError,
    future::ResponseFuture,
    guard::Check,
    observe::Meter,
    pipeline::{Inner, Query},
};

type Hook<T, R> = Arc<dyn Fn(&T) -> R + Send + Sync>;

/// The protocol of [`CacheLayer::keyed`](crate::CacheLayer::keyed): a service from `Req` to `Res`.
///
/// Needs the feature `serde`.
pub struct Keyed<Req, Res> {
    pub(crate) key: Hook<Req, String>,
    pub(crate) tags: Option<Hook<Req, Vec<String>>>,
    pub(crate) classifier: Option<Hook<Res, Directive>>,
    pub(crate) guard: Option<Guarded<Req, Res>>,
}

/// A guard, and the answer for what it rejects.
type Guarded<Req, Res> = (Check<Req>, fn() -> Res);

impl<Req, Res> Clone for Keyed<Req, Res> {
    fn clone(&self) -> Self {
        Self {
            key: self.key.clone(),
            tags: self.tags.clone(),
            classifier: self.classifier.clone(),
            guard: self.guard.clone(),
        }
    }
}

impl<Req, Res> fmt::Debug for Keyed<Req, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}

type Context<S, Req, Res> = Arc<Inner<S, Keyed<Req, Res>>>;

pub(crate) fn call<S, Req, Res>(
    inner: &Context<S, Req, Res>,
    request: Req,
) -> ResponseFuture<Res, LoadError<S::Error>>
where
    S: Service<Req, Response = Res, Future: Send, Error: Send + 'static> + Clone + Send + 'static,
    Req: Send + 'static,
    Res: CacheValue,
{
    let config = &*inner.config;
    if !config.engine.is_enabled() {
        let inner = inner.clone();
        let call = async move { inner.call(request).await.map_err(LoadError::Origin) };
        return ResponseFuture::running(uncached(config.pipeline(), call));
    }
    let key = (config.protocol.key)(&request);
    let mut stored_as = empty_key();
    stored_as.text(&key);
    config.add_partition(&mut stored_as);
    (config.pipeline()).call(&mut stored_as, KeyedCall { key, request }, inner)
}

struct KeyedCall<Req> {
    key: String,
    request: Req,
}

impl<S, Req, Res> Query<Context<S, Req, Res>> for KeyedCall<Req>
where
    S: Service<Req, Response = Res, Future: Send, Error: Send + 'static> + Clone + Send + 'static,
    Req: Send + 'static,
    Res: CacheValue,
{
    type Stored = Value<Res>;
    type Output = Result<Res, LoadError<S::Error>>;

    fn tags(&self) -> Tags {
        key_tags(&self.key)
    }

    fn responder(
        &self,
    ) -> impl FnOnce(&Value<Res>, Served) -> Self::Output + Send + 'static + use<S, Req, Res> {
        |Value(value), _| Ok(value.clone())
    }

    fn rejection(&self, inner: &Context<S, Req, Res>, meter: &Meter) -> Option<Self::Output> {
        let (guard, absent) = inner.config.protocol.guard.as_ref()?;
        guard(&self.request, meter).then(|| Ok(absent()))
    }

    fn comparer(&self, _: &Context<S, Req, Res>) -> Comparer {
        compare::comparer::<Res>()
    }

    fn overloaded() -> Self::Output {
        Err(LoadError::Overloaded)
    }

    fn into_origin(
        self,
        inner: &Context<S, Req, Res>,
    ) -> impl Origin<Output = Self::Output> + use<S, Req, Res> {
        let (inner, keyed) = (inner.clone(), &inner.config.protocol);
        let tags = keyed.tags.iter().flat_map(|tags| tags(&self.request));
        let (by_request, classifier) = (Directive::new().tags(tags), keyed.classifier.clone());
        let by_value = move |value: &Res| classifier.map(|it| it(value)).unwrap_or_default();
        Loading {
            classify: Box::new(move |value| by_request.or(by_value(value))),
            future: Box::pin(async move { inner.call(self.request).await }),
        }
    }
}
