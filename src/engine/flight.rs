//! A flight: the one task per key and process that reads, takes the lease, elects a leader and
//! stores the result. It belongs to no caller, so no hang-up or panic strands its waiters.

use std::{
    convert::Infallible,
    mem,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{
    Engine,
    clock::Time,
    entry::{Entry, Kind},
    fetch::Lookup,
    fill::{Ending, Lead, Miss, Report, Sink},
    flights::{Bell, Gate},
    format,
    hit::Source,
    limits::Permit,
    waiter::{Role, Signal, Waiter},
};
use crate::{
    observe::Reason,
    store::{Claim, Epoch, KeyHash, Lease, Name, Read, Token},
};

/// The fills that may fail in other processes before this one fills without the lease.
const MAX_FAILURES_ELSEWHERE: u8 = 2;
/// The same for values in the store that served nobody here.
const MAX_USELESS_READS: u8 = 8;

pub(super) struct Flight {
    engine: Arc<Engine>,
    key: KeyHash,
    bell: Arc<Bell>,
    /// Set once the gate is gone; a later flight may have put up its own.
    landed: bool,
    /// The stored value that the waiters have no use for.
    rejected: Option<Name>,
    patience: Patience,
}

/// How long the waiters have been getting nothing from other processes.
#[derive(Default)]
struct Patience {
    holder: Option<Token>,
    waiting_since: Option<Time>,
    failures: u8,
    useless_reads: u8,
}

impl Flight {
    pub fn new(engine: Arc<Engine>, key: KeyHash, bell: Arc<Bell>) -> Self {
        Self {
            engine,
            key,
            bell,
            landed: false,
            rejected: None,
            patience: Patience::default(),
        }
    }

    pub async fn fly(mut self) {
        while let Some(lookup) = self.first_lookup() {
            if !self.offer_at_hand(&lookup).await {
                self.consult_store(&lookup).await;
            }
        }
    }

    /// What the longest waiter is looking for. Without waiters, the flight ends.
    fn first_lookup(&mut self) -> Option<Arc<Lookup>> {
        let mut flights = self.engine.flights.shard(self.key);
        let waiters = &mut flights.get_mut(&self.key)?.waiters;
        while let Some(waiter) = waiters.front() {
            if !waiter.reply.is_closed() {
                return Some(waiter.lookup.clone());
            }
            waiters.pop_front();
        }
        let gate = flights.remove(&self.key);
        drop(flights);
        drop(gate);
        self.landed = true;
        None
    }

    /// Offers what the process has without asking the store, and says whether anybody took it.
    async fn offer_at_hand(&mut self, lookup: &Lookup) -> bool {
        let local = self
            .engine
            .local
            .get(&lookup.key)
            .map(|entry| (entry, Source::Local));
        let usable = |(entry, _): &(Arc<Entry>, Source)| {
            lookup.codec.fits(entry) && self.engine.clock.now() < entry.kept_until()
        };
        let newest = local
            .into_iter()
            .chain(self.known())
            .filter(usable)
            .max_by_key(|(entry, _)| entry.stored);
        let Some((entry, source)) = newest else {
            return false;
        };
        self.rejected.get_or_insert(entry.name());
        self.engine.examine(&entry).await;
        self.offer(entry, source)
    }

    async fn consult_store(&mut self, lookup: &Lookup) {
        let (engine, bell) = (self.engine.clone(), self.bell.clone());
        let lease = Lease {
            token: Token(engine.random.next()),
            ttl: engine.settings.lease,
        };
        let lease = Some(lease).filter(|_| lookup.role != Role::Peek);
        // Listening starts before the read, or a release right after it would go unheard.
        let released = pin!(bell.released.notified());
        bell.failed.store(false, Relaxed);
        let asked = engine.clock.now();
        // A process that has never synced can neither judge entries nor stamp its own.
        let read = if engine.log.moment().stamp.epoch == Epoch::NONE {
            None
        } else {
            engine.store.read(self.key, self.rejected, lease).await.ok()
        };
        match read {
            Some(Read::Granted) => self.fill(lease).await,
            Some(Read::Entry { bytes, left }) => {
                if !self.take_stored(lookup, &bytes, left, asked).await
                    && self.patience.useless_reads >= MAX_USELESS_READS
                {
                    self.fill(None).await;
                }
            }
            Some(Read::Held { holder, left }) => {
                let Some(wait) =
                    self.patience
                        .wait_for(holder, asked, 2 * engine.settings.fill_timeout)
                else {
                    return self.fill(None).await;
                };
                if timeout(left.min(wait), released).await.is_ok() && bell.failed.load(Relaxed) {
                    self.fall_back(|waiter| {
                        matches!(waiter.lookup.role, Role::Refresh(_)).then_some(Signal::GiveUp)
                    });
                }
            }
            None if lease.is_some() => self.fill(None).await,
            None | Some(Read::Missing) => self.dismiss_peekers(),
        }
    }

    /// Offers a value that was read at `asked`, and says whether anybody took it.
    async fn take_stored(
        &mut self,
        lookup: &Lookup,
        bytes: &Bytes,
        left: Option<Duration>,
        asked: Time,
    ) -> bool {
        self.rejected = Some(Name::of(bytes));
        self.patience.useless_reads = self.patience.useless_reads.saturating_add(1);
        let waited = self.patience.holder.take().is_some();
        let Some(entry) = left.and_then(|left| self.decode(lookup, bytes, left, asked)) else {
            tracing::debug!(
                layer = lookup.meter.name(),
                "an entry is unreadable, and will be replaced"
            );
            return false;
        };
        self.engine.examine(&entry).await;
        if self.engine.log.is_valid(&entry) {
            self.engine.local.insert(&lookup.key, &entry);
        }
        self.offer(
            entry,
            if waited {
                Source::Coalesced
            } else {
                Source::Shared
            },
        )
    }

    fn decode(
        &self,
        lookup: &Lookup,
        bytes: &Bytes,
        left: Duration,
        asked: Time,
    ) -> Option<Arc<Entry>> {
        let (head, payload) = format::decode(self.key, bytes)?;
        let content = match head.kind {
            Kind::Pass(_) => None,
            _ => Some((lookup.codec.decode)(payload)?),
        };
        // Counted from before the read, so that this copy never outlives the store's.
        let stored = asked - head.life.total.saturating_sub(left);
        Some(Entry::new(head, self.key, content, stored, 0))
    }

    /// Has one waiter call the origin, and deals with the result.
    async fn fill(&mut self, lease: Option<Lease>) {
        let Report { ending, heard } = tokio::select! {
            biased;
            report = self.elect() => report,
            never = self.renew(lease) => match never {},
        };
        self.patience = Patience::default();
        let failed = matches!(ending, Ending::Error(_) | Ending::Failed);
        let stores = matches!(ending, Ending::Stored { .. });
        match ending {
            Ending::Stored {
                entry,
                bytes,
                lookup,
            } => {
                let refused = match lease {
                    Some(Lease { token, .. }) => {
                        let write = self.engine.store.write(
                            self.key,
                            Claim::Lease(token),
                            bytes,
                            entry.head.life.total,
                        );
                        matches!(write.await, Ok(false))
                    }
                    None => false,
                };
                if !refused {
                    self.engine.local.insert(&lookup.key, &entry);
                    self.rejected = Some(entry.name())
                        .filter(|_| lease.is_some())
                        .or(self.rejected);
                }
                self.offer(entry, Source::Coalesced);
            }
            Ending::Error(entry) => self.fall_back(|waiter| match waiter.lookup.role {
                Role::Refresh(_) => Some(Signal::GiveUp),
                _ => waiter.offer(&self.engine, &entry, Source::Coalesced),
            }),
            Ending::Failed => self.fall_back(Waiter::strike),
            Ending::Particular => _ = self.dismiss(Waiter::strike),
            Ending::Shed => self.fall_back(|_| Some(Signal::Shed)),
            Ending::NoLeader => self.dismiss_peekers(),
        }
        if let Some(lease) = lease.filter(|_| !stores) {
            // If this fails, the lease runs out instead.
            let _ = self
                .engine
                .store
                .release(self.key, lease.token, failed)
                .await;
        }
        // The leader's response ends only now, so its next request finds the flight's work done.
        drop(heard);
    }

    async fn elect(&self) -> Report {
        let mut permit = None;
        loop {
            // A nested waiter's parent holds a permit, so it must never queue for another.
            let nested = self.take_waiter(|waiter| waiter.nested);
            let (waiter, granted) = match (nested, &permit) {
                (Some(waiter), _) => (waiter, Permit::default()),
                (None, Some(permit)) => match self.take_waiter(|_| true) {
                    Some(waiter) => (waiter, Permit::clone(permit)),
                    None => return Ending::NoLeader.into(),
                },
                (None, None) => {
                    tokio::select! {
                        biased;
                        queued = self.engine.limits.permit() => match queued {
                            Some(queued) => permit = Some(queued),
                            None => return Ending::Shed.into(),
                        },
                        () = self.bell.nested.notified() => {}
                    }
                    continue;
                }
            };
            let (report, reported) = oneshot::channel();
            let lead = self
                .lead(&waiter, Sink::Flight(report))
                .with_permit(granted);
            drop(waiter.reply.send(Signal::Lead(Box::new(lead))));
            match timeout(self.engine.settings.fill_timeout, reported).await {
                Ok(Ok(report)) => return report,
                // It hung up before it began.
                Ok(Err(_)) => {}
                Err(_) => return Ending::Failed.into(),
            }
        }
    }

    fn lead(&self, waiter: &Waiter, sink: Sink) -> Lead {
        let known = self.known().map(|(entry, _)| entry);
        let fallback = waiter.fallback(&self.engine, known.as_ref());
        let miss = match known.or_else(|| self.engine.local.get(&waiter.lookup.key)) {
            Some(entry) if !self.engine.log.is_valid(&entry) => Miss::Invalidated,
            Some(_) => Miss::Expired,
            None if waiter.lookup.key.is_selected() => Miss::Variant,
            None => Miss::Cold,
        };
        Lead::new(&self.engine, waiter.lookup.clone(), miss, sink, fallback)
    }

    async fn renew(&self, lease: Option<Lease>) -> Infallible {
        while let Some(lease) = lease {
            sleep(lease.ttl / 3).await;
            if matches!(self.engine.store.renew(self.key, lease).await, Ok(false)) {
                break;
            }
        }
        std::future::pending().await
    }

    /// Makes `entry` the known one, and says whether any waiter took it.
    fn offer(&mut self, entry: Arc<Entry>, source: Source) -> bool {
        self.gate(|gate| gate.known.replace((entry.clone(), source)));
        let taken = self.dismiss(|waiter| waiter.offer(&self.engine, &entry, source));
        if taken {
            self.patience = Patience::default();
        }
        taken
    }

    /// After a failure: the expired entry to those who may have it, `otherwise` to the rest.
    fn fall_back(&self, mut otherwise: impl FnMut(&mut Waiter) -> Option<Signal>) {
        let known = self.known().map(|(entry, _)| entry);
        self.dismiss(|waiter| {
            waiter
                .fallback(&self.engine, known.as_ref())
                .map(Signal::Fallback)
                .or_else(|| otherwise(waiter))
        });
    }

    fn dismiss_peekers(&self) {
        self.dismiss(|waiter| {
            (waiter.lookup.role == Role::Peek).then_some(Signal::Pass(Reason::Head))
        });
    }

    /// Ends the wait of each waiter that `decide` has a signal for, and says whether there was one.
    fn dismiss(&self, mut decide: impl FnMut(&mut Waiter) -> Option<Signal>) -> bool {
        // Taken out of the gate, so that a big herd does not hold up the other keys of its shard.
        let mut waiters = self
            .gate(|gate| mem::take(&mut gate.waiters))
            .unwrap_or_default();
        let before = waiters.len();
        for _ in 0..before {
            let Some(mut waiter) = waiters.pop_front() else {
                break;
            };
            match decide(&mut waiter) {
                Some(signal) => drop(waiter.reply.send(signal)),
                None => waiters.push_back(waiter),
            }
        }
        let dismissed = waiters.len() < before;
        if !waiters.is_empty() {
            self.gate(|gate| {
                waiters.append(&mut gate.waiters);
                gate.waiters = waiters;
            });
        }
        dismissed
    }

    fn take_waiter(&self, suits: impl Fn(&Waiter) -> bool) -> Option<Waiter> {
        self.gate(|gate| {
            let at = gate
                .waiters
                .iter()
                .position(|waiter| suits(waiter) && waiter.can_lead())?;
            gate.waiters.remove(at)
        })?
    }

    fn known(&self) -> Option<(Arc<Entry>, Source)> {
        self.gate(|gate| gate.known.clone())?
    }

    fn gate<T>(&self, visit: impl FnOnce(&mut Gate) -> T) -> Option<T> {
        self.engine
            .flights
            .shard(self.key)
            .get_mut(&self.key)
            .map(visit)
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if !self.landed {
            // Dropped outside the lock; its waiters then call the origin themselves.
            let gate = self.engine.flights.shard(self.key).remove(&self.key);
            drop(gate);
        }
    }
}

impl Patience {
    /// Notes that `holder` has the lease, and gives how much longer the waiters will put up with that.
    fn wait_for(&mut self, holder: Token, now: Time, limit: Duration) -> Option<Duration> {
        // The lease changed hands and left no entry behind.
        if self
            .holder
            .replace(holder)
            .is_some_and(|before| before != holder)
        {
            self.failures += 1;
        }
        let left = limit.saturating_sub(now.since(*self.waiting_since.get_or_insert(now)));
        (self.failures < MAX_FAILURES_ELSEWHERE && !left.is_zero()).then_some(left)
    }
}
