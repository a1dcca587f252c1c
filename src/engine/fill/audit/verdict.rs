//! Whether an entry differs from the origin's answer, and whether an invalidation explains that.

use std::fmt;

use tokio::time::sleep;

use crate::{
    engine::{
        Ending, Entry, Lookup, Moment, Outcome, Payload, entry::Content, fill::outcome::Observed,
    },
    observe::{Count, Reason},
    store::{KeyHash, Tag},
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

pub(super) enum Comparison {
    Same,
    Different(Suspicion),
    /// The origin failed, or its answer could not be read whole.
    Inconclusive,
}

type Compare = dyn Fn(&Entry, &Content) -> Option<Difference> + Send + Sync;

/// How a protocol compares two of its results.
pub(crate) struct Comparer {
    /// The pattern of the request's route, for the warning.
    route: Option<String>,
    compare: Box<Compare>,
}

/// A difference that an invalidation of one of `tags` after `start` may yet explain. It keeps
/// neither result, since judging takes a window.
pub(super) struct Suspicion {
    difference: Difference,
    start: Moment,
    tags: Vec<Tag>,
    key: KeyHash,
    route: Option<String>,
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

    /// Compares `entry` with the answer to a call that was made at `start`.
    pub(super) fn compare(self, entry: &Entry, observed: &Observed, start: Moment) -> Comparison {
        let difference = match (&observed.outcome, observed.outcome.ending()) {
            (Outcome::Shareable(draft), Ending::Value) => (self.compare)(entry, &draft.content),
            // Such as the 403 of a check that a hit skips.
            (_, Ending::Ordinary) => Some(Difference::Status),
            // A slow body or a used-up lifetime says nothing of the contents.
            (_, Ending::Private(Reason::Streaming | Reason::NoLifetime)) => {
                return Comparison::Inconclusive;
            }
            (_, Ending::Private(reason)) => Some(Difference::Unshared(reason)),
            _ => return Comparison::Inconclusive,
        };
        let Some(difference) = difference else {
            return Comparison::Same;
        };
        let mut tags = entry.head.tags.to_vec();
        // In a dry run, the origin's answer may be the older of the two. Its own tags then count
        // too.
        if entry.stored > start.time {
            tags.extend(observed.context.tags(&observed.tags, &[]));
        }
        Comparison::Different(Suspicion {
            difference,
            start,
            tags,
            key: entry.key,
            route: self.route,
        })
    }
}

impl Comparison {
    /// Counts and logs a mismatch, unless an invalidation explains it. A write is committed before
    /// its invalidation is sent, so the invalidation gets one window to arrive.
    pub async fn judge(self, lookup: &Lookup) {
        let Self::Different(it) = self else {
            return;
        };
        let (engine, log) = (&*lookup.engine, &lookup.engine.log);
        // Soon after an invalidation, either result may be from a replica that lagged.
        if log.lag_ends(&it.tags, it.start.time).await.is_some() {
            return;
        }
        sleep(engine.settings.window).await;
        // A process that is cut off from the store cannot know what was invalidated.
        if !log.arrive().await.is_informed() || !log.is_untouched(&it.start, &it.tags).await {
            return;
        }
        lookup.meter.count(Count::Mismatches);

        let (layer, route, differs) = (lookup.meter.name(), it.route.as_deref(), it.difference);
        let warning = format!("{layer} {route:?} {differs}");
        if engine
            .auditor
            .warned
            .lock()
            .admit(warning, engine.clock.now())
        {
            tracing::warn!(
                layer,
                route,
                %differs,
                key = %it.key,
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
