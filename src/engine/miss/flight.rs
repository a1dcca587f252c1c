//! A flight gets an entry for all the requests that wait for one key in this process.
//!
//! It reads the store, waits while another process has the lease, and otherwise gives one waiter
//! the ticket. Its [task](super::runner) belongs to no caller, so no hang-up or panic strands the
//! others.

mod fill;
mod lease;

use std::{
    mem,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::time::timeout;

use super::{
    cap::{Cap, Permit},
    context::FillContext,
    lookup::{Lookup, Role, Seen},
    patience::Patience,
    queue::{Queue, Queues},
    ticket::{Destination, Miss, Ticket},
    waiter::{Seeker, Turn},
};
use crate::{
    engine::{
        clock::Time,
        entry::{Entry, tags::Tags},
        hit::Source,
        tiers::{Found, Tiers},
    },
    observe::Reason,
    store::{Claim, Epoch, KeyHash, Lease, Name, Read},
};

/// What the flights of a cache have in common.
pub(super) struct Flights {
    pub tiers: Arc<Tiers>,
    pub queues: Arc<Queues>,
    pub cap: Arc<Cap>,
    /// When each key's last fill ended, if that fill was inconclusive. If a key is evicted from
    /// here, its waiters only wait for one more fill.
    pub inconclusive: Mutex<Cache<KeyHash, Time>>,
    pub lease: Duration,
    pub queue_wait: Duration,
    pub pass_ttl: Duration,
}

impl Flights {
    pub fn start(self: &Arc<Self>, key: KeyHash, queue: &Arc<Queue>, seen: Seen) {
        let flight = Flight {
            shared: self.clone(),
            key,
            queue: queue.clone(),
            closed: false,
            seen,
            rejected: None,
            patience: Patience::default(),
            permit: None,
        };
        let flight = Box::pin(flight.fly());
        match self.tiers.store.is_private() {
            true => queue.runner.step(flight),
            false => queue.runner.rest(flight),
        }
    }

    /// A ticket for a fill that begins now.
    pub fn ticket(
        &self,
        Seeker {
            lookup,
            arrival,
            context,
        }: Seeker,
        miss: Miss,
        permit: Option<Arc<Permit>>,
        destination: Destination,
    ) -> Box<Ticket> {
        let awaited = matches!(destination, Destination::Flight(..)).then_some(lookup.hash);
        let began = self.tiers.clock.now();
        Box::new(Ticket {
            miss,
            tags: Tags::default(),
            tiers: self.tiers.clone(),
            lookup,
            arrival,
            moment: self.tiers.log.moment(),
            stamped: Some(began),
            attempt: None,
            began,
            context: FillContext::new(
                &self.tiers,
                awaited.into_iter().collect(),
                permit.as_ref(),
                context,
            ),
            permit,
            stored: None,
            repeats: miss == Miss::Passed(Reason::Status),
            pass_ttl: self.pass_ttl,
            destination,
        })
    }
}

struct Flight {
    shared: Arc<Flights>,
    key: KeyHash,
    queue: Arc<Queue>,
    closed: bool,
    /// What the request that started the flight has just seen. It counts for the first read only.
    seen: Seen,
    /// The stored value that no waiter could use. Later reads treat it as missing.
    rejected: Option<Name>,
    patience: Patience,
    /// A permit that the flight had to wait for, kept while it reads the store again.
    permit: Option<Arc<Permit>>,
}

impl Flight {
    async fn fly(mut self) {
        while let Some(first) = self.shared.queues.first_or_close(self.key, &self.queue) {
            let permit = self.permit.take();
            self.queue.progress().busy = false;
            if !self.offer_at_hand(&first.lookup).await {
                self.consult_store(&first, permit).await;
            }
        }
        self.closed = true;
    }

    /// Offers what the process has without asking the store, and says whether anybody took it.
    async fn offer_at_hand(&mut self, lookup: &Lookup) -> bool {
        let tiers = &self.shared.tiers;
        let local = tiers.local.get(&lookup.key).map(|it| (it, Source::Local));
        let known = self.queue.progress().known.clone();
        let newest = (local.into_iter().chain(known))
            .filter(|(entry, _)| lookup.codec.fits(entry) && tiers.clock.now() < entry.kept_until())
            .max_by_key(|(entry, _)| entry.stored);
        let Some((entry, source)) = newest else {
            return false;
        };
        // A copy that is behind the horizon does not rule out the store's, which another process
        // may have restamped.
        if !tiers.log.has_outrun(&entry) {
            self.rejected.get_or_insert(entry.name());
        }
        tiers.invalidator.examine(&entry, &lookup.policy).await;
        self.offer(entry, source) > 0
    }

    /// Reads the store, and then offers its entry, waits for the lease's holder, or fills.
    ///
    /// The futures for filling and waiting are boxed. A hit from the store would otherwise spend
    /// much of its time moving several kilobytes.
    async fn consult_store(&mut self, first: &Seeker, mut permit: Option<Arc<Permit>>) {
        let (tiers, queue, lookup) = (
            self.shared.tiers.clone(),
            self.queue.clone(),
            &*first.lookup,
        );
        let lacks_loan = first.context.is_some() && self.lacks_loan(&mut permit);
        let lease = (lookup.role != Role::ReadOnly && !lacks_loan)
            .then(|| Lease::new(tiers.random.next(), self.shared.lease));
        // Listening starts before the read, or a release right after it would go unheard.
        let released = pin!(queue.released.notified());
        queue.failed_elsewhere.store(false, Relaxed);
        let asked = tiers.clock.now();
        // A process that has never synced can neither judge entries nor stamp its own.
        let has_synced = tiers.log.moment().stamp.epoch != Epoch::NONE;
        let seen = mem::take(&mut self.seen);
        let rejected = match seen {
            Seen::NoEntry => self.rejected.or(Some(Name::NONE)),
            _ => self.rejected,
        };
        let read = match has_synced && !matches!(seen, Seen::Failure) {
            true => tiers.store.read(self.key, rejected, lease).await.ok(),
            false => None,
        };
        let without_lease =
            |rejected: Option<Name>| Claim::Replaces(rejected.unwrap_or(Name::NONE));
        let claim = match (read, lease) {
            (Some(Read::Granted), Some(lease)) => Some(Claim::Lease(lease.token)),
            (Some(Read::Entry { bytes, left }), _) => {
                let taken = self.take_stored(lookup, Found { bytes, left, asked }).await;
                if taken || !self.patience.has_read_enough() {
                    return;
                }
                Some(without_lease(self.rejected))
            }
            (Some(Read::Held { holder, left }), _) => {
                match self
                    .patience
                    .wait_for(holder, asked, 2 * lookup.fill_timeout)
                {
                    Some(wait) => {
                        drop(permit);
                        queue.advance(|it| it.busy = true);
                        let rang = Box::pin(timeout(left.min(wait), released)).await.is_ok();
                        if rang && queue.failed_elsewhere.load(Relaxed) {
                            self.patience.holder_failed();
                            // Waiters are shed only once this process has seen the failure too.
                            queue.count_failure();
                            self.fall_back(|_| None);
                        }
                        return;
                    }
                    None => Some(without_lease(self.rejected)),
                }
            }
            (None, Some(_)) => None,
            _ if lacks_loan => return self.permit = Box::pin(self.wait_for_permit()).await,
            _ => return self.dismiss_read_only(),
        };
        Box::pin(self.fill(lookup, claim, permit)).await;
    }

    /// Offers what the store gave, and says whether anybody took it.
    async fn take_stored(&mut self, lookup: &Lookup, found: Found) -> bool {
        self.rejected = Some(Name::of(&found.bytes));
        let source = match self.patience.read() {
            true => Source::Coalesced,
            false => Source::Shared,
        };
        let Some(entry) = self.shared.tiers.decode(self.key, &lookup.codec, found) else {
            let layer = lookup.meter.name();
            tracing::debug!(layer, "an entry is unreadable, and will be replaced");
            return false;
        };
        self.shared
            .tiers
            .admit(&lookup.key, &entry, &lookup.policy)
            .await;
        let taken = self.offer(entry, source);
        if taken > 1 {
            // The key is hot. Requests that are ready to run find the entry at the queue, and so
            // need no read of their own.
            tokio::task::yield_now().await;
        }
        taken > 0
    }

    fn offer(&mut self, entry: Arc<Entry>, source: Source) -> usize {
        let taken = self.queue.offer(&self.shared.tiers, &entry, source);
        if taken > 0 {
            self.patience = Patience::default();
        }
        taken
    }

    /// After a failure, gives the expired entry to the waiters that may have it, and `otherwise` to
    /// the rest. A refresh gives up, since a later request will start another.
    fn fall_back(&self, otherwise: impl Fn(&Seeker) -> Option<Turn>) {
        let known = self.queue.known();
        self.queue.dismiss(
            |seeker| match seeker.fallback(&self.shared.tiers, known.as_ref()) {
                Some(entry) => Some(Turn::Serve(entry, Source::Fallback)),
                None if seeker.lookup.role.refreshes() => Some(Turn::Shed),
                None => otherwise(seeker),
            },
        );
    }

    fn dismiss_read_only(&self) {
        let passes =
            |it: &Seeker| (it.lookup.role == Role::ReadOnly).then_some(Turn::Pass(Reason::Head));
        self.queue.dismiss(passes);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if !self.closed {
            self.shared.queues.abandon(self.key, &self.queue);
        }
    }
}
