//! A flight's fill: finding a permit, giving one waiter the ticket, and acting on its report.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::Flight;
use crate::{
    engine::{
        hit::Source,
        miss::{
            cap::{Need, Permit},
            decide::{Ending, Waiters},
            lookup::{Lookup, Manner, Role},
            outcome::Report,
            patience::Patience,
            runner::Tether,
            ticket::{Destination, Miss},
            waiter::{Seeker, Turn, Waiter},
        },
    },
    observe::{Count, Timed},
    store::Claim,
};

/// How long a waiter has to take the ticket. A waiter that is not being polled, as in a buffered
/// stream whose consumer is busy, would otherwise hold up the key for the whole fleet.
const OFFER_WAIT: Duration = Duration::from_millis(500);

impl Flight {
    /// Has a waiter fill the key, and renews any lease meanwhile. `claim` is the right to store the
    /// result, and is `None` while the store is out of reach.
    pub(super) async fn fill(
        &mut self,
        lookup: &Lookup,
        claim: Option<Claim>,
        permit: Option<Arc<Permit>>,
    ) {
        let (shared, queue) = (self.shared.clone(), self.queue.clone());
        let rejected = self.rejected;
        let keep_lease = async {
            queue.runner.in_task().await;
            if let Some(Claim::Lease(token)) = claim {
                shared.renew_until_lost(lookup.hash, token, &queue).await;
                shared.await_successor(lookup, rejected, &queue).await;
            }
            pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            () = self.find_permit_and_fill(claim, permit) => {}
            never = keep_lease => match never {},
        }
    }

    async fn find_permit_and_fill(&mut self, claim: Option<Claim>, permit: Option<Arc<Permit>>) {
        if let Some(leader) = self.queue.elect(|it| it.lookup.manner != Manner::Single) {
            return self.fill_by(leader, claim, permit).await;
        }
        // Nested fills come here without a permit only if other waiters have left since the read.
        let permit = match (permit, self.ways_to_a_permit().1) {
            (None, Some(_)) => self.wait_for_permit().await,
            (permit, _) => permit,
        };
        match permit {
            Some(permit) => self.fill_with(claim, permit).await,
            None => self.give_up(claim).await,
        }
    }

    /// If all the waiters are fills inside other fills, tries to borrow their `permit` now, and
    /// says whether that failed. They wait for a loan for as long as it takes, so they must not
    /// hold the lease meanwhile: the fill that has the loan may be waiting for this key in another
    /// process.
    pub(super) fn lacks_loan(&self, permit: &mut Option<Arc<Permit>>) -> bool {
        let (lenders, need) = self.ways_to_a_permit();
        // A batch finds its own permit.
        let mut has_batch = false;
        self.queue
            .candidates(|it| has_batch |= it.lookup.manner != Manner::Single);
        if permit.is_some() || need.is_some() || lenders.is_empty() || has_batch {
            return false;
        }
        *permit = self.shared.cap.borrow(&lenders).now_or_never();
        permit.is_none()
    }

    /// Ends a fill before it began, because no waiter that could run it is left.
    async fn give_up(&self, claim: Option<Claim>) {
        self.dismiss_read_only();
        self.release(claim, false).await;
    }

    /// The permits that nested waiters can borrow, and the `Need` with which the others would
    /// queue.
    fn ways_to_a_permit(&self) -> (Vec<Arc<Permit>>, Option<Need>) {
        let (mut lenders, mut need) = (Vec::new(), None);
        self.queue
            .candidates(|it| match (it.lender(&self.shared.tiers), it.lookup.role) {
                (Some(lender), _) => lenders.push(lender),
                (None, Role::Refresh { first_try, .. }) => {
                    _ = need.get_or_insert(Need::Refresh { first_try })
                }
                (None, _) => need = Some(Need::Caller),
            });
        (lenders, need)
    }

    /// Borrows or queues for a permit. `None` if the waiters that needed it have left or were shed.
    pub(super) async fn wait_for_permit(&self) -> Option<Arc<Permit>> {
        let (shared, queue) = (&*self.shared, &*self.queue);
        queue.advance(|it| it.busy = true);
        let mut deadline = None;
        loop {
            let joined = pin!(queue.joined.notified());
            let (lenders, need) = self.ways_to_a_permit();
            if need.is_none() && (lenders.is_empty() || deadline.is_some()) {
                return None;
            }
            let queued = async {
                let (need, now) = (need?, shared.tiers.clock.now());
                let deadline = *deadline.get_or_insert(now + shared.queue_wait);
                Some(timeout(deadline.since(now), shared.cap.queue(need)).await)
            };
            tokio::select! {
                biased;
                permit = shared.cap.borrow(&lenders), if !lenders.is_empty() => return Some(permit),
                Some(queued) = queued => {
                    if queued.is_err() {
                        self.fall_back(|it| it.lender(&shared.tiers).is_none().then_some(Turn::Shed));
                    }
                    return queued.ok();
                }
                () = queue.callers.emptied(), if !queue.callers.is_empty() => return None,
                () = joined => {}
            }
        }
    }

    async fn fill_with(&mut self, claim: Option<Claim>, permit: Arc<Permit>) {
        // A nested waiter goes first, since the permit may be borrowed from the fill around it.
        let nested = self.queue.elect(|it| it.context.is_some());
        match nested.or_else(|| self.queue.elect(|_| true)) {
            Some(leader) => self.fill_by(leader, claim, Some(permit)).await,
            None => self.give_up(claim).await,
        }
    }

