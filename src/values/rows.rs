//! The settings of one kind of row, and the way from an id to its entry.

use std::{
    fmt::{Display, Write},
    sync::Arc,
};

use crate::{
    engine::{Codec, Engine, Hit, Key, Lookup, Role, Tags, key_tag},
    guard::{Guard, fingerprint},
    keyed::{CacheValue, Value, engine_key},
    observe::Meter,
    policy::Policy,
};

#[derive(Clone)]
pub(super) struct Rows {
    pub engine: Arc<Engine>,
    pub name: String,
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

    /// The key of [`text`](Self::text), made without allocating.
    #[inline]
    pub fn key(&self, id: &impl Display) -> Key {
        engine_key(|key| {
            let _ = key.write_str(&self.name);
            key.mark(b':');
            let _ = write!(key, "{id}");
        })
    }

    pub fn tags(&self, id: &impl Display) -> Tags {
        Tags::implicit([key_tag(&self.text(id))])
    }

    pub fn lookup(&self, id: &impl Display, role: Role) -> Arc<Lookup> {
        let (key, codec) = (self.key(id), self.codec.clone());
        self.engine
            .misses
            .lookup(key, codec, &self.policy, &self.meter, role, Arc::new(()))
    }

    #[inline]
    pub fn hit(&self, id: &impl Display) -> Option<Hit> {
        if !self.engine.is_enabled() {
            return None;
        }
        self.engine.hit(&mut self.key(id), &self.policy, &())
    }

    /// `None` if the entry holds anything but a row of this type, or its absence.
    #[inline]
    pub fn serve<V: CacheValue>(&self, hit: &Hit) -> Option<Option<V>> {
        let (Value::<Option<V>>(row), _) = hit.serve(&self.meter)?;
        Some(row.clone())
    }

    pub fn depend_on(&self, id: &impl Display) {
        self.engine.depend_on(|| self.tags(id));
    }

    pub fn rejects(&self, id: &impl Display) -> bool {
        let guard = self.guard.as_ref();
        guard.is_some_and(|guard| !guard.admits_for(fingerprint(id), &self.meter))
    }
}
