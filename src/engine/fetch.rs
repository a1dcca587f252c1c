//! The slow path, as one caller sees it: join the key's flight, and do what it says.

use std::sync::Arc;

use super::{
    Engine,
    ancestry::Ancestry,
    entry::{Codec, Entry, Kind, Payload},
    hit::{MAX_HOPS, Served, Source, served},
    key::{Key, Selector},
    lead::{Lead, Led, Miss, Sink},
    limits::Permit,
    log::Arrival,
    origin::Origin,
    refresh::Refresh,
    waiter::{Role, Signal},
};
use crate::{
    observe::{Count, Meter, Reason},
    policy::Policy,
    store::KeyHash,
};

/// What a caller is looking for.
#[derive(Clone)]
pub(crate) struct Lookup {
    pub(super) key: Key,
    pub(super) hash: KeyHash,
    pub(super) policy: Policy,
    pub(super) meter: Arc<Meter>,
    pub(super) codec: Codec,
    pub(super) role: Role,
    pub(super) selector: Arc<dyn Selector>,
}

impl Lookup {
    pub fn new<V: Payload>(
        engine: &Engine,
        key: Key,
        policy: Policy,
        meter: Arc<Meter>,
        selector: Arc<dyn Selector>,
    ) -> Self {
        let hash = engine.hasher.hash(&key);
        Self {
            key,
            hash,
            policy,
            meter,
            codec: Codec::of::<V>(),
            role: Role::Read,
            selector,
        }
    }

    /// For a request that can be answered from an entry, but cannot make one.
    pub fn never_filling(self) -> Self {
        Self {
            role: Role::Peek,
            ..self
        }
    }

    /// For a caller that wants to fill whatever is stored.
    #[cfg(feature = "serde")]
    pub fn always_filling(self) -> Self {
        Self {
            role: Role::Rebuild,
            ..self
        }
    }

    /// The key of this request's variant, among those that differ by `names`.
    pub(super) fn selected(&self, names: &str) -> Key {
        let mut key = self.key.clone();
        key.select(names, &*self.selector);
        key
    }
}

pub(crate) enum Fetched<V, T> {
    Entry(Arc<V>, Served),
    /// The caller's own request went to the origin.
    Own(T),
    Shed,
}

impl Engine {
    /// Gets the caller an answer. `origin` is called at most once: to lead a fill, to refresh a
    /// stale entry in the background, or to go past the cache.
    ///
    /// Here and in a flight, what only a fill or a wait needs is boxed. A hit from the store would
    /// otherwise spend much of its time in moving and allocating futures of several kilobytes.
    pub async fn fetch<V: Payload, O: Origin>(
        self: &Arc<Self>,
        mut lookup: Arc<Lookup>,
        origin: impl FnOnce() -> O,
    ) -> Fetched<V, O::Output> {
        let arrival = self.arrive().await;
        let signal = self.locate(&mut lookup, &arrival).await;
        let meter = &lookup.meter;
        let alone = |miss, sink| Box::new(Lead::new(self, lookup.clone(), miss, sink, None));
        let lead = match signal {
            Signal::Lead(lead) => lead,
            Signal::Serve(entry, source) => {
                if let Kind::Pass(reason) = entry.head.kind {
                    let fills = lookup.role != Role::Peek;
                    alone(
                        Miss::Passed(reason),
                        if fills {
                            Sink::Marker(entry)
                        } else {
                            Sink::Nobody
                        },
                    )
                } else {
                    // What a fill has only just brought is not refreshed, however short its life.
                    if source != Source::Coalesced
                        && lookup.role == Role::Read
                        && let Some(refresh) =
                            Refresh::if_due(self, &entry, &lookup.policy, arrival.time)
                    {
                        refresh.spawn(Lookup::clone(&lookup), origin());
                    }
                    return self.serve(&entry, source, meter);
                }
            }
            Signal::Fallback(entry) => return self.serve(&entry, Source::Stale, meter),
            Signal::Pass(reason) => alone(Miss::Passed(reason), Sink::Nobody),
            Signal::Elsewhere(_) => alone(Miss::Passed(Reason::Vary), Sink::Nobody),
            Signal::GiveUp => match Box::pin(self.own_permit()).await {
                Some(permit) => Box::new(alone(Miss::GaveUp, Sink::Nobody).with_permit(permit)),
                None => return shed(meter),
            },
            Signal::Shed => return shed(meter),
        };
        let miss = lead.miss;
        let led = Box::pin(lead.run(origin())).await;
        match (led, miss) {
            (Led::Fallback(entry), _) => self.serve(&entry, Source::Stale, meter),
            (Led::Lost, _) => shed(meter),
            (Led::Own(output), Miss::Passed(reason)) => {
                meter.bypass(reason);
                Fetched::Own(output)
            }
            (Led::Own(output), _) => {
                meter.count(Count::Misses);
                Fetched::Own(output)
            }
        }
    }

    /// Joins the key's flight, and then those of the variants that it points to.
    async fn locate(self: &Arc<Self>, lookup: &mut Arc<Lookup>, arrival: &Arrival) -> Signal {
        let mut hops = 0;
        loop {
            // A fill that waited for its own flight would wait for itself.
            if Ancestry::is_filling(self, lookup.hash) {
                return Signal::Pass(Reason::Reentrant);
            }
            match self.join(lookup, arrival, None).await {
                Signal::Elsewhere(key) if hops < MAX_HOPS => {
                    let lookup = Arc::make_mut(lookup);
                    (lookup.hash, lookup.key) = (self.hasher.hash(&key), *key);
                    hops += 1;
                }
                signal => return signal,
            }
        }
    }

    async fn own_permit(&self) -> Option<Permit> {
        if Ancestry::has_permit(self) {
            Some(Permit::default())
        } else {
            self.limits.permit().await
        }
    }

    fn serve<V: Payload, T>(&self, entry: &Entry, source: Source, meter: &Meter) -> Fetched<V, T> {
        // A flight offers a waiter only entries of the type it asked for.
        match entry.shared_value() {
            Some(value) => Fetched::Entry(value, served(entry, source, self.clock.now(), meter)),
            None => shed(meter),
        }
    }
}

fn shed<V, T>(meter: &Meter) -> Fetched<V, T> {
    meter.count(Count::Shed);
    Fetched::Shed
}
