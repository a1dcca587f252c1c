//! The settings of one kind of row, and the way from an id to its entry.

use std::{
    fmt::{Display, Write},
    sync::Arc,
};

use crate::{
    cache::Cache,
    engine::{Codec, FollowUp, Hit, Key, Lookup, Role, Tags, key_tag, kind_tag},
    guard::{Guard, fingerprint},
    keyed::{CacheValue, Value, empty_key},
    observe::Meter,
    pipeline::Pipeline,
    policy::Policy,
};

#[derive(Clone)]
pub(super) struct Rows {
    pub cache: Cache,
    pub name: Arc<str>,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    pub codec: Codec,
    pub guard: Option<Guard>,
    pub batch_size: usize,
}

impl Rows {
    pub fn text(&self, id: &impl Display) -> String {
        let mut text = String::new();
        // Only the id's own `Display` can fail, and then the same way each time.
        let _ = write!(text, "{}:{id}", self.name);
        text
    }

    /// Makes an empty key that of [`text`](Self::text), without allocating.
    #[inline]
    fn add_id(&self, key: &mut Key, id: &impl Display) {
        let _ = key.write_str(&self.name);
        key.mark(b':');
        let _ = write!(key, "{id}");
        key.end();
        key.confine(&self.cache.tenant);
    }

    pub fn tags(&self, id: &impl Display) -> Tags {
        Tags::implicit([key_tag(&self.text(id)), kind_tag(&self.name)])
    }

    pub fn lookup(&self, id: &impl Display, role: Role) -> Arc<Lookup> {
        let (mut key, codec) = (empty_key(), self.codec.clone());
        self.add_id(&mut key, id);
        (self.pipeline()).lookup(key, codec, role, &self.name, self.tags(id))
    }

    #[inline]
    pub fn pipeline(&self) -> Pipeline<'_> {
        Pipeline::new(&self.cache.engine, &self.policy, &self.meter)
    }

    /// Answers `id` from the local tier or by the guard. If it has to go on, gives any entry that it
    /// may be answered with in the end.
    #[inline]
    pub fn begin<V: CacheValue>(&self, id: &impl Display) -> Result<Option<V>, Held> {
        let (pipeline, mut key) = (self.pipeline(), empty_key());
        self.add_id(&mut key, id);
        if pipeline.engine.is_enabled()
            && let Some(hit) = pipeline.hit(&mut key, &())
        {
            if let Some(why) = hit.follow_up(&self.policy) {
                if hit.holds::<Value<Option<V>>>() {
                    return Err(Some((hit, why)));
                }
            } else if let Some(row) = self.serve(&hit) {
                return Ok(row);
            }
        }
        let rejection = |meter: &Meter| {
            let guard = self.guard.as_ref()?;
            (!guard.admits_for(fingerprint(id), meter)).then_some(None)
        };
        pipeline
            .miss(&key, || self.tags(id), rejection, None)
            .ok_or(None)
    }

    /// `None` if the entry holds anything but a row of this type, or its absence.
    #[inline]
    pub fn serve<V: CacheValue>(&self, hit: &Hit) -> Option<Option<V>> {
        let (Value::<Option<V>>(row), _) = self.pipeline().serve(hit, || None)?;
        Some(row.clone())
    }
}

pub(super) type Held = Option<(Hit, FollowUp)>;
