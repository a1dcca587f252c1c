//! Whether an entry differs from the origin's answer, and whether an invalidation explains that.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::sleep;

use crate::{
    engine::{
        clock::Time,
        entry::{Content, Entry, Head, Kind, Payload, lifetime::Lifetime},
        fill::{
            decide::Ending,
            outcome::{Observed, Outcome},
        },
        log::Moment,
        lookup::Lookup,
    },
    observe::{Count, Reason},
};

/// What differed. It never holds any of the contents.
#[derive(PartialEq, Eq)]
pub(crate) enum Difference {
    Status,
    Field(Box<str>),
    Body,
    #[cfg(feature = "serde")]
    Value,
    /// The origin's answer is one that would not have been stored.
    Unshared(Reason),
}

#[derive(PartialEq, Eq)]
pub(super) enum Comparison {
    Same,
    Different(Difference),
    /// The origin failed, or its answer could not be read whole.
    Inconclusive,
}

type Compare = dyn Fn(&Entry, &Content) -> Option<Difference> + Send + Sync;

/// How a protocol compares two of its results.
pub(crate) struct Comparer {
    /// The pattern of the request's route, for the warning.
    pub(super) route: Option<String>,
    compare: Box<Compare>,
}

/// A difference that an invalidation may yet explain.
pub(super) struct Suspicion {
    difference: Difference,
    began: Time,
    /// An empty entry with the audited entry's tags and the call's stamp. It becomes invalid if
    /// one of those tags is invalidated after the origin was asked.
    witness: Arc<Entry>,
}

impl Comparer {
    /// `difference` gets the stored result, and then the origin's.
    pub fn new<V: Payload>(
        route: Option<&str>,
        difference: impl Fn(&V, &V) -> Option<Difference> + Send + Sync + 'static,
    ) -> Self {
        Self {
            route: route.map(str::to_owned),
            compare: Box::new(move |entry, fresh| difference(entry.value()?, fresh.value()?)),
        }
    }

    pub(super) fn compare(&self, entry: &Entry, outcome: &Outcome) -> Comparison {
        match (outcome, outcome.ending()) {
            (Outcome::Shareable(draft), Ending::Value) => (self.compare)(entry, &draft.content)
                .map_or(Comparison::Same, Comparison::Different),
            // Such as the 403 of a check that a hit skips.
            (_, Ending::Ordinary) => Comparison::Different(Difference::Status),
            // A slow body or a used-up lifetime says nothing of the contents.
            (_, Ending::Private(Reason::Streaming | Reason::NoLifetime)) => {
                Comparison::Inconclusive
            }
            (_, Ending::Private(reason)) => Comparison::Different(Difference::Unshared(reason)),
            _ => Comparison::Inconclusive,
        }
    }
}

impl Suspicion {
    /// Records a difference to be judged later. Keeps neither result, since judging takes a window.
    pub fn of(
        comparison: Comparison,
        start: Moment,
        entry: &Entry,
        observed: &Observed,
    ) -> Option<Self> {
        let Comparison::Different(difference) = comparison else {
            return None;
        };
        // In a dry run, the origin's answer may be the older of the two. Its own tags then count
        // too.
        let answers =
            (entry.stored > start.time).then(|| observed.context.tags(&observed.tags, &[]));
        let head = Head {
            id: entry.head.id,
            kind: Kind::Value,
            stamp: start.stamp,
            life: Lifetime::fixed(Duration::ZERO),
            cost: Duration::ZERO,
            variant: None,
            tags: [&entry.head.tags[..], &answers.unwrap_or_default()]
                .concat()
                .into(),
        };
        let witness = Entry::new(head, entry.key, None, start.time, start.serial);
        // The witness has no copy in the store, so it must never be queued for restamping.
        witness.published.store(u64::MAX, Relaxed);
        Some(Self {
            difference,
            began: start.time,
            witness,
        })
    }

    /// Counts and logs a mismatch, unless an invalidation explains it. A write is committed before
    /// its invalidation is sent, so the invalidation gets one window to arrive.
    pub async fn judge(self, lookup: &Lookup, route: Option<&str>) {
        let (engine, witness) = (&*lookup.engine, &*self.witness);
        // Soon after an invalidation, either result may be from a replica that lagged.
        if engine
            .log
            .lag_ends(&witness.head.tags, self.began)
            .await
            .is_some()
        {
            return;
        }
        sleep(engine.settings.window).await;
        // A process that is cut off from the store cannot know what was invalidated.
        if !engine.log.arrive().await.is_informed() {
            return;
        }
        engine.log.examine(witness, &lookup.policy).await;
        if !engine.mirror.is_current(witness) {
            return;
        }
        lookup.meter.count(Count::Mismatches);

        let (layer, differs, now) = (lookup.meter.name(), self.difference, engine.clock.now());
        let warning = format!("{layer} {route:?} {differs}");
        if engine.auditor.warned.lock().admit(warning, now) {
            tracing::warn!(
                layer,
                route,
                %differs,
                key = %witness.key,
                "a cached result differs from the origin's, and no invalidation explains it"
            );
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status => f.write_str("status"),
            Self::Field(name) => write!(f, "header:{name}"),
            Self::Body => f.write_str("body"),
            #[cfg(feature = "serde")]
            Self::Value => f.write_str("value"),
            Self::Unshared(reason) => write!(f, "not-stored:{}", reason.name()),
        }
    }
}
