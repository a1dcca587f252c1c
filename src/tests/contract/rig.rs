//! A store under test, with its doorbell and the means to damage it.

use std::{ops::Deref, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

#[cfg(feature = "redis")]
use crate::{
    observe::Meter,
    store::redis::{DialOptions, RedisStore},
    tests::server::RedisServer,
};
use crate::{
    settings::Settings,
    store::{
        Epoch, LogStore, Page, Record, Ring, Stamp, Store, Tag, Token, View, memory::MemoryStore,
    },
};

/// Outlasts any test, however busy the machine.
pub(super) const LONG: Duration = Duration::from_secs(600);
/// Runs out within a test.
pub(super) const SHORT: Duration = Duration::from_millis(50);
/// Only ends a test that has already failed.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) enum Backend {
    Memory(Option<Arc<MemoryStore>>),
    #[cfg(feature = "redis")]
    Redis(RedisServer),
}

pub(super) struct Rig {
    backend: Backend,
    store: Arc<dyn Store>,
    rings: mpsc::UnboundedReceiver<Ring>,
    /// Where the log stood when it was opened.
    pub start: Stamp,
}

impl Backend {
    pub fn memory() -> Self {
        Self::Memory(None)
    }

    #[cfg(feature = "redis")]
    pub async fn redis() -> Self {
        Self::Redis(RedisServer::start().await)
    }

    pub async fn open(self) -> Rig {
        self.open_with(|_| {}).await
    }

    /// The log is open, and past its first window.
    pub async fn open_with(mut self, change: impl FnOnce(&mut Settings)) -> Rig {
        let mut settings = Settings {
            window: LONG,
            redis_timeout: PATIENCE,
            ..Settings::default()
        };
        change(&mut settings);
        let store: Arc<dyn Store> = match &mut self {
            Self::Memory(store) => {
                let new = Arc::new(MemoryStore::new(&settings, 8 << 20));
                store.insert(new).clone()
            }
            #[cfg(feature = "redis")]
            Self::Redis(server) => {
                let connect = |settings: &Settings| {
                    let meter = Meter::new(&settings.namespace);
                    RedisStore::new(&server.url(), DialOptions::default(), settings, meter).unwrap()
                };
                // The first window is as long as that of the process which starts the epoch.
                let opener = connect(&Settings {
                    window: SHORT,
                    ..settings.clone()
                });
                opener.append(stranger(), &[], false).await.unwrap();
                Arc::new(connect(&settings))
            }
        };
        let (bell, rings) = mpsc::unbounded_channel();
        let listener = store.clone();
        tokio::spawn(async move {
            listener
                .run(Arc::new(move |ring| _ = bell.send(ring)))
                .await
        });
        let start = eventually(async || {
            let progress = store.append(stranger(), &[], false).await.unwrap();
            progress.reached.map(|_| progress.head)
        })
        .await;
        let mut rig = Rig {
            backend: self,
            store,
            rings,
            start,
        };
        // A store rings this once it listens.
        rig.hears(Ring::Missed).await;
        rig
    }
}

impl Deref for Rig {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

impl Rig {
    /// Waits for `ring`, passing over any other.
    pub async fn hears(&mut self, ring: Ring) {
        let heard = async { while self.rings.recv().await.unwrap() != ring {} };
        let heard = timeout(PATIENCE, heard).await;
        assert!(heard.is_ok(), "{ring:?} never rang");
    }

    /// Appends, and gives the new head.
    pub async fn record(&self, records: &[Record]) -> Stamp {
        let mut head = self.start;
        for records in records.chunks(500) {
            head = self.append(stranger(), records, false).await.unwrap().head;
        }
        head
    }

    /// Syncs as `process`, which has applied everything up to `seen`.
    pub async fn follow(&self, process: u64, seen: Stamp) -> Page {
        let (process, after) = (Token(process), Some(seen.position));
        self.sync(view(seen), process, after).await.unwrap()
    }

    /// Redis keeps the log in four keys, of which `part` picks one.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub async fn lose_log(&self, part: usize) {
        match &self.backend {
            Backend::Memory(store) => store.as_ref().unwrap().state.lock().log.current = None,
            #[cfg(feature = "redis")]
            Backend::Redis(server) => {
                assert_eq!(server.query::<u8>(&["DEL", LOG_KEYS[part]]).await, 1);
            }
        }
    }

    /// Runs `lost`, then puts the log back as it was before, like a restart from a snapshot.
    pub async fn roll_back<T>(&self, lost: impl Future<Output = T>) -> T {
        match &self.backend {
            Backend::Memory(store) => {
                let state = &store.as_ref().unwrap().state;
                let snapshot = state.lock().log.current.clone();
                let output = lost.await;
                state.lock().log.current = snapshot;
                output
            }
            #[cfg(feature = "redis")]
            Backend::Redis(server) => {
                for key in LOG_KEYS {
                    server.run(&["COPY", key, &format!("{key}:saved")]).await;
                }
                let output = lost.await;
                for key in LOG_KEYS {
                    server.run(&["RENAME", &format!("{key}:saved"), key]).await;
                }
                output
            }
        }
    }
}

#[cfg(feature = "redis")]
const LOG_KEYS: [&str; 4] = [
    "tca:default:{default}:state",
    "tca:default:{default}:log",
    "tca:default:{default}:register",
    "tca:default:{default}:additions",
];

pub(super) fn view(seen: Stamp) -> View {
    View {
        seen,
        retired: Epoch::NONE,
        next: Epoch(fastrand::u64(1..)),
    }
}

/// The view of a process that has never synced.
pub(super) fn stranger() -> View {
    view(Stamp::default())
}

pub(super) fn tag(number: usize) -> Tag {
    Tag((number as u128).to_be_bytes())
}

pub(super) fn invalidated(numbers: impl IntoIterator<Item = usize>) -> Vec<Record> {
    let tags = numbers.into_iter().map(tag);
    tags.map(Record::Invalidated).collect()
}

/// For what only the passing of time brings about.
pub(super) async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let outcome = async {
        loop {
            match check().await {
                Some(outcome) => return outcome,
                None => sleep(SHORT / 10).await,
            }
        }
    };
    timeout(PATIENCE, outcome).await.expect("it never happened")
}
