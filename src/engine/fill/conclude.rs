//! The end of a ticket: the entry that is made of its result, and where that goes.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    Miss, Purpose,
    decide::{Before, Ending, Keep, MarkerLife, decide},
    outcome::{Observed, Outcome, Report},
    ticket::Ticket,
};
use crate::{
    engine::{
        Entry, Kind, Lifetime, Limit, Lookup, Role,
        admit::Reply,
        entry::{Head, Variant},
        flight::Lease,
    },
    observe::Reason,
    store::Claim,
};

const SHORT_MARKER: Duration = Duration::from_secs(2);

impl Ticket {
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
        let lookup @ Lookup { engine, policy, .. } = self.lookup();
        let is_of_use = |entry: &Arc<Entry>| {
            entry.has_content()
                && engine.clock.now() < entry.fresh_until + entry.head.life.fallback_limit(policy)
                && !engine.mirror.rules_out(entry, policy)
        };
        let inconclusive_at = || engine.inconclusive.lock().get(&lookup.hash).copied();
        let is_recent = |ended| self.start.time < ended + engine.settings.pass_ttl;
        Before {
            inconclusive: match self.miss() {
                Miss::Passed(reason) => reason == Reason::Status,
                _ => inconclusive_at().is_some_and(is_recent),
            },
            has_value: self.earlier().is_some_and(is_of_use),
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
            (_, Outcome::Shareable(it)) => (it.terms, Some(it.content), it.vary, it.payload),
            (_, Outcome::Unshared(_)) => {
                return Report {
                    waiters,
                    ..Report::empty(ending)
                };
            }
        };

        // A rebuild knows less about the entry than the code that filled it, so its tags stay.
        let rebuilt = self.earlier().filter(|_| lookup.role == Role::Rebuild);
        let tags = context.tags(&self.tags, rebuilt.map_or(&[], |it| &it.head.tags));
        let ends = match keep == Keep::Result && from_origin {
            true => engine.log.lag_ends(&tags, start.time).await,
            false => None,
        };
        let inherited = context.limit().filter(|_| keep == Keep::Result);
        let limit = Limit::earlier(ends.map(Limit::at), inherited);
        let now = engine.clock.now();
        let head = Head {
            id: engine.random.next(),
            kind,
            stamp: start.stamp,
            life: limit.map_or(life, |it| life.within(it.map(|at| at.since(now)))),
            cost: now.since(start.time),
            variant: vary.map(|names| {
                let key = lookup.selected(&names, &*self.selector);
                Variant::new(names, engine.hasher.hash(&key))
            }),
            tags: tags.into(),
        };
        // If a limit has ended the entry's life already, it is not stored. It is backdated, so
        // that only waiters who came before that end get it.
        let stored = limit.map_or(now, |it| it.total.min(now));
        let content = content.map(|it| lookup.codec.weighed(it));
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
        let reply = self.is_kept().then_some(Reply::None);
        self.give_up_permit(reply.unwrap_or(Reply::Other));
        self.context.close();
    }
}
