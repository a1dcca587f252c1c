//! One call to the origin, from the side of the protocol that makes it.

use std::{mem, sync::Arc};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    Engine,
    clock::Time,
    entry::{Content, Entry, Head, Kind, Payload, Variant},
    fetch::Lookup,
    format,
    life::{Declared, Life},
    limits::{Permit, Reservation},
    log::Moment,
    refresh::Refresh,
    tags::Tags,
};
use crate::{
    directive::Class,
    observe::{Count, Reason, Timed},
    settings::Settings,
    store::Claim,
};

/// Why a request goes to the origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    Cold,
    Expired,
    Invalidated,
    /// Other variants are stored, but not its own.
    Variant,
    /// It has waited for enough fills that failed.
    GaveUp,
    /// It goes past the cache.
    Passed(Reason),
}

/// A result that other callers may have.
pub(crate) struct Draft {
    pub(super) content: Content,
    pub(super) payload: Bytes,
    pub(super) kind: Kind,
    pub(super) life: Life,
    pub(super) tags: Tags,
    pub(super) vary: Option<Box<str>>,
}

impl Draft {
    /// `payload` is the encoding of `value`, and `vary` names what selects its variant.
    pub fn new<V: Payload>(
        value: V,
        payload: Bytes,
        kind: Kind,
        life: Life,
        tags: Tags,
        vary: Option<Box<str>>,
    ) -> Self {
        Self {
            content: Content::new(value, payload.len()),
            payload,
            kind,
            life,
            tags,
            vary,
        }
    }
}

/// How a fill ends.
pub(crate) enum Filled {
    /// A value or absence, which is stored, or an error, which only the waiters get.
    Shareable(Draft),
    /// For its own caller alone, as the key's next results will probably be.
    Private(Reason, Tags),
    /// An error that cannot be shared, a panic or a torn body.
    Failed,
    /// May be particular to the request, and says nothing about the key.
    Particular,
}

impl Filled {
    /// For a result that cannot be shared. Only a good one leaves a marker: a failure must not take
    /// a stale value's place, and no client may switch a key's protection off with a bad request.
    pub fn unshared(class: Class, reason: Reason, tags: Tags) -> Self {
        match class {
            Class::Failed => Self::Failed,
            Class::Particular => Self::Particular,
            Class::Value | Class::Absent | Class::Skipped => Self::Private(reason, tags),
        }
    }
}

/// How a fill ended, for its flight.
pub(super) enum Ending {
    Stored {
        entry: Arc<Entry>,
        bytes: Bytes,
        lookup: Arc<Lookup>,
    },
    Error(Arc<Entry>),
    Failed,
    Particular,
    Shed,
    /// Nobody who could lead is waiting any more.
    NoLeader,
}

pub(super) struct Report {
    pub ending: Ending,
    /// Dropped once the flight has acted on the ending.
    pub heard: Option<oneshot::Sender<()>>,
}

impl From<Ending> for Report {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            heard: None,
        }
    }
}

/// Where a fill's result goes.
pub(super) enum Sink {
    Flight(oneshot::Sender<Report>),
    /// A value replaces this pass marker.
    Marker(Arc<Entry>),
    Nobody,
}

/// The offer to call the origin. If it is dropped, the flight makes it to another waiter.
pub(super) struct Lead {
    pub engine: Arc<Engine>,
    pub lookup: Arc<Lookup>,
    pub sink: Sink,
    pub moment: Moment,
    pub began: Time,
    pub permit: Option<Permit>,
    /// The expired entry that the caller gets if the fill fails.
    pub fallback: Option<Arc<Entry>>,
    pub refresh: Option<Refresh>,
    miss: Miss,
}

impl Lead {
    pub fn new(
        engine: &Arc<Engine>,
        lookup: Arc<Lookup>,
        miss: Miss,
        sink: Sink,
        fallback: Option<Arc<Entry>>,
    ) -> Self {
        let (moment, began) = (engine.log.moment(), engine.clock.now());
        Self {
            engine: engine.clone(),
            lookup,
            sink,
            moment,
            began,
            permit: None,
            fallback,
            refresh: None,
            miss,
        }
    }

    pub fn with_permit(self, permit: Permit) -> Self {
        Self {
            permit: Some(permit),
            ..self
        }
    }

    pub fn miss(&self) -> Miss {
        self.miss
    }
}

/// A call to the origin that has begun. If it is dropped, the fill has failed.
pub(crate) struct Fill(pub(super) Lead);

impl Fill {
    pub fn miss(&self) -> Miss {
        self.0.miss
    }

    pub fn settings(&self) -> &Settings {
        &self.0.engine.settings
    }

