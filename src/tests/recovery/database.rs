//! Models of a database, which differ in what too many queries do to them.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    client::{Answer, Id, Origin},
    ms,
};

/// The model moves in steps this long.
pub(super) const TICK: Duration = ms(10);

/// With this many queries too many, a contended database gets half as much done.
const HALVED_BY: f64 = 1000.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A pool of connections. A query whose caller leaves before it has one is never run.
    Pool,
    /// Queues like a pool, but finishes all that it was sent.
    Server,
    /// Runs all that it was sent at once. The queries share it, and get in each other's way.
    Contended,
    /// Slow, with room to spare. A batch takes as long as one row.
    Wide,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Model {
    pub kind: Kind,
    /// How many queries run at full speed.
    pub width: usize,
    pub per_row: Duration,
}

impl Model {
    /// The most rows that it gives a second.
    pub fn capacity(&self) -> f64 {
        self.width as f64 / self.per_row.as_secs_f64()
    }
}

struct Query {
    ids: Vec<Id>,
    work_left: Duration,
    has_begun: bool,
    caller: oneshot::Sender<()>,
}

pub(super) struct Database {
    model: Model,
    queries: Vec<Query>,
    /// How many times longer than usual all work takes.
    pub slowness: f64,
    /// The rows that it has given, whether or not anybody still waited for them.
    pub answers: usize,
    pub last_answered: HashMap<Id, Instant>,
    most_queries: usize,
}

impl Database {
    pub fn start(model: Model) -> (Arc<Mutex<Self>>, Origin) {
        let database = Arc::new(Mutex::new(Self {
            model,
            queries: Vec::new(),
            slowness: 1.0,
            answers: 0,
            last_answered: HashMap::new(),
            most_queries: 0,
        }));
        tokio::spawn(Self::run(Arc::downgrade(&database)));
        let shared = database.clone();
        let origin: Origin = Arc::new(move |ids| {
            let database = shared.clone();
            async move {
                let answer = database.lock().send(ids);
                answer.await.unwrap();
                Ok(())
            }
            .boxed()
        });
        (database, origin)
    }

    /// The most queries that it had at once, running or queued, since this was last asked.
    pub fn take_backlog(&mut self) -> usize {
        std::mem::replace(&mut self.most_queries, self.queries.len())
    }

    fn send(&mut self, ids: Vec<Id>) -> oneshot::Receiver<()> {
        let (caller, answer) = oneshot::channel();
        let rows = match self.model.kind {
            Kind::Wide => 1,
            _ => ids.len() as u32,
        };
        self.queries.push(Query {
            ids,
            work_left: self.model.per_row * rows,
            has_begun: false,
            caller,
        });
        self.most_queries = self.most_queries.max(self.queries.len());
        answer
    }

    async fn run(database: Weak<Mutex<Self>>) {
        while let Some(database) = database.upgrade() {
            sleep(TICK).await;
            database.lock().step();
        }
    }

    fn step(&mut self) {
        let Model { kind, width, .. } = self.model;
        if kind == Kind::Pool {
            (self.queries).retain(|query| query.has_begun || !query.caller.is_closed());
        }
        let count = self.queries.len();
        let (running, speed) = match kind {
            Kind::Contended if count > width => {
                let friction = 1.0 + (count - width) as f64 / HALVED_BY;
                (count, width as f64 / count as f64 / friction)
            }
            _ => (count.min(width), 1.0),
        };
        let work = TICK.mul_f64(speed / self.slowness);
        let is_done = |query: &mut Query| {
            query.has_begun = true;
            query.work_left = query.work_left.saturating_sub(work);
            query.work_left.is_zero()
        };
        for query in self.queries.extract_if(..running, is_done) {
            self.answers += query.ids.len();
            let now = Instant::now();
            (self.last_answered).extend(query.ids.iter().map(|&id| (id, now)));
            let _ = query.caller.send(());
        }
    }
}

/// An origin whose `script` gives each query's time and answer, from its number and first id.
pub(super) fn scripted(
    script: impl Fn(usize, Id) -> (Duration, Answer) + Send + Sync + 'static,
) -> Origin {
    let calls = AtomicUsize::new(0);
    Arc::new(move |ids| {
        let (time, answer) = script(calls.fetch_add(1, Relaxed), ids[0]);
        sleep(time).map(move |()| answer).boxed()
    })
}
