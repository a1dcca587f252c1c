//! What the keyed layer and `get_or_load` share: a text key, and a future that loads its value.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::value::{CacheValue, Value};
use crate::{
    directive::{Class, Directive},
    engine::{
        Declared, Draft, Engine, Fetched, Fill, Filled, Key, Lookup, Origin, Refresh, Reply, Tags,
        key_tag,
    },
    error::LoadError,
    observe::{Meter, Reason},
    policy::Policy,
};

#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub engine: &'a Arc<Engine>,
    pub policy: &'a Policy,
    pub meter: &'a Arc<Meter>,
    pub key: &'a str,
}

impl Query<'_> {
    /// The value from the local tier, and the refresh to start if one is due.
    #[inline]
    pub fn hit<T: CacheValue>(self) -> Option<(T, Option<Refresh>)> {
        if !self.engine.is_enabled() {
            return None;
        }
        let hit = self.engine.hit(&mut self.engine_key(), self.policy, &())?;
        let (Value::<T>(value), _) = hit.serve(self.meter)?;
        Some((value.clone(), hit.refresh(self.engine, self.policy)))
    }

    pub fn lookup<T: CacheValue>(self) -> Lookup {
        Lookup::new::<Value<T>>(
            self.engine,
            self.engine_key(),
            *self.policy,
            self.meter.clone(),
            Arc::new(()),
        )
    }

    pub async fn fetch<T: CacheValue, E: Send + 'static>(
        self,
        lookup: Lookup,
        load: impl FnOnce() -> Load<T, E>,
    ) -> Result<T, LoadError<E>> {
        if !self.engine.is_enabled() {
            self.meter.bypass(Reason::Disabled);
            return load().future.await.map_err(LoadError::Origin);
        }
        match self
            .engine
            .fetch::<Value<T>, _>(Arc::new(lookup), load)
            .await
        {
            Fetched::Entry(value, _) => Ok(value.0.clone()),
            Fetched::Own(result) => result.map_err(LoadError::Origin),
            Fetched::Shed => Err(LoadError::Overloaded),
        }
    }

    #[inline]
    fn engine_key(self) -> Key {
        let mut key = Key::new(b'k');
        key.text(self.key);
        key
    }
}

/// Boxed, so that the engine is compiled once per value type and not once per loader.
pub(crate) struct Load<T, E> {
    future: BoxFuture<'static, Result<T, E>>,
    classify: Box<dyn FnOnce(&T) -> Directive + Send>,
    tags: Tags,
}

impl<T, E> Load<T, E> {
    pub fn new(
        key: &str,
        future: impl Future<Output = Result<T, E>> + Send + 'static,
        classify: impl FnOnce(&T) -> Directive + Send + 'static,
    ) -> Self {
        Self {
            future: Box::pin(future),
            classify: Box::new(classify),
            tags: Tags::implicit([key_tag(key)]),
        }
    }
}

impl<T: CacheValue, E: Send + 'static> Origin for Load<T, E> {
    type Output = Result<T, E>;

    async fn call(self, fill: Fill, reply: Reply<Result<T, E>>) {
        let result = self.future.await;
        let (filled, failed) = match &result {
            Ok(value) if fill.is_kept() => {
                let directive = (self.classify)(value);
                (
                    filled(value, &directive, self.tags, &fill),
                    directive.class == Some(Class::Failed),
                )
            }
            Ok(_) => (Filled::Particular, false),
            Err(_) => (Filled::Failed, true),
        };
        fill.finish(filled).await;
        reply.send(result, failed);
    }
}

fn filled<T: CacheValue>(value: &T, directive: &Directive, mut tags: Tags, fill: &Fill) -> Filled {
    tags.extend(&directive.tags);
    let encoded = Value::encode(value).map_err(|_| {
        // The error's text may quote the value.
        tracing::warn!(
            value_type = std::any::type_name::<T>(),
            "a value failed to serialize, and is not cached"
        );
        Reason::Unencodable
    });
    let absent = encoded.as_ref().is_ok_and(|encoded| encoded.is_none);
    let class = directive
        .class
        .unwrap_or(if absent { Class::Absent } else { Class::Value });
    let draft = encoded.and_then(|encoded| {
        tags.check()?;
        if encoded.bytes.len() > fill.settings().max_body {
            return Err(Reason::TooBig);
        }
        Value::<T>::warn_if_lossy(&encoded);
        let (kind, life) = fill.terms(
            class,
            Declared {
                ttl: directive.ttl,
                ..Declared::default()
            },
        )?;
        Ok(Draft::new(
            Value(value.clone()),
            encoded.bytes,
            kind,
            life,
            tags.clone(),
            None,
        ))
    });
    draft.map_or_else(
        |reason| Filled::unshared(class, reason, tags),
        Filled::Shareable,
    )
}
