//! Runs a request against the origin in a task of its own, so that the fill outlives its caller.

use std::{
    convert::Infallible,
    future::pending,
    panic,
    sync::{Arc, Weak},
};

use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tracing::{Instrument, Span};

use super::{
    context::FillContext,
    lookup::Lookup,
    ticket::{Destination, Ticket},
};
use crate::engine::hit::Hit;

/// A caller's request with the service to send it to.
pub(crate) trait Origin: Send + 'static {
    /// What the caller gets when its own request is used.
    type Output: Send + 'static;

    /// Calls the origin, completes the ticket, and answers the caller.
    fn call(
        self,
        ticket: Box<Ticket>,
        responder: Responder<Self::Output>,
    ) -> impl Future<Output = ()> + Send;
}

/// Held for as long as a fill's own caller is there to take its answer.
pub(crate) type Presence = Arc<oneshot::Sender<Infallible>>;

/// The way back to a fill's own caller.
pub(crate) struct Responder<T> {
    answer: oneshot::Sender<(T, bool)>,
    presence: Weak<oneshot::Sender<Infallible>>,
}

impl<T> Responder<T> {
    /// Keeps the caller counted as present. Held by an answer sent before the fill ends, such as a
    /// streamed body.
    pub fn presence(&self) -> Option<Presence> {
        self.presence.upgrade()
    }

    /// If the fill `failed`, the caller gets a stale value instead where the policy allows one.
    pub fn send(self, output: T, failed: bool) {
        // The caller may have hung up; the fill is for the others too.
        let _ = self.answer.send((output, failed));
    }
}

/// What a fill gave its own caller.
pub(crate) enum Filled<T> {
    Own(T),
    Stale(Hit),
    /// Nothing, because the runtime is shutting down.
    Lost,
}

impl Ticket {
    /// Starts the fill in a task of its own. The future waits for the caller's answer.
    pub fn spawn<O: Origin, M: FnOnce() -> O>(
        self: Box<Self>,
        origin: M,
    ) -> impl Future<Output = Filled<O::Output>> + use<O, M> {
        let (origin, lookup) = (self.context.enter(origin), &*self.lookup);
        let fallback = self.fallback().map(|entry| (self.tiers.clone(), entry));
        let waited = self.began.since(self.arrival.time);
        let patience = lookup
            .policy
            .wait_limit()
            .map(|it| it.saturating_sub(waited));
        let patience = patience
            .unwrap_or(lookup.fill_timeout)
            .min(lookup.fill_timeout);

        let ((answer, answered), (present, left)) = (oneshot::channel(), oneshot::channel());
        let present = Arc::new(present);
        let presence = Arc::downgrade(&present);
        let span =
            tracing::info_span!("cache.fill", layer = lookup.meter.name(), miss = ?self.miss);
        let task = tokio::spawn(self.run(origin, Responder { answer, presence }, left, span));
        async move {
            let _present = present;
            let fall_back = || {
                let (tiers, entry) = fallback.as_ref()?;
                Lookup::stand_in(tiers, entry.clone()).map(Filled::Stale)
            };
            let too_slow = async {
                if fallback.is_some() {
                    sleep(patience).await;
                }
                match fall_back() {
                    Some(stale) => stale,
                    None => pending().await,
                }
            };
            let answered = tokio::select! {
                biased;
                answered = answered => answered,
                stale = too_slow => return stale,
            };
            match answered {
                Ok((output, false)) => Filled::Own(output),
                Ok((output, true)) => fall_back().unwrap_or(Filled::Own(output)),
                Err(_) => match (fall_back(), task.await.map_err(|it| it.try_into_panic())) {
                    (Some(stale), _) => stale,
                    // The service's own panic goes on in its caller, as it would without the cache.
                    (None, Err(Ok(payload))) => panic::resume_unwind(payload),
                    (None, _) => Filled::Lost,
                },
            }
        }
    }

    /// Runs a fill that has no caller. `overdue` ending counts as the caller leaving.
    pub(super) async fn run_unattended<O: Origin>(
        self: Box<Self>,
        origin: O,
        overdue: impl Future,
        span: Span,
    ) {
        let (answer, presence) = (oneshot::channel().0, Weak::new());
        self.run(origin, Responder { answer, presence }, overdue, span)
            .await;
    }

    /// Calls the origin. The fill stops when its caller has `left`, unless it is a flight's: that
    /// goes on until its timeout, or until nobody waits for it and another fill needs its place.
    fn run<O: Origin>(
        self: Box<Self>,
        origin: O,
        responder: Responder<O::Output>,
        left: impl Future,
        span: Span,
    ) -> impl Future<Output = ()> {
        let (clock, deadline) = (self.tiers.clock, self.began + self.lookup.fill_timeout);
        let gives_way = match (&self.destination, &self.permit) {
            (Destination::Flight(_, callers, _), Some(permit)) => {
                Some(permit.gives_way(callers.clone()))
            }
            _ => None,
        };
        let unwanted = async move {
            left.await;
            if let Some(gives_way) = gives_way {
                let _ = Box::pin(timeout(deadline.since(clock.now()), gives_way)).await;
            }
        };
        let context = self.context.clone();
        // Boxed at once, since each future around it would otherwise copy its several kilobytes.
        let fill = Box::pin(origin.call(self, responder));
        let call = async move {
            tokio::select! {
                biased;
                () = fill => {}
                () = unwanted => {}
            }
        };
        FillContext::scope(Some(context), call).instrument(span.or_current())
    }
}
