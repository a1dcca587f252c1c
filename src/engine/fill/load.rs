//! One call of a loader, in its caller's own task, for several tickets.

use std::{future::pending, sync::Arc};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture, join_all},
    stream::FuturesUnordered,
};
use tokio::time::sleep;
use tracing::Instrument;

use super::{
    batch::Granted,
    refresh::{Attempt, Slot},
};
use crate::{
    directive::Directive,
    engine::{FillContext, FollowUp, Hit, Lookup, Miss, Outcome, Pass, Permit, Ticket, user_tag},
    observe::Shed,
};

pub(crate) struct Load {
    passes: Vec<(Pass, Box<Ticket>)>,
    context: Arc<FillContext>,
    _rights: (Vec<Attempt>, Option<Slot>),
}

impl Load {
    pub(super) fn new(
        granted: Vec<Granted>,
        permit: Option<Arc<Permit>>,
        slot: Option<Slot>,
    ) -> Option<Self> {
        let Lookup { engine, key, .. } = &*granted.first()?.pass.lookup;
        let keys = granted.iter().filter_map(|it| it.grant.awaited_key());
        let context =
            FillContext::new(engine, keys.collect(), FillContext::current(), key.tenant());
        let (start, selector) = (engine.mirror.now(), Arc::new(()));
        let mut attempts = Vec::new();
        let passes = granted.into_iter().map(|mut it| {
            attempts.extend(it.attempt);
            it.grant.permit = permit.clone();
            let ticket = Ticket::new(it.grant, start, context.clone(), selector.clone());
            (it.pass, ticket)
        });
        Some(Self {
            passes: passes.collect(),
            context,
            _rights: (attempts, slot),
        })
    }

    /// The numbers of the passes that the loader is to be asked for.
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        self.passes.iter().map(|(pass, _)| pass.number)
    }

    /// Makes `loader` run as this load.
    pub fn scope<F: Future>(&self, loader: F) -> impl Future<Output = F::Output> + use<F> {
        let layer = self.passes.first().map(|it| it.0.lookup.meter.name());
        let span = tracing::info_span!("cache.fill", layer, ids = self.passes.len());
        FillContext::scope(Some(self.context.clone()), loader).instrument(span.or_current())
    }

    /// To be polled beside the loader, which has to be dropped when this ends.
    pub fn unwanted(&self) -> BoxFuture<'static, ()> {
        let tickets = || self.passes.iter().map(|(_, ticket)| ticket);
        let stops = tickets().map(|it| it.unwanted(pending::<()>()));
        let mut stops = FuturesUnordered::from_iter(stops);
        let loan = tickets().find_map(|it| Some(it.grant.permit.as_ref()?.hold()));
        // A caller that has a value for every pass need not outwait the fill timeout.
        let limits = self.passes.iter().map(|(pass, ticket)| {
            (pass.held.is_some() || ticket.has_fallback()).then(|| ticket.time_left())
        });
        let limit = limits.min().flatten().map(sleep);
        let unwanted = async move {
            tokio::select! {
                biased;
                _ = stops.next() => {}
                Some(()) = OptionFuture::from(limit) => {}
                Some(never) = OptionFuture::from(loan) => match never {},
            }
        };
        unwanted.boxed()
    }

    /// Gives up a load whose loader was dropped.
    pub fn stop(self) -> Vec<(Pass, Result<Hit, Shed>)> {
        let passes = self.passes.into_iter().map(|(mut pass, ticket)| {
            let stale = pass.stand_in(&ticket);
            (pass, stale.ok_or(Shed::Stuck))
        });
        passes.collect()
    }

    /// Completes each ticket with what `outcome` makes of its pass's number and the directives that
    /// the loader applied. `has_failed` if the loader gave an error.
    ///
    /// A pass gets the entry that it audited, or a stale one in place of a failure. Otherwise it has
    /// missed, and takes whatever the loader gave for it.
    pub fn complete(
        mut self,
        has_failed: bool,
        mut outcome: impl FnMut(usize, Directive, &mut Ticket) -> Outcome,
    ) -> BoxFuture<'static, Vec<(Pass, Result<Hit, Miss>)>> {
        let mut applied = self.context.take_applied();
        // Nothing says which row a tag is for, so all get it. Together they may pass one row's limit.
        if self.passes.len() > 1 && !applied.tags.is_empty() {
            let tags = Vec::from_iter(applied.tags.drain(..).map(|it| user_tag(it.as_bytes())));
            for (_, ticket) in &mut self.passes {
                ticket.tags().also(tags.iter().copied());
            }
        }
        let passes = self.passes.into_iter().map(|(mut pass, mut ticket)| {
            let outcome = outcome(pass.number, applied.clone(), &mut ticket);
            let entry = match outcome.ending().is_failure() {
                true => pass.stand_in(&ticket),
                false => {
                    let keeps = |(_, why): &(Hit, _)| has_failed || *why == FollowUp::Audit;
                    pass.held.take().filter(keeps).map(|(hit, _)| hit)
                }
            };
            let loaded = entry.ok_or(ticket.miss());
            ((pass, loaded), ticket.complete(outcome))
        });
        let (loaded, completions): (_, Vec<_>) = passes.unzip();
        let complete = async move {
            let _rights = self._rights;
            join_all(completions).await;
            loaded
        };
        complete.boxed()
    }
}

impl Pass {
    fn stand_in(&mut self, ticket: &Ticket) -> Option<Hit> {
        let held = self.held.take().map(|(hit, _)| hit);
        held.or_else(|| ticket.fallback()?.serve(&self.lookup))
    }
}
