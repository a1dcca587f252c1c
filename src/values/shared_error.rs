//! A loader's error as the result that a fill's waiters get.

use bytes::Bytes;

use crate::{
    directive::Class,
    engine::{Codec, Declared, Draft, Ending, Hit, Outcome, Payload, Ticket},
    pipeline::Pipeline,
};

struct SharedError<E>(E);

impl<E: Send + Sync + 'static> Payload for SharedError<E> {
    /// It is never stored.
    fn decode(_: Bytes) -> Option<Self> {
        None
    }

    fn weight(&self, _: usize) -> usize {
        0
    }
}

/// The two steps that need `E: Clone`, so that nothing else does.
pub(super) struct ErrorSharing<E> {
    pub outcome: fn(&E, &Ticket) -> Outcome,
    pub serve: fn(&Hit, Pipeline<'_>) -> Option<E>,
}

impl<E: Clone + Send + Sync + 'static> ErrorSharing<E> {
    pub fn new(codec: &mut Codec) -> Self {
        codec.also_take::<SharedError<E>>();
        Self {
            outcome: |error, ticket| match ticket.terms(Class::Failed, Declared::default()) {
                Ok(terms) => Outcome::Shareable(Draft::new(
                    SharedError(error.clone()),
                    Bytes::new(),
                    terms,
                    None,
                )),
                Err(_) => Outcome::Unshared(Ending::Failure),
            },
            serve: |hit, pipeline| {
                Some(pipeline.serve::<SharedError<E>>(hit, || None)?.0.0.clone())
            },
        }
    }
}

impl<E> Clone for ErrorSharing<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for ErrorSharing<E> {}