    /// Whether others wait for the result, so that it must not be shaped by this one request's
    /// conditions or deadline.
    pub fn is_awaited(&self) -> bool {
        matches!(self.0.sink, Sink::Flight(_))
    }

    /// Whether the result could be stored.
    pub fn is_kept(&self) -> bool {
        !matches!(self.0.sink, Sink::Nobody)
    }

    /// Whether the caller would get a stale value in place of a failure.
    pub fn has_fallback(&self) -> bool {
        self.0.fallback.is_some()
    }

    pub fn reservation(&self) -> Reservation {
        self.0.engine.limits.reservation()
    }

    /// What a result of this class would be shared as, and for how long.
    pub fn terms(&self, class: Class, declared: Declared) -> Result<(Kind, Life), Reason> {
        let life =
            |absent| Life::new(&self.0.lookup.policy, absent, declared).ok_or(Reason::NoLifetime);
        match class {
            Class::Value => Ok((Kind::Value, life(false)?)),
            Class::Absent => Ok((Kind::Absent, life(true)?)),
            Class::Failed => Ok((Kind::Error, Life::fixed(self.settings().fill_timeout))),
            Class::Skipped => Err(Reason::Skipped),
            Class::Particular => Err(Reason::Status),
        }
    }

    /// Returns once the result is stored and the waiters are woken.
    pub async fn finish(mut self, filled: Filled) {
        match mem::replace(&mut self.0.sink, Sink::Nobody) {
            Sink::Flight(flight) => {
                let (heard, acted) = oneshot::channel();
                self.report(flight, filled, Some(heard));
                self.0.permit = None;
                let _ = acted.await;
            }
            Sink::Marker(marker) => {
                if matches!(filled, Filled::Shareable(_))
                    && let Ending::Stored { entry, bytes, .. } = self.ending(filled)
                {
                    self.replace(&marker, &entry, bytes).await;
                }
            }
            Sink::Nobody => {}
        }
    }

    fn report(
        &mut self,
        flight: oneshot::Sender<Report>,
        filled: Filled,
        heard: Option<oneshot::Sender<()>>,
    ) {
        let ending = self.ending(filled);
        let meter = &self.0.lookup.meter;
        meter.time(Timed::Fill, self.0.engine.clock.now().since(self.0.began));
        match (&ending, &mut self.0.refresh) {
            (Ending::Stored { .. }, Some(refresh)) => refresh.succeeded(),
            (Ending::Stored { .. }, None) => {}
            _ => meter.count(Count::FailedFills),
        }
        // Past the fill timeout, the flight no longer listens.
        let _ = flight.send(Report { ending, heard });
    }

    fn ending(&self, filled: Filled) -> Ending {
        let Lead {
            engine,
            lookup,
            moment,
            began,
            ..
        } = &self.0;
        let (kind, life, tags, vary, content, payload) = match filled {
            Filled::Shareable(Draft {
                content,
                payload,
                kind,
                life,
                tags,
                vary,
            }) => (kind, life, tags, vary, Some(content), payload),
            Filled::Private(reason, tags) => (
                Kind::Pass(reason),
                Life::fixed(engine.settings.pass_ttl),
                tags,
                None,
                None,
                Bytes::new(),
            ),
            Filled::Failed => return Ending::Failed,
            Filled::Particular => return Ending::Particular,
        };
        let now = engine.clock.now();
        let variant = vary.map(|names| {
            let hash = engine.hasher.hash(&lookup.selected(&names));
            Variant::new(names, hash)
        });
        let head = Head {
            id: engine.random.next(),
            kind,
            stamp: moment.stamp,
            life,
            cost: now.since(*began),
            variant,
            tags: tags.finish(),
        };
        let entry = Entry::new(head, lookup.hash, content, now, moment.serial);
        if kind == Kind::Error {
            return Ending::Error(entry);
        }
        Ending::Stored {
            bytes: format::encode(lookup.hash, &entry.head, &payload),
            entry,
            lookup: lookup.clone(),
        }
    }

    async fn replace(&self, marker: &Arc<Entry>, entry: &Arc<Entry>, bytes: Bytes) {
        let Lead { engine, lookup, .. } = &self.0;
        match engine
            .store
            .write(
                lookup.hash,
                Claim::Replaces(marker.name()),
                bytes,
                entry.head.life.total,
            )
            .await
        {
            // Another value was first, and the next request will read it.
            Ok(false) => engine.local.remove(&lookup.key, marker),
            Ok(true) | Err(_) => engine.local.insert(&lookup.key, entry),
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        if let Sink::Flight(flight) = mem::replace(&mut self.0.sink, Sink::Nobody) {
            self.report(flight, Filled::Failed, None);
        }
    }
}
