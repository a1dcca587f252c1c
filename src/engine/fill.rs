//! One call to the origin, from the side of the protocol that makes it.

use std::{mem, sync::Arc};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::{
    entry::{Entry, Head, Kind, Variant},
    format,
    lead::{Lead, Miss, Sink},
    life::{Declared, Life},
    limits::Reservation,
    outcome::{Draft, Ending, Filled, Report},
};
use crate::{
    directive::Class,
    observe::{Count, Reason, Timed},
    settings::Settings,
    store::Claim,
};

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
            (Ending::Stored { .. } | Ending::Particular, _) => {}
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
