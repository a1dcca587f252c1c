//! The fill of a serde value, for the keyed layer and `get_or_load`.

use futures_util::future::BoxFuture;

use super::value::{CacheValue, Value};
use crate::{
    directive::{Class, Directive},
    engine::{
        Comparer, Declared, Draft, Key, Miss, Origin, Outcome, Responder, Role, Served, Tags,
        Ticket, key_tag, kind_tag,
    },
    error::LoadError,
    observe::{Meter, Reason},
    pipeline::{Pipeline, Query, first_segment},
};

/// A key that has yet to get its text. That is added in place: moving a key that was only just
/// written stalls the CPU for a tenth of a hit.
#[inline]
pub(crate) fn empty_key() -> Key {
    Key::new(b'k')
}

/// The tags of a key, with those of the kinds of row that it may be one of.
pub(super) fn key_tags(key: &str) -> Tags {
    let colons = key.match_indices(':').take(16);
    let kinds = colons.map(|(at, _)| kind_tag(&key[..at]));
    Tags::implicit([key_tag(key)].into_iter().chain(kinds))
}

/// Runs a load while the cache is turned off.
pub(crate) fn uncached<F: Future>(
    pipeline: Pipeline<'_>,
    load: F,
) -> impl Future<Output = F::Output> + use<F> {
    pipeline.forwarded(Miss::Passed(Reason::Disabled), None, None);
    pipeline.engine.pass(load)
}

/// A call of `get_or_load` or `refresh`.
pub(crate) struct Loader<'a, L, C> {
    pub key: &'a str,
    pub role: Role,
    pub load: L,
    pub classify: C,
}

impl<'a, T, E, F, L, C> Query<()> for Loader<'a, L, C>
where
    T: CacheValue,
    E: Send + 'static,
    F: Future<Output = Result<T, E>> + Send + 'static,
    L: FnOnce() -> F,
    C: FnOnce(&T) -> Directive + Send + 'static,
{
    type Stored = Value<T>;
    type Output = Result<T, LoadError<E>>;

    fn role(&self) -> Role {
        self.role
    }

    fn tags(&self) -> Tags {
        key_tags(self.key)
    }

    fn responder(
        &self,
    ) -> impl FnOnce(&Value<T>, Served) -> Self::Output + Send + 'static + use<'a, T, E, F, L, C>
    {
        |Value(value), _| Ok(value.clone())
    }

    fn share<'s>(&'s self, _: &'s Meter) -> &'s str {
        let separator = self.key.matches([':', '/']).next();
        first_segment(self.key, separator.unwrap_or(":"))
    }

    fn comparer(&self, _: &()) -> Comparer {
        super::compare::comparer::<T>()
    }

    fn overloaded() -> Self::Output {
        Err(LoadError::Overloaded)
    }

    fn into_origin(self, _: &()) -> impl Origin<Output = Self::Output> + use<'a, T, E, F, L, C> {
        Loading {
            future: Box::pin((self.load)()),
            classify: Box::new(self.classify),
        }
    }
}

/// Boxed, so that the engine is compiled once per value type and not once per loader.
pub(super) struct Loading<T, E> {
    pub future: BoxFuture<'static, Result<T, E>>,
    pub classify: Box<dyn FnOnce(&T) -> Directive + Send>,
}

impl<T: CacheValue, E: Send + 'static> Origin for Loading<T, E> {
    type Output = Result<T, LoadError<E>>;

    async fn call(self, mut ticket: Box<Ticket>, responder: Responder<Self::Output>) {
        match self.future.await {
            Ok(mut value) if ticket.is_kept() => {
                let directive = (self.classify)(&value);
                // With no other process to agree with, a value stays as it was loaded.
                let as_decoded = ticket.lookup().engine.store.is_shared();
                let outcome = outcome_of(&mut value, directive, &mut ticket, as_decoded);
                let failed = outcome.ending().is_failure();
                ticket.complete(outcome).await;
                responder.send(Ok(value), failed);
            }
            // A fill around this one still needs its tags.
            Ok(value) => {
                let mut directive = (self.classify)(&value);
                ticket.collect(&mut directive);
                responder.send(Ok(value), directive.class == Some(Class::Failed));
            }
            Err(error) => responder.send(Err(LoadError::Origin(error)), ticket.fail().await),
        }
    }
}

/// Makes an entry's contents of a loaded value.
///
/// With `as_decoded`, this process too gets the value as the others will decode it. A field that
/// serde skips would otherwise be there or not, depending on who loaded it.
pub(crate) fn outcome_of<T: CacheValue>(
    value: &mut T,
    mut directive: Directive,
    ticket: &mut Ticket,
    as_decoded: bool,
) -> Outcome {
    ticket.collect(&mut directive);
    let encoded = Value::<T>::encode(value).map_err(|_| {
        // The error's text may quote the value.
        tracing::warn!(
            value_type = std::any::type_name::<T>(),
            "a value failed to serialize, and is not cached"
        );
        Reason::Unencodable
    });
    let absent = encoded.as_ref().is_ok_and(|encoded| encoded.is_none);
    let class = directive.verdict(if absent { Class::Absent } else { Class::Value });
    let draft = encoded.and_then(|encoded| {
        if encoded.bytes.len() > ticket.lookup().engine.settings.max_body {
            return Err(Reason::TooBig);
        }
        let declared = Declared {
            ttl: directive.ttl,
            is_directed: directive.ttl.is_some(),
            ..Declared::default()
        };
        let terms = ticket.terms(class, declared)?;
        let stored = match Value::<T>::read_back(&encoded).filter(|_| as_decoded) {
            Some(decoded) if ticket.is_dry_run() => decoded,
            Some(decoded) => {
                value.clone_from(&decoded.0);
                decoded
            }
            None => Value(value.clone()),
        };
        Ok(Draft::new(stored, encoded.bytes, terms, None))
    });
    Outcome::of(draft, class)
}
