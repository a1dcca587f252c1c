//! One call to the origin while it runs: what its protocol may ask of it, and tell it.

use std::{sync::Arc, time::Duration};

use super::{Grant, Miss, Purpose, context::FillContext};
use crate::{
    directive::{Class, Directive},
    engine::{
        clock::Time,
        entry::{
            Entry, Kind,
            key::Selector,
            lifetime::{Declared, Lifetime, Limit},
            tags::Tags,
        },
        log::Moment,
        lookup::{Fallback, Lookup},
    },
    observe::Reason,
};

/// A call that is under way. Dropping it passes the fill to the next waiter.
pub(crate) struct Ticket {
    pub(super) grant: Box<Grant>,
    /// When the call began to read its data. An invalidation after this ends its result.
    pub(super) start: Moment,
    pub(super) context: Arc<FillContext>,
    pub(super) selector: Arc<dyn Selector>,
    pub(super) tags: Tags,
    pub(super) deadline: Time,
    /// Whether the grant's earlier entry was still valid when the call began.
    is_earlier_valid: bool,
}

impl Ticket {
    pub(super) fn new(
        grant: Box<Grant>,
        start: Moment,
        context: Arc<FillContext>,
        selector: Arc<dyn Selector>,
    ) -> Box<Self> {
        let (request, engine) = (&grant.request, &grant.request.lookup.engine);
        context.lend(grant.permit.as_ref());
        let is_valid = |entry: &Arc<Entry>| {
            request.lookup.suits(entry, &*selector)
                && engine.mirror.accepts(&request.came, entry)
                && engine.mirror.is_valid(entry)
        };
        Box::new(Self {
            is_earlier_valid: grant.earlier.as_ref().is_some_and(is_valid),
            deadline: match &grant.purpose {
                Purpose::Lead(lead) => lead.deadline,
                _ => engine.clock.now() + request.lookup.fill_timeout(),
            },
            tags: request.lookup.tags.clone(),
            grant,
            start,
            context,
            selector,
        })
    }

    pub fn lookup(&self) -> &Lookup {
        &self.grant.request.lookup
    }

    pub fn miss(&self) -> Miss {
        self.grant.miss
    }

    pub fn tags(&mut self) -> &mut Tags {
        &mut self.tags
    }

    /// The expired entry for this request, if the origin may be asked to renew it. A renewal gets
    /// this call's stamp, so an entry that was invalidated before that would come back to life.
    pub fn previous(&self) -> Option<&Arc<Entry>> {
        self.earlier().filter(|_| self.is_earlier_valid)
    }

    /// The entry that the request could not take, valid or not.
    pub(super) fn earlier(&self) -> Option<&Arc<Entry>> {
        self.grant.earlier.as_ref()
    }

    pub(super) fn fallback(&self) -> Option<Fallback> {
        self.grant.fallback(&*self.selector)
    }

    /// Whether its caller would get a stale value in place of a failure.
    pub fn has_fallback(&self) -> bool {
        self.fallback().is_some()
    }

    /// Whether others wait for the result, so that it must not be shaped by this one request's
    /// conditions or deadline.
    pub fn is_awaited(&self) -> bool {
        match self.grant.purpose {
            Purpose::Lead(_) => true,
            Purpose::Audit(_) => !self.is_dry_run(),
            Purpose::Pass(_) | Purpose::Set(..) => false,
        }
    }

    /// Whether its caller has to get the origin's answer just as it is.
    pub fn is_dry_run(&self) -> bool {
        self.miss() == Miss::Passed(Reason::DryRun)
    }

    /// Whether the cache has a use for the result: to store it, or to compare it with an entry.
    pub fn is_kept(&self) -> bool {
        !matches!(self.grant.purpose, Purpose::Pass(None))
    }

    pub fn is_refresh(&self) -> bool {
        self.lookup().role.refreshes()
    }

    /// What is left of the fill timeout.
    pub fn time_left(&self) -> Duration {
        self.deadline.since(self.lookup().engine.clock.now())
    }

    /// Merges what was [applied](Directive::apply) so far into `directive`, and takes its tags.
    pub fn collect(&mut self, directive: &mut Directive) {
        directive.merge(self.context.take_applied());
        self.tags.extend(directive.tags.drain(..));
        // The lifetime holds for the fills around this one even if its result cannot be stored.
        let Lookup { engine, policy, .. } = self.lookup();
        let is_result = directive.class <= Some(Class::Absent);
        let limit = directive.ttl.filter(|_| is_result).map(|ttl| {
            let fresh = engine.clock.now() + ttl;
            let total = fresh + policy.stale_for.max(policy.stale_if_error);
            Limit { fresh, total }
        });
        self.context.hand_up(|| self.tags.iter(), limit);
    }

    /// Takes over the tags of an entry that the origin has renewed, and its limit if that is still
    /// to come. The origin may not have read again what the entry was built from.
    pub fn renew(&mut self, entry: &Entry) {
        self.tags.also(entry.tags());
        let limit = (entry.head.life.limit).map(|it| it.map(|span| entry.stored + span));
        let limit = limit.filter(|it| self.start.time < it.fresh);
        self.context.restrict(limit);
    }

    /// What a result of this class would be shared as, and for how long.
    pub fn terms(&self, class: Class, declared: Declared) -> Result<(Kind, Lifetime), Reason> {
        let lookup = self.lookup();
        let life =
            |absent| Lifetime::new(&lookup.policy, absent, declared).ok_or(Reason::NoLifetime);
        self.tags.check()?;
        match class {
            Class::Value => Ok((Kind::Value, life(false)?)),
            Class::Absent => Ok((Kind::Absent, life(true)?)),
            Class::Failed => Ok((Kind::Error, Lifetime::fixed(lookup.fill_timeout()))),
            Class::Skipped => Err(Reason::Skipped),
            Class::Particular | Class::Refused => Err(Reason::Status),
        }
    }
}
