//! Runs a caller's request against the origin, detached from that caller.

use std::{panic, sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::sleep};
use tracing::{Instrument, Span};

use super::{
    Engine,
    ancestry::Ancestry,
    clock::Time,
    entry::Entry,
    fetch::Lookup,
    fill::Fill,
    limits::Permit,
    log::Moment,
    origin::{Origin, Reply},
    outcome::Report,
    refresh::Refresh,
};
use crate::observe::Reason;

/// Why a request goes to the origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    Cold,
    Expired,
    Invalidated,
    /// Other variants are stored, but not its own.
    Variant,
    /// It has waited for enough fills that failed.
    GaveUp,
    /// It goes past the cache.
    Passed(Reason),
}

/// Where a fill's result goes.
pub(super) enum Sink {
    Flight(oneshot::Sender<Report>),
    /// A value replaces this pass marker.
    Marker(Arc<Entry>),
    Nobody,
}

/// The offer to call the origin. If it is dropped, the flight makes it to another waiter.
pub(super) struct Lead {
    pub engine: Arc<Engine>,
    pub lookup: Arc<Lookup>,
    pub sink: Sink,
    pub moment: Moment,
    pub began: Time,
    pub permit: Option<Permit>,
    /// The expired entry that the caller gets if the fill fails.
    pub fallback: Option<Arc<Entry>>,
    pub refresh: Option<Refresh>,
    pub miss: Miss,
}

pub(super) enum Led<T> {
    Own(T),
    Fallback(Arc<Entry>),
    /// The runtime is shutting down.
    Lost,
}

impl Lead {
    pub fn new(
        engine: &Arc<Engine>,
        lookup: Arc<Lookup>,
        miss: Miss,
        sink: Sink,
        fallback: Option<Arc<Entry>>,
    ) -> Self {
        let (moment, began) = (engine.log.moment(), engine.clock.now());
        Self {
            engine: engine.clone(),
            lookup,
            sink,
            moment,
            began,
            permit: None,
            fallback,
            refresh: None,
            miss,
        }
    }

    pub fn with_permit(self, permit: Permit) -> Self {
        Self {
            permit: Some(permit),
            ..self
        }
    }

    /// Runs the fill in a task of its own, and waits for the caller's answer.
    pub async fn run<O: Origin>(self, origin: O) -> Led<O::Output> {
        let (engine, policy, fallback) = (
            self.engine.clone(),
            self.lookup.policy,
            self.fallback.clone(),
        );
        let fallback = || {
            fallback
                .filter(|entry| entry.is_fallback(&policy, engine.clock.now()))
                .map(Led::Fallback)
        };
        let (reply, answer) = oneshot::channel();
        let (answered, caller) = oneshot::channel();
        let span =
            tracing::info_span!("cache.fill", layer = self.lookup.meter.name(), miss = ?self.miss);
        let task = tokio::spawn(self.call(origin, Reply(reply), caller, span));
        let answer = answer.await;
        let _ = answered.send(());
        match answer {
            Ok((output, false)) => Led::Own(output),
            Ok((output, true)) => fallback().unwrap_or(Led::Own(output)),
            Err(_) => match (
                fallback(),
                task.await.map_err(|error| error.try_into_panic()),
            ) {
                (Some(fallback), _) => fallback,
                // The service's own panic goes on in its caller, as it would without the cache.
                (None, Err(Ok(payload))) => panic::resume_unwind(payload),
                (None, _) => Led::Lost,
            },
        }
    }

    /// Runs the fill for nobody but the cache.
    pub async fn run_unattended<O: Origin>(self, origin: O, span: Span) {
        let ((reply, _), (_, caller)) = (oneshot::channel(), oneshot::channel());
        self.call(origin, Reply(reply), caller, span).await;
    }

    /// The call is dropped once nobody wants it: its caller hung up, and no flight waits any more.
    fn call<O: Origin>(
        self,
        origin: O,
        reply: Reply<O::Output>,
        caller: oneshot::Receiver<()>,
        span: Span,
    ) -> impl Future<Output = ()> + Send + 'static {
        let engine = self.engine.clone();
        let awaited = matches!(self.sink, Sink::Flight(_));
        let awaited_for = if awaited {
            engine.settings.fill_timeout
        } else {
            Duration::ZERO
        };
        let awaited_until = self.began + awaited_for;
        let ancestry = Ancestry::extended(
            &engine,
            awaited.then_some(self.lookup.hash),
            self.permit.is_some(),
        );
        let unwanted = async move {
            if caller.await.is_ok() {
                std::future::pending::<()>().await;
            }
            let left = awaited_until.since(engine.clock.now());
            if !left.is_zero() {
                sleep(left).await;
            }
        };
        let call = async move {
            tokio::select! {
                biased;
                () = origin.call(Fill(self), reply) => {}
                () = unwanted => {}
            }
        };
        ancestry.scope(call).instrument(span.or_current())
    }
}
