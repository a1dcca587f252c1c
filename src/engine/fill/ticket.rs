//! One call to the origin, from its start to the entry that is made of its result.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Grant, Miss, Purpose,
    context::FillContext,
    decide::{Before, Ending, Keep, MarkerLife, decide},
    outcome::{Observed, Outcome, Report},
};
use crate::{
    directive::{Class, Directive},
    engine::{
        admit::Reply,
        clock::Time,
        entry::{
            Entry, Head, Kind, Variant,
            key::Selector,
            lifetime::{Declared, Lifetime, Limit},
            tags::Tags,
        },
        flight::Lease,
        log::Moment,
        lookup::{Fallback, Lookup, Role},
    },
    observe::Reason,
    store::Claim,
};

const SHORT_MARKER: Duration = Duration::from_secs(2);

/// A call that is under way. Dropping it passes the fill to the next waiter.
pub(crate) struct Ticket {
    pub(super) grant: Box<Grant>,
    /// When the call began to read its data. An invalidation after this ends its result.
    start: Moment,
    pub(super) context: Arc<FillContext>,
    selector: Arc<dyn Selector>,
    tags: Tags,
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

    pub(super) fn lookup(&self) -> &Lookup {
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
        self.grant
            .earlier
            .as_ref()
            .filter(|_| self.is_earlier_valid)
    }

