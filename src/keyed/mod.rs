//! Any service or function whose result is a serde value.

mod digest;
mod load;
mod value;

use std::{fmt, sync::Arc};

use tower_service::Service;

pub(crate) use self::load::{Load, Query};
pub use self::value::CacheValue;
use crate::{
    directive::Directive,
    engine::{Binding, Bound},
    error::LoadError,
    future::ResponseFuture,
    guard::Check,
};

type Hook<T, R> = Arc<dyn Fn(&T) -> R + Send + Sync>;

/// The protocol of [`CacheLayer::keyed`](crate::CacheLayer::keyed): a service from `Req` to `Res`.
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

pub(crate) fn call<S, Req, Res>(
    bound: &Arc<Bound<S, Keyed<Req, Res>>>,
    request: Req,
) -> ResponseFuture<Res, LoadError<S::Error>>
where
    S: Service<Req, Response = Res, Future: Send, Error: Send + 'static> + Clone + Send + 'static,
    Req: Send + 'static,
    Res: CacheValue,
{
    let Binding {
        engine,
        policy,
        meter,
        protocol,
    } = &*bound.binding;
    let key = (protocol.key)(&request);
    let query = Query {
        engine,
        policy,
        meter,
        key: &key,
    };
    if let Some((value, refresh)) = query.hit() {
        if let Some(refresh) = refresh {
            refresh.spawn(query.lookup::<Res>(), load(bound, &key, request));
        }
        return ResponseFuture::ready(value);
    }
    if let Some((guard, absent)) = &protocol.guard
        && guard.rejects(&request, meter)
    {
        return ResponseFuture::ready(absent());
    }
    let bound = bound.clone();
    ResponseFuture::running(async move {
        let Binding {
            engine,
            policy,
            meter,
            ..
        } = &*bound.binding;
        let query = Query {
            engine,
            policy,
            meter,
            key: &key,
        };
        query
            .fetch(query.lookup::<Res>(), || load(&bound, &key, request))
            .await
    })
}

fn load<S, Req, Res>(
    bound: &Arc<Bound<S, Keyed<Req, Res>>>,
    key: &str,
    request: Req,
) -> Load<Res, S::Error>
where
    S: Service<Req, Response = Res, Future: Send, Error: Send + 'static> + Clone + Send + 'static,
    Req: Send + 'static,
    Res: CacheValue,
{
    let (
        bound,
        Keyed {
            tags, classifier, ..
        },
    ) = (bound.clone(), bound.binding.protocol.clone());
    let by_request = Directive::new().tags(tags.map(|tags| tags(&request)).unwrap_or_default());
    let classify = move |value: &Res| {
        by_request.or(classifier
            .map(|classify| classify(value))
            .unwrap_or_default())
    };
    Load::new(key, async move { bound.call(request).await }, classify)
}
