//! A loader's error as the result that a fill's waiters get.

use bytes::Bytes;

use crate::{
    directive::Class,
    engine::{Codec, Declared, Draft, Hit, Outcome, Payload, Ticket},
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
            outcome: |error, ticket| {
                let terms = ticket.terms(Class::Failed, Declared::default());
                let draft = |it| Draft::new(SharedError(error.clone()), Bytes::new(), it, None);
                Outcome::of(terms.map(draft), Class::Failed)
            },
            serve: |hit, pipeline| {
                Some(pipeline.serve::<SharedError<E>>(hit, || None)?.0.0.clone())
            },
        }
    }
}