    pub(super) fn fallback(&self) -> Option<Fallback> {
        (self.grant.request).fallback(self.grant.earlier.as_ref()?, &*self.selector)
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
        let limit = entry
            .head
            .life
            .limit
            .map(|it| it.map(|span| entry.stored + span));
        self.context
            .restrict(limit.filter(|it| self.start.time < it.fresh));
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

    /// Ends the fill. Returns once its result is stored and its waiters are woken.
    pub async fn complete(mut self: Box<Self>, outcome: Outcome) {
        self.conclude(outcome).await;
    }

    /// Ends a fill that brought an error in place of an answer, and says whether that is a failure.
    pub async fn fail(self: Box<Self>) -> bool {
        let ending = Ending::of_error(&self.context.take_applied());
        self.complete(Outcome::Unshared(ending)).await;
        ending.is_failure()
    }

    /// Ends the wait of the other requests because the body is slow. The ticket can still be
    /// completed, if the body ends.
    pub async fn release_waiters(&mut self) {
        if self.is_awaited() {
            let marker = self.conclude(Outcome::Unshared(Ending::Slow)).await;
            self.grant.purpose = Purpose::Pass(marker.or_else(|| self.grant.earlier.clone()));
        }
    }

    fn give_up_permit(&mut self, reply: Reply) {
        if let Some(permit) = self.grant.permit.take() {
            let began = self.deadline - self.lookup().fill_timeout();
            permit.report(reply, self.lookup().engine.clock.now().since(began));
        }
    }

    /// Puts `outcome` to the ticket's purpose, and gives the entry made from it, if any.
    async fn conclude(&mut self, outcome: Outcome) -> Option<Arc<Entry>> {
        let (ending, before) = (outcome.ending(), self.before());
        self.give_up_permit(ending.reply());
        let (claim, lease, old) = match mem::replace(&mut self.grant.purpose, Purpose::Pass(None)) {
            Purpose::Lead(lead) => {
                let lead = lead.end(ending)?;
                let report = self.report(outcome, before, true).await;
                let entry = report.entry.clone();
                lead.finish(report).await;
                return entry;
            }
            Purpose::Audit(observer) => {
                let (tags, context) = (mem::take(self.tags()), self.context.clone());
                let _ = observer.send(Observed {
                    outcome,
                    tags,
                    context,
                });
                return None;
            }
            Purpose::Pass(Some(old)) if self.supersedes(&old, ending) => {
                (Claim::Replaces(old.name()), None, Some(old))
            }
            Purpose::Pass(_) => return None,
            Purpose::Set(claim, lease) => (claim, lease, None),
        };
        let Report { entry, payload, .. } = self.report(outcome, before, old.is_some()).await;
        let (Lookup { engine, key, .. }, entry) = (self.lookup(), entry?);
        if Lease::end_by(lease, engine.keep(key, &entry, &payload?, Some(claim))).await {
            engine.flights.offer(&entry);
        } else if let Some(old) = old {
            // Another fill wrote first, and the next request will read its entry.
            engine.local.remove(key, &old);
        }
        Some(entry)
    }

    /// Whether a fill's result replaces the entry `old`. A value always does. A short pass marker
    /// is also renewed while the answers stay the same, or its callers would queue each time it ran
    /// out.
    fn supersedes(&self, old: &Entry, ending: Ending) -> bool {
        let is_running_out = || {
            old.head.kind == Kind::Pass(Reason::Status)
                && self.lookup().engine.clock.now() >= old.stored + old.head.life.fresh / 4
        };
        ending == Ending::Value || (ending == Ending::Ordinary && is_running_out())
    }

    fn before(&self) -> Before {
        let Lookup {
            engine,
            policy,
            hash,
            ..
        } = self.lookup();
        let is_of_use = |entry: &Arc<Entry>| {
            entry.has_content()
                && engine.clock.now() < entry.fresh_until + entry.head.life.fallback_limit(policy)
                && !engine.mirror.rules_out(entry, policy)
        };
        let is_recent = |&ended: &Time| self.start.time < ended + engine.settings.pass_ttl;
        Before {
            inconclusive: match self.miss() {
                Miss::Passed(reason) => reason == Reason::Status,
                _ => engine.inconclusive.lock().get(hash).is_some_and(is_recent),
            },
            has_value: self.grant.earlier.as_ref().is_some_and(is_of_use),
        }
    }

    /// Makes the entry. One that is `from_origin` may have been read from a replica that lags.
    async fn report(&self, outcome: Outcome, before: Before, from_origin: bool) -> Report {
        let (lookup, ending) = (self.lookup(), outcome.ending());
        let (engine, context, start) = (&*lookup.engine, &self.context, self.start);
        let (keep, waiters) = decide(ending, before);
        let ((kind, life), content, vary, payload) = match (keep, outcome) {
            (Keep::Marker(reason, life), _) => {
                let usual = engine.settings.pass_ttl;
                let life = Lifetime::fixed(match life {
                    MarkerLife::Usual => usual,
                    MarkerLife::Short => usual.min(SHORT_MARKER),
                    MarkerLife::WholeFill => usual.max(self.time_left()),
                });
                ((Kind::Pass(reason), life), None, None, Bytes::new())
            }
            (_, Outcome::Shareable(it)) => (
                it.terms,
                Some(lookup.codec.weighed(it.content)),
                it.vary,
                it.payload,
            ),
            (_, Outcome::Unshared(_)) => {
                return Report {
                    waiters,
                    ..Report::empty(ending)
                };
            }
        };

        // A rebuild knows less about the entry than the code that filled it, so its tags stay.
        let rebuilt = self
            .grant
            .earlier
            .as_ref()
            .filter(|_| lookup.role == Role::Rebuild);
        let tags = context.tags(&self.tags, rebuilt.map_or(&[], |it| &it.head.tags));
        let ends = match keep == Keep::Result && from_origin {
            true => engine.log.lag_ends(&tags, start.time).await,
            false => None,
        };
        let lagged = ends.map(|at| Limit {
            fresh: at,
            total: at,
        });
        let limit = Limit::earlier(lagged, context.limit().filter(|_| keep == Keep::Result));
        let now = engine.clock.now();
        let head = Head {
            id: engine.random.next(),
            kind,
            stamp: start.stamp,
            life: limit.map_or(life, |it| life.within(it.map(|at| at.since(now)))),
            cost: now.since(start.time),
            variant: vary.map(|names| {
                let hash = engine
                    .hasher
                    .hash(&lookup.selected(&names, &*self.selector));
                Variant::new(names, hash)
            }),
            tags: tags.into(),
        };
        // If a limit has ended the entry's life already, it is not stored. It is backdated, so
        // that only waiters who came before that end get it.
        let stored = limit.map_or(now, |it| it.total.min(now));
        let entry = Entry::new(head, lookup.hash, content, stored, start.serial);
        context.hand_up(|| None, entry.limit(&lookup.policy));
        Report {
            ending,
            waiters,
            entry: Some(entry),
            payload: (keep != Keep::Nothing && stored == now).then_some(payload),
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // A call that is not kept has had its answer by now, unless its caller has left.
        self.give_up_permit(if self.is_kept() {
            Reply::None
        } else {
            Reply::Other
        });
        self.context.close();
    }
}