    async fn fill_by(&mut self, leader: Waiter, claim: Option<Claim>, permit: Option<Arc<Permit>>) {
        let (lookup, began) = (leader.seeker.lookup.clone(), self.shared.tiers.clock.now());
        let report = self.hand_over(leader, permit).await;
        if report.ending != Ending::Abandoned {
            self.note(
                &lookup,
                report.ending,
                self.shared.tiers.clock.now().since(began),
            );
        }
        if let (Some(entry), Some(payload)) = (&report.entry, &report.payload) {
            if self
                .shared
                .tiers
                .keep(&lookup.key, entry, payload, claim)
                .await
                && claim.is_some()
            {
                self.rejected = Some(entry.name());
            }
            self.offer(entry.clone(), Source::Coalesced);
        } else {
            self.tell_waiters(&report);
            self.release(claim, report.ending.is_failure()).await;
        }
        // The response of the waiter that filled ends only when `report` is dropped here, so that
        // caller's next request finds the entry stored and the lease released.
    }

    /// Gives `leader` the ticket, and waits for its report.
    async fn hand_over(&self, leader: Waiter, permit: Option<Arc<Permit>>) -> Report {
        let (shared, lookup) = (&*self.shared, leader.seeker.lookup.clone());
        let stored = self.queue.known();
        let miss = match stored
            .clone()
            .or_else(|| shared.tiers.local.get(&lookup.key))
        {
            Some(entry) if shared.tiers.log.rules_out(&entry, &lookup.policy) => Miss::Invalidated,
            Some(_) => Miss::Expired,
            None if lookup.key.is_selected() => Miss::Variant,
            None => Miss::Cold,
        };
        let (report, reported) = oneshot::channel();
        let tether = Tether(self.queue.runner.clone());
        let destination = Destination::Flight(report, self.queue.callers.clone(), tether);
        let mut ticket = shared.ticket(leader.seeker, miss, permit, destination);
        let last = shared.inconclusive.lock().get(&self.key).copied();
        ticket.repeats = last.is_some_and(|ended| ticket.began < ended + shared.pass_ttl);
        ticket.stored = stored;
        let (began, clock) = (ticket.began, shared.tiers.clock);

        let offer = Arc::new(Mutex::new(Some(ticket)));
        let offered = Arc::downgrade(&offer);
        drop(leader.turn.send(Turn::Fill(offer)));
        self.queue.advance(|it| it.busy = true);
        let deadline = began + lookup.fill_timeout;
        let times_out = async {
            self.queue.runner.in_task().await;
            sleep((began + OFFER_WAIT.min(lookup.fill_timeout / 2)).since(clock.now())).await;
            drop(offered.upgrade().and_then(|offer| offer.lock().take()));
            sleep(deadline.since(clock.now())).await;
        };
        let report = tokio::select! {
            biased;
            report = reported => Some(report.unwrap_or_else(|_| Report::empty(Ending::Abandoned))),
            () = times_out => None,
        };
        // While the flight had no task, that timer did not run.
        let is_in_time = |report: &Report| match report.ending {
            Ending::Abandoned => clock.now() < deadline,
            _ => self.queue.runner.has_task() || clock.now() <= deadline,
        };
        (report.filter(is_in_time)).unwrap_or_else(|| Report::empty(Ending::Failure))
    }

    /// Records how a fill ended, for the stats and for the fills after it.
    fn note(&mut self, lookup: &Lookup, ending: Ending, took: Duration) {
        lookup.meter.time(Timed::Fill, took);
        if ending.is_failure() {
            lookup.meter.count(Count::FailedFills);
        }
        self.patience = Patience::default();
        self.queue.progress().failing = ending.is_failure();
        self.queue.count_failure();
        let mut inconclusive = self.shared.inconclusive.lock();
        if ending.is_inconclusive() {
            inconclusive.insert(self.key, self.shared.tiers.clock.now());
        } else {
            inconclusive.remove(&self.key);
        }
    }

    /// Acts on a fill that stored nothing.
    fn tell_waiters(&self, report: &Report) {
        let send = |turn: &dyn Fn() -> Option<Turn>| {
            self.queue.dismiss(|it| match it.lookup.role {
                Role::Read | Role::ReadOnly => turn(),
                Role::Refresh { .. } => Some(Turn::Shed),
                Role::Rebuild => None,
            });
        };
        // Only a stored entry may send a waiter on to another variant's key, and this is not one.
        let result = |it: &Seeker| {
            let turn = it.offer(
                &self.shared.tiers,
                report.entry.as_ref()?,
                Source::Coalesced,
            );
            turn.filter(|turn| matches!(turn, Turn::Serve(..)))
        };
        match report.waiters {
            Waiters::GoSideBySide(reason) => send(&|| Some(Turn::Pass(reason))),
            Waiters::GoUnderCap => send(&|| Some(Turn::Alone)),
            Waiters::ElectAgain => {}
            Waiters::GetResult => _ = self.queue.dismiss(result),
            Waiters::StaleOrResult => self.fall_back(result),
            Waiters::StaleOrTakeTurns => self.fall_back(|_| None),
        }
    }

    async fn release(&self, claim: Option<Claim>, failed: bool) {
        if let Some(Claim::Lease(token)) = claim {
            // If this fails, the lease runs out instead.
            let _ = self
                .shared
                .tiers
                .store
                .release(self.key, token, failed)
                .await;
        }
    }
}
