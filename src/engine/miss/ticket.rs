//! The right to fill one entry.

use std::{mem, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    cap::{Crowd, Permit},
    context::FillContext,
    decide::{Before, Ending, Keep, MarkerLife, decide},
    lookup::{Lookup, Role},
    outcome::{Observed, Outcome, Report},
    refresh::Attempt,
    runner::Tether,
};
use crate::{
    directive::{Class, Directive},
    engine::{
        clock::Time,
        entry::{
            Entry, Head, Kind, Variant,
            lifetime::{Declared, Lifetime},
            tags::Tags,
        },
        hit::Hit,
        log::{Arrival, Moment},
        tiers::Tiers,
    },
    observe::{Decision, Explanation, Reason},
    store::{Claim, Token},
};

const SHORT_MARKER: Duration = Duration::from_secs(2);

/// Why a request goes to the origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    Cold,
    Expired,
    Invalidated,
    /// Other variants are stored, but not its own.
    Variant,
    /// It could not share a fill with others, and goes by itself under the cap.
    Alone,
    /// It goes past the cache.
    Passed(Reason),
}

impl Miss {
    pub fn explanation(self) -> Explanation {
        let (decision, reason) = match self {
            Self::Cold => (Decision::Miss, "cold"),
            Self::Expired => (Decision::Miss, "expired"),
            Self::Invalidated => (Decision::Miss, "invalidated"),
            Self::Variant => (Decision::Miss, "variant"),
            Self::Alone => (Decision::Miss, "alone"),
            Self::Passed(reason) => (Decision::Bypass, reason.name()),
        };
        Explanation {
            reason: Some(reason),
            ..Explanation::of(decision)
        }
    }
}

/// Where a ticket's result goes.
pub(super) enum Destination {
    /// To the key's flight, which stores it and answers the waiters. The `Crowd` counts those.
    Flight(oneshot::Sender<Report>, Arc<Crowd>, Tether),
    /// Into the store, as long as that holds nothing but this entry.
    Replace(Arc<Entry>),
    /// To an audit or a dry run.
    Observer(oneshot::Sender<Observed>),
    /// Into the store, under a lease that its caller has taken.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    Lease(Token),
    Nowhere,
}

/// The right to call the origin for one key. Dropping it passes the fill to the next waiter.
///
/// It travels in a box, since each future on its way would otherwise hold a copy or two.
pub(crate) struct Ticket {
    pub miss: Miss,
    pub tags: Tags,
    pub(super) tiers: Arc<Tiers>,
    pub(super) lookup: Arc<Lookup>,
    pub(super) arrival: Arrival,
    /// The invalidations that were known when the fill began, which it is stamped with.
    pub(super) moment: Moment,
    /// When `moment` was taken, for replica lag. `None` if the result is not read from the origin.
    pub(super) stamped: Option<Time>,
    pub(super) began: Time,
    pub(super) permit: Option<Arc<Permit>>,
    pub(super) context: Arc<FillContext>,
    /// The entry that this fill is to replace.
    pub(super) stored: Option<Arc<Entry>>,
    /// Whether the key's last fill was inconclusive.
    pub(super) repeats: bool,
    /// The right to refresh `stored`, if the ticket holds it. Given up when the ticket is dropped.
    pub(super) attempt: Option<Attempt>,
    pub(super) pass_ttl: Duration,
    pub(super) destination: Destination,
}

impl Ticket {
    /// The expired entry for this request, unless it was invalidated.
    pub fn previous(&self) -> Option<&Arc<Entry>> {
        let matches = |entry: &&Arc<Entry>| self.lookup.matches(&self.tiers, &self.arrival, entry);
        self.stored.as_ref().filter(matches)
    }

    /// What the caller gets in place of a failure, if its policy allows anything, and until when.
    pub fn fallback(&self) -> Option<(Arc<Entry>, Time)> {
        let entry = self.stored.clone()?;
        let until = self
            .lookup
            .fallback_until(&self.tiers, &self.arrival, &entry)?;
        Some((entry, until))
    }

    /// The [fallback](Self::fallback), to be served now.
    pub fn stand_in(&self) -> Option<Hit> {
        Lookup::stand_in(&self.tiers, self.fallback()?)
    }

    /// Whether others wait for the result, so that it must not be shaped by this one request's
    /// conditions or deadline.
    pub fn is_awaited(&self) -> bool {
        match self.destination {
            Destination::Flight(..) => true,
            Destination::Observer(_) => !self.is_dry_run(),
            _ => false,
        }
    }

    /// Whether its caller has to get the origin's answer just as it is.
    pub fn is_dry_run(&self) -> bool {
        self.miss == Miss::Passed(Reason::DryRun)
    }

    /// Whether the cache has a use for the result: to store it, or to compare it with an entry.
    pub fn is_kept(&self) -> bool {
        !matches!(self.destination, Destination::Nowhere)
    }

    pub fn is_refresh(&self) -> bool {
        self.lookup.role.refreshes()
    }

    /// What is left of the fill timeout.
    pub fn time_left(&self) -> Duration {
        (self.began + self.lookup.fill_timeout).since(self.tiers.clock.now())
    }

    /// Merges what was [applied](Directive::apply) so far into `directive`, and takes its tags.
    pub fn collect(&mut self, directive: &mut Directive) {
        directive.merge(self.context.take_applied());
        self.tags.extend(directive.tags.drain(..));
        self.context.hand_up(|| self.tags.iter());
    }

