//! What a leader has to wait for. Each function is one step, and the leader judges the flight's
//! state anew after each.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{task::JoinHandle, time::timeout};

use super::{
    Flight, Lease,
    state::{Rings, grace},
};
use crate::{
    engine::{admit::Permit, hit::Source, lookup::Lookup},
    store::{self, Claim, Name, Read, Token},
};

/// How a leader's step ended.
pub(super) enum Step {
    /// It has only to judge again.
    Done,
    /// The store has a value of this name, which the flight now knows if it is readable.
    Found(Name),
    /// Another process has the lease for this long. The rings are those from before the read.
    Held(Token, Duration, Rings),
    /// That process has ended its lease, and said whether the origin failed.
    Released {
        failed: bool,
    },
    /// Nobody else is filling. Has the right to store a result, unless the store is out of reach.
    Vacant(Option<Claim>, Option<Lease>),
    /// The flight's place in the queue has had its turn.
    Called,
    /// It has a permit of its own.
    Admitted(Arc<Permit>),
    Shed,
}

/// One read of the store.
pub(super) struct Reading {
    pub flight: Arc<Flight>,
    pub lookup: Arc<Lookup>,
    /// The stored value that the reader has no use for, which then counts as missing.
    pub rejected: Option<Name>,
    /// What an entry counts as, if there is one.
    pub source: Source,
}

impl Reading {
    /// Reads the entry, or else tries for the lease.
    pub async fn or_lease(self, rings: Rings, releasing: Option<JoinHandle<()>>) -> Step {
        let Lookup {
            engine, hash, role, ..
        } = &*self.lookup;
        if let Some(releasing) = releasing {
            let _ = timeout(grace(&self.lookup), releasing).await;
        }
        let new = || store::Lease::new(engine.random.next(), engine.settings.lease);
        let (lease, _open) = (role.fills().then(new), engine.leases.open.subscribe());
        match (self.read(lease).await, lease) {
            (Some(Ok(name)), _) => Step::Found(name),
            (Some(Err(Read::Held { holder, left })), _) => Step::Held(holder, left, rings),
            (Some(Err(Read::Granted)), Some(store::Lease { token, .. })) => Step::Vacant(
                Some(Claim::Lease(token)),
                Some(Lease::new(engine.clone(), *hash, token)),
            ),
            _ => Step::Vacant(None, None),
        }
    }

    /// Shows the flight what the store has and gives its name, or else gives the store's answer.
    /// `None` if the store fails. It wakes no waiter, since that would wake the reader's task too.
    pub async fn read(&self, lease: Option<store::Lease>) -> Option<Result<Name, Read>> {
        let lookup @ Lookup { engine, .. } = &*self.lookup;
        let asked = engine.clock.now();
        let read = engine
            .store
            .read(lookup.hash, self.rejected, lease)
            .await
            .ok()?;
        let Read::Entry { bytes, left } = read else {
            return Some(Err(read));
        };
        let name = Name::of(&bytes);
        match engine.decode(lookup, &bytes, left, asked) {
            Some(entry) => {
                engine.adopt(lookup, &entry).await;
                self.flight.state.lock().known = Some((entry, self.source));
            }
            None => {
                let layer = lookup.meter.name();
                tracing::debug!(layer, "an entry is unreadable, and will be replaced");
            }
        }
        Some(Ok(name))
    }
}

/// Waits in the queue. Before its callers are shed it reads the store, since another process may
/// have filled the key meanwhile.
pub(super) async fn await_turn(turn: impl Future<Output = bool>, reading: Option<Reading>) -> Step {
    if turn.await {
        return Step::Called;
    }
    if let Some(reading) = reading {
        Box::pin(reading.read(None)).await;
    }
    Step::Shed
}

impl Flight {
    /// Waits for a ring after those `heard`, and gives the count then.
    pub(super) async fn next_ring(&self, heard: Rings) -> Rings {
        loop {
            let rang = pin!(self.rang.notified());
            let rings = self.state.lock().rings;
            if rings.all > heard.all {
                return rings;
            }
            rang.await;
        }
    }

    /// Waits until another process's lease has ended, or for `limit`.
    pub(super) async fn await_holder(self: Arc<Self>, heard: Rings, limit: Duration) -> Step {
        match timeout(limit, self.next_ring(heard)).await {
            Ok(Rings {
                last_release: (at, failed),
                ..
            }) if at > heard.all => Step::Released { failed },
            _ => Step::Done,
        }
    }
}
