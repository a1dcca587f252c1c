//! A flight's fill: electing the waiter that calls the origin, and acting on how that ends.

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{Flight, patience::Patience};
use crate::{
    engine::{
        hit::Source,
        lead::{Lead, Miss, Sink},
        limits::Permit,
        outcome::{Ending, Report},
        waiter::{Role, Signal, Waiter, Wake},
    },
    store::{Claim, Lease},
};

/// How long a waiter has to take the lead. One that is parked, as in a buffered stream whose consumer
/// is busy, would hold up the key for the whole fleet.
const OFFER_WAIT: Duration = Duration::from_millis(500);

impl Flight {
    /// Has one waiter call the origin, and deals with the result.
    pub(super) async fn fill(&mut self, lease: Option<Lease>) {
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
                _ => match waiter.offer(&self.engine, &entry, Source::Coalesced) {
                    // An error is not stored, so it shows nobody else the way to a variant's key.
                    // The waiter goes there only in place of giving up.
                    Some(elsewhere @ Signal::Elsewhere(_)) => waiter.strike().and(Some(elsewhere)),
                    signal => signal,
                },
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
            if let Some(report) = self.offer_lead(waiter, granted).await {
                return report;
            }
        }
    }

    /// `None` if the waiter never began.
    async fn offer_lead(&self, waiter: Waiter, permit: Permit) -> Option<Report> {
        let (report, reported) = oneshot::channel();
        let offer = Arc::new(Mutex::new(Some(
            self.lead(&waiter, Sink::Flight(report)).with_permit(permit),
        )));
        let offered = Arc::downgrade(&offer);
        drop(waiter.reply.send(Wake::Offer(offer)));
        let withdraw = async {
            sleep(OFFER_WAIT).await;
            drop(offered.upgrade().and_then(|offer| offer.lock().take()));
            std::future::pending::<Infallible>().await
        };
        tokio::select! {
            biased;
            report = timeout(self.engine.settings.fill_timeout, reported) => report.map_or(Some(Ending::Failed.into()), Result::ok),
            never = withdraw => match never {},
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
}