    /// What a result of this class would be shared as, and for how long.
    pub fn terms(&self, class: Class, declared: Declared) -> Result<(Kind, Lifetime), Reason> {
        let life =
            |absent| Lifetime::new(&self.lookup.policy, absent, declared).ok_or(Reason::NoLifetime);
        self.tags.check()?;
        match class {
            Class::Value => Ok((Kind::Value, life(false)?)),
            Class::Absent => Ok((Kind::Absent, life(true)?)),
            Class::Failed => Ok((Kind::Error, Lifetime::fixed(self.lookup.fill_timeout))),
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
            let replaced = marker.or_else(|| self.stored.clone());
            self.destination = replaced.map_or(Destination::Nowhere, Destination::Replace);
        }
    }

    /// Sends `outcome` to the ticket's destination, and gives the entry made from it, if any.
    async fn conclude(&mut self, outcome: Outcome) -> Option<Arc<Entry>> {
        self.permit = None;
        match mem::replace(&mut self.destination, Destination::Nowhere) {
            Destination::Flight(flight, _, tether) => {
                let (done, acted) = oneshot::channel();
                let mut report = self.report(outcome).await;
                report._done = Some(done);
                let entry = report.entry.clone();
                // Past the fill timeout, the flight no longer listens.
                drop(flight.send(report));
                tether.step();
                let _ = acted.await;
                entry
            }
            Destination::Replace(old) if self.supersedes(&old, outcome.ending()) => {
                let Report { entry, payload, .. } = self.report(outcome).await;
                let (entry, key) = (entry?, &self.lookup.key);
                let claim = Some(Claim::Replaces(old.name()));
                if !self.tiers.keep(key, &entry, &payload?, claim).await {
                    // Another fill wrote first, and the next request will read its entry.
                    self.tiers.local.remove(key, &old);
                }
                Some(entry)
            }
            Destination::Observer(observer) => {
                let (tags, context) = (mem::take(&mut self.tags), self.context.clone());
                let _ = observer.send(Observed {
                    outcome,
                    tags,
                    context,
                });
                None
            }
            Destination::Lease(token) => {
                let (Report { entry, payload, .. }, lookup) =
                    (self.report(outcome).await, &self.lookup);
                let Some((entry, payload)) = entry.zip(payload) else {
                    let _ = self.tiers.store.release(lookup.hash, token, false).await;
                    return None;
                };
                self.tiers
                    .keep(&lookup.key, &entry, &payload, Some(Claim::Lease(token)))
                    .await;
                Some(entry)
            }
            Destination::Replace(_) | Destination::Nowhere => None,
        }
    }

    /// Whether a fill's result replaces the entry `old`. A value always does. A short pass marker
    /// is also renewed while the answers stay the same, or its callers would queue each time it ran
    /// out.
    fn supersedes(&self, old: &Entry, ending: Ending) -> bool {
        let is_running_out = || {
            old.head.kind == Kind::Pass(Reason::Status)
                && self.tiers.clock.now() >= old.stored + old.head.life.fresh / 4
        };
        ending == Ending::Value || (ending == Ending::Ordinary && is_running_out())
    }

    async fn report(&self, outcome: Outcome) -> Report {
        let (tiers, ending) = (&*self.tiers, outcome.ending());
        let is_of_use = |entry: &Arc<Entry>| {
            let limit = entry.head.life.fallback_limit(&self.lookup.policy);
            entry.has_content()
                && tiers.clock.now() < entry.fresh_until + limit
                && !tiers.log.rules_out(entry, &self.lookup.policy)
        };
        let before = Before {
            inconclusive: self.repeats,
            has_value: self.stored.as_ref().is_some_and(is_of_use),
        };
        let (keep, waiters) = decide(ending, before);
        let ((kind, life), content, vary, payload) = match (keep, outcome) {
            (Keep::Marker(reason, life), _) => {
                let life = Lifetime::fixed(match life {
                    MarkerLife::Usual => self.pass_ttl,
                    MarkerLife::Short => self.pass_ttl.min(SHORT_MARKER),
                    MarkerLife::WholeFill => self.pass_ttl.max(self.time_left()),
                });
                ((Kind::Pass(reason), life), None, None, Bytes::new())
            }
            (_, Outcome::Shareable(it)) => (
                it.terms,
                Some(self.lookup.codec.weighed(it.content)),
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
            .stored
            .as_ref()
            .filter(|_| self.lookup.role == Role::Rebuild);
        let kept = rebuilt.map_or(&[][..], |entry| &entry.head.tags);
        let tags = self.context.inherited().joined(&self.tags, kept);
        let ends = match (keep, self.stamped) {
            (Keep::Result, Some(stamped)) => tiers.log.lag_ends(&tags, stamped).await,
            _ => None,
        };
        let now = tiers.clock.now();
        let head = Head {
            id: tiers.random.next(),
            kind,
            stamp: self.moment.stamp,
            life: ends.map_or(life, |ends| life.at_most(ends.since(now))),
            cost: now.since(self.began),
            variant: vary.map(|names| {
                let hash = tiers.hasher.hash(&self.lookup.selected(&names));
                Variant::new(names, hash)
            }),
            tags,
        };
        // If replica lag has ended the entry's life already, it is not stored. It is backdated, so
        // that only waiters who came before that end get it.
        let stored = ends.map_or(now, |ends| ends.min(now));
        Report {
            entry: Some(Entry::new(
                head,
                self.lookup.hash,
                content,
                stored,
                self.moment.serial,
            )),
            payload: (keep != Keep::Nothing && stored == now).then_some(payload),
            waiters,
            ..Report::empty(ending)
        }
    }
}

impl Drop for Ticket {
    /// A panic in the origin is a failure. Any other drop is not, and needs no report.
    fn drop(&mut self) {
        self.permit = None;
        self.attempt = None;
        self.context.close();
        if let Destination::Flight(flight, ..) =
            mem::replace(&mut self.destination, Destination::Nowhere)
            && thread::panicking()
        {
            drop(flight.send(Report::empty(Ending::Failure)));
        }
    }
}
