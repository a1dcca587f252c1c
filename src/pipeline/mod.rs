//! A request's way through the cache, the same for every protocol.
//!
//! It tries for a local [hit](Pipeline::hit). After a [miss](Pipeline::miss) that no guard answers,
//! the engine acquires its [lookup](Pipeline::lookup). In the end it is [served](Pipeline::serve),
//! [forwarded](Pipeline::forwarded) or [shed](Pipeline::shed), and counted and logged as that.
//!
//! [`query`] takes a request to a layer through these steps. `Values` takes each id through them.

mod config;
mod query;

use std::sync::Arc;

#[cfg(feature = "serde")]
pub(crate) use self::query::finish;
pub(crate) use self::{
    config::{Inner, LayerConfig},
    query::{Audience, Query},
};
use crate::{
    engine::{Codec, Engine, Hit, Key, Lookup, Miss, Payload, Role, Selector, Served, Tags},
    observe::{Count, Decision, Explanation, Meter, Shed},
    policy::Policy,
};

#[derive(Clone, Copy)]
pub(crate) struct Pipeline<'a> {
    pub engine: &'a Arc<Engine>,
    pub policy: &'a Policy,
    pub meter: &'a Arc<Meter>,
    pub dry_run: bool,
}

impl<'a> Pipeline<'a> {
    #[inline]
    pub fn new(engine: &'a Arc<Engine>, policy: &'a Policy, meter: &'a Arc<Meter>) -> Self {
        Self {
            engine,
            policy,
            meter,
            dry_run: false,
        }
    }

    /// The local entry for `key`, if it may be served without asking anyone.
    #[inline]
    pub fn hit(self, key: &mut Key, selector: &impl Selector) -> Option<Hit> {
        match self.dry_run {
            true => None,
            false => self.engine.hit(key, self.policy, selector),
        }
    }

    /// Notes that a request with these tags has no local entry, and gives a guard's answer to it.
    pub fn miss<T>(
        self,
        key: &Key,
        tags: impl FnOnce() -> Tags,
        rejection: impl FnOnce(&Meter) -> Option<T>,
        route: Option<&str>,
    ) -> Option<T> {
        self.engine.depend_on(tags, key.tenant());
        let rejection = (!self.dry_run).then(|| rejection(self.meter))??;
        Explanation::of(Decision::GuardRejection).log(self.meter, route);
        Some(rejection)
    }

    pub fn lookup(
        self,
        key: Key,
        codec: Codec,
        role: Role,
        route: &str,
        tags: Tags,
    ) -> Arc<Lookup> {
        self.engine.check(self.policy);
        Arc::new(Lookup {
            engine: self.engine.clone(),
            hash: self.engine.hasher.hash(&key),
            key,
            codec,
            policy: *self.policy,
            meter: self.meter.clone(),
            role,
            route: route.into(),
            tags,
        })
    }

    /// The entry's value; `None` if it is of another type, or a pass marker.
    #[inline(always)]
    pub fn serve<'h, 'r, V: Payload>(
        self,
        hit: &'h Hit,
        route: impl FnOnce() -> Option<&'r str>,
    ) -> Option<(&'h V, Served)> {
        let served = hit.serve(self.meter)?;
        if Explanation::is_logged() {
            hit.explanation().log(self.meter, route());
        }
        Some(served)
    }

    /// Notes that a request got the origin's own answer.
    pub fn forwarded(
        self,
        miss: Miss,
        lookup: Option<&Lookup>,
        route: Option<&str>,
    ) -> Explanation {
        match miss {
            Miss::Passed(reason) => self.meter.bypass(reason),
            _ => self.meter.count(Count::Misses),
        }
        let mut explanation = miss.explanation();
        explanation.key = lookup.map(|it| it.hash);
        explanation.log(self.meter, route);
        explanation
    }

    /// Notes that a request got no answer.
    pub fn shed(self, why: Shed, lookup: &Lookup, route: Option<&str>) -> Explanation {
        self.meter.shed(why);
        let mut explanation = Explanation::of(Decision::Shed);
        (explanation.reason, explanation.key) = (Some(why.name()), Some(lookup.hash));
        explanation.log(self.meter, route);
        explanation
    }
}

/// The route of a path or a key that has no other: its first segment, or `separator` if it has only
/// one.
pub(crate) fn first_segment<'a>(text: &'a str, separator: &'a str) -> &'a str {
    let is_separator = |it| separator.chars().eq([it]);
    let rest = text.trim_start_matches(is_separator);
    match rest.trim_end_matches(is_separator).split_once(is_separator) {
        Some((first, _)) => &text[..text.len() - rest.len() + first.len()],
        None => separator,
    }
}
