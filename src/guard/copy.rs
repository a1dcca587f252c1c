//! This process's copy of a guard's bitmap, loaded from the store and kept current through the log.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::{runtime::Handle, time::Instant};

use crate::{
    engine::{Engine, Subscriber},
    store::{Fingerprint, GuardId, Position, Record, Shape},
};

/// The most bytes of a bitmap in one call to the store.
pub(super) const CHUNK: usize = 256 << 10;
/// How often requests make a process look for a bitmap that it lacks.
const RETRY: Duration = Duration::from_secs(1);

const MAX_WHILE_LOADING: usize = 100_000;

pub(super) struct LocalCopy {
    pub guard: GuardId,
    state: RwLock<State>,
    /// Held for the length of a load.
    loading: tokio::sync::Mutex<()>,
    next_load: Mutex<Option<Instant>>,
}

enum State {
    Empty,
    /// With the ids added since the load began, which the parts already read may lack.
    Loading(Vec<Fingerprint>),
    Loaded(Shape, Vec<u8>),
}

impl LocalCopy {
    /// The process's one copy of `guard`, which lives for as long as any handle to it.
    pub fn of(engine: &Engine, guard: GuardId) -> Arc<Self> {
        engine.log.subscriber(guard, || Self {
            guard,
            state: RwLock::new(State::Empty),
            loading: tokio::sync::Mutex::default(),
            next_load: Mutex::default(),
        })
    }

    /// Whether the copy is loaded and does not have the id. If it is not loaded, it soon will be.
    pub fn lacks(self: &Arc<Self>, engine: &Arc<Engine>, id: Fingerprint) -> bool {
        if let State::Loaded(shape, bits) = &*self.state.read() {
            return !shape.contains(bits, id);
        }
        let (mut next_load, now) = (self.next_load.lock(), Instant::now());
        if next_load.is_none_or(|at| at <= now)
            && let Ok(runtime) = Handle::try_current()
        {
            *next_load = Some(now + RETRY);
            let (copy, engine) = (self.clone(), engine.clone());
            runtime.spawn(async move { copy.load(&engine).await });
        }
        false
    }

    /// Says whether the copy is loaded in the end.
    pub async fn load(&self, engine: &Engine) -> bool {
        let _loading = self.loading.lock().await;
        // The log must be followed before the bitmap is read, so that no addition falls between.
        engine.log.arrive().await;
        // Again if a swap came in between; but not for ever, under a storm of them.
        for _ in 0..4 {
            match &mut *self.state.write() {
                State::Loaded(..) => return true,
                state => *state = State::Loading(Vec::new()),
            }
            let bitmap = self.read(engine).await;
            let mut state = self.state.write();
            let State::Loading(added) = std::mem::replace(&mut *state, State::Empty) else {
                continue;
            };
            let Some((shape, mut bits)) = bitmap else {
                return false;
            };
            added.into_iter().for_each(|id| shape.insert(&mut bits, id));
            *state = State::Loaded(shape, bits);
            return true;
        }
        false
    }

    /// `None` unless one whole bitmap was read. One from another epoch may lack additions.
    async fn read(&self, engine: &Engine) -> Option<(Shape, Vec<u8>)> {
        let epoch = engine.mirror.view().seen.epoch;
        let read = |offset| engine.store.read_bitmap(self.guard, offset, CHUNK);
        let (header, first) = read(0).await.ok()??;
        if header.began.epoch != epoch {
            return None;
        }
        let mut bits = Vec::with_capacity(header.shape.bytes());
        bits.extend_from_slice(&first);
        while bits.len() < header.shape.bytes() {
            let part = read(bits.len()).await.ok()?;
            let (_, part) = part.filter(|(again, part)| *again == header && !part.is_empty())?;
            bits.extend_from_slice(&part);
        }
        Some((header.shape, bits))
    }

    fn discard(&self, state: &mut State) {
        *state = State::Empty;
        *self.next_load.lock() = None;
    }
}

impl Subscriber for LocalCopy {
    fn follow(&self, records: Option<&[(Record, Position)]>) {
        let mut state = self.state.write();
        let Some(records) = records else {
            return self.discard(&mut state);
        };
        for &(record, _) in records {
            match (record, &mut *state) {
                // The load was cancelled, or cannot keep up.
                (_, State::Loading(added)) if added.len() >= MAX_WHILE_LOADING => {
                    self.discard(&mut state)
                }
                (Record::Added(guard, _) | Record::Rebuilt(guard), _) if guard != self.guard => {}
                (Record::Added(_, id), State::Loading(added)) => added.push(id),
                (Record::Added(_, id), State::Loaded(shape, bits)) => shape.insert(bits, id),
                (Record::Rebuilt(_), state) => self.discard(state),
                _ => {}
            }
        }
    }
}
