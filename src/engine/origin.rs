//! Runs a caller's request against the origin, detached from that caller.

use std::{panic, sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::sleep};
use tracing::{Instrument, Span};

use super::{
    Engine,
    entry::Entry,
    fill::{Fill, Lead, Sink},
};
use crate::store::KeyHash;

/// A caller's request with the service to send it to.
pub(crate) trait Origin: Send + 'static {
    /// What the caller gets when its own request is used.
    type Output: Send + 'static;

    /// Calls the origin, finishes `fill`, and answers the caller.
    fn call(self, fill: Fill, reply: Reply<Self::Output>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Reply<T>(oneshot::Sender<(T, bool)>);

impl<T> Reply<T> {
    /// If the fill `failed`, the caller gets a stale value instead where the policy allows one.
    pub fn send(self, output: T, failed: bool) {
        // The caller may have hung up; the fill is for the others too.
        let _ = self.0.send((output, failed));
    }
}

pub(super) enum Led<T> {
    Own(T),
    Fallback(Arc<Entry>),
    /// The runtime is shutting down.
    Lost,
}

impl Lead {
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
        let span = tracing::info_span!("cache.fill", layer = self.lookup.meter.name(), miss = ?self.miss());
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
        let awaited_for = if matches!(self.sink, Sink::Flight(_)) {
            engine.settings.fill_timeout
        } else {
            Duration::ZERO
        };
        let awaited_until = self.began + awaited_for;
        let ancestry = Ancestry::extended(&self);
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
        ANCESTRY.scope(ancestry, call).instrument(span.or_current())
    }
}

/// The fills that the current task runs inside of, innermost first.
pub(super) struct Ancestry {
    /// The engine's address, which is only compared.
    engine: usize,
    key: Option<KeyHash>,
    has_permit: bool,
    parent: Option<Arc<Self>>,
}

tokio::task_local!(static ANCESTRY: Arc<Ancestry>);

impl Ancestry {
    pub fn is_filling(engine: &Engine, key: KeyHash) -> bool {
        Self::any(engine, |fill| fill.key == Some(key))
    }

    pub fn has_permit(engine: &Engine) -> bool {
        Self::any(engine, |fill| fill.has_permit)
    }

    fn extended(lead: &Lead) -> Arc<Self> {
        Arc::new(Self {
            engine: address(&lead.engine),
            key: matches!(lead.sink, Sink::Flight(_)).then_some(lead.lookup.hash),
            has_permit: lead.permit.is_some(),
            parent: ANCESTRY.try_with(Arc::clone).ok(),
        })
    }

    fn any(engine: &Engine, matches: impl Fn(&Self) -> bool) -> bool {
        let search = |innermost: &Arc<Self>| {
            let mut fills =
                std::iter::successors(Some(&**innermost), |fill| fill.parent.as_deref());
            fills.any(|fill| fill.engine == address(engine) && matches(fill))
        };
        ANCESTRY.try_with(search).unwrap_or(false)
    }
}

fn address(engine: &Engine) -> usize {
    std::ptr::from_ref(engine).addr()
}
