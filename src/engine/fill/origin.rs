//! Runs a request against the origin in a task of its own, so that the fill outlives its caller.

use std::{
    convert::Infallible,
    future::ready,
    panic,
    sync::{Arc, Weak},
};

use futures_util::{
    FutureExt,
    future::{OptionFuture, select},
};
use tokio::{sync::oneshot, time::sleep};
use tracing::{Instrument, Span};

use super::{Grant, Purpose, context::FillContext, ticket::Ticket};
use crate::engine::{Hit, Selector};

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
    /// Nothing, because it hung and was [stopped](Ticket::unwanted).
    Stopped,
}

impl Grant {
    /// Starts the fill in a task of its own. The future waits for the caller's answer.
    pub fn spawn<O: Origin>(
        self: Box<Self>,
        selector: Arc<dyn Selector>,
        origin: impl FnOnce() -> O,
    ) -> impl Future<Output = Filled<O::Output>> + Send + 'static {
        let (start, context) = (self.request.lookup.engine.mirror.now(), self.context());
        let ticket = Ticket::new(self, start, context, selector);
        let origin = ticket.context.enter(origin);
        let (lookup, stale_at) = (
            &ticket.grant.request.lookup,
            ticket.grant.request.stale_at(),
        );
        let fallback = ticket.fallback().map(|it| (lookup.clone(), it));
        let stale_at = stale_at.map_or(ticket.deadline, |at| at.min(ticket.deadline));

        let ((answer, answered), (present, left)) = (oneshot::channel(), oneshot::channel());
        let present = Arc::new(present);
        let presence = Arc::downgrade(&present);
        let span =
            tracing::info_span!("cache.fill", layer = lookup.meter.name(), miss = ?ticket.miss());
        let task = tokio::spawn(ticket.run(origin, Responder { answer, presence }, left, span));
        async move {
            let _present = present;
            let fall_back = || {
                let (lookup, fallback) = fallback.as_ref()?;
                fallback.clone().serve(lookup).map(Filled::Stale)
            };
            let too_slow = async {
                sleep(stale_at.since(fallback.as_ref()?.0.engine.clock.now())).await;
                fall_back()
            };
            let answered = tokio::select! {
                biased;
                answered = answered => answered,
                Some(stale) = too_slow => return stale,
            };
            match answered {
                Ok((output, false)) => Filled::Own(output),
                Ok((output, true)) => fall_back().unwrap_or(Filled::Own(output)),
                Err(_) => match (fall_back(), task.await.map_err(|it| it.try_into_panic())) {
                    (Some(stale), _) => stale,
                    // The service's own panic goes on in its caller, as it would without the cache.
                    (None, Err(Ok(payload))) => panic::resume_unwind(payload),
                    (None, _) => Filled::Stopped,
                },
            }
        }
    }
}

impl Ticket {
    /// Runs a fill that has no caller.
    pub(super) fn run_unattended<O: Origin>(
        self: Box<Self>,
        origin: O,
        span: Span,
    ) -> impl Future<Output = ()> {
        let (answer, presence) = (oneshot::channel().0, Weak::new());
        self.run(origin, Responder { answer, presence }, ready(()), span)
    }

    fn run<O: Origin>(
        self: Box<Self>,
        origin: O,
        responder: Responder<O::Output>,
        left: impl Future,
        span: Span,
    ) -> impl Future<Output = ()> {
        // Boxed at once, since each future around them would otherwise copy their kilobytes.
        let (unwanted, context) = (Box::pin(self.unwanted(left)), self.context.clone());
        let call = select(Box::pin(origin.call(self, responder)), unwanted).map(drop);
        FillContext::scope(Some(context), call).instrument(span.or_current())
    }

    /// Ends when the call should be dropped, which is as late as can be: the origin does the work
    /// anyway. So a call that others can use goes on after its caller has `left`, until its
    /// deadline. Before that, only a call that hangs is stopped, when its place is needed.
    pub(super) fn unwanted<F: Future>(&self, left: F) -> impl Future<Output = ()> + use<F> {
        let signals = self.grant.permit.as_ref().map(|it| it.signals());
        let watch = match &self.grant.purpose {
            Purpose::Lead(lead) => Some(lead.watch()),
            _ => None,
        };
        let clock = self.lookup().engine.clock;
        let useful_until = self.is_awaited().then_some(self.deadline);
        async move {
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(watch) => {}
                () = async {
                    left.await;
                    signals.iter().for_each(|it| it.deserted.raise());
                    OptionFuture::from(useful_until.map(|it| sleep(it.since(clock.now())))).await;
                } => {}
                Some(()) = OptionFuture::from(signals.as_ref().map(|it| it.stopped.raised())) => {}
            }
        }
    }
}
