//! One blow to one fleet under load, played until the fleet has recovered or clearly will not.

use std::{env, fmt, sync::Arc, time::Duration};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    client::{Client, Id, Protocol},
    database::{Database, Kind, Model},
    fleet::Fleet,
    load::arrive,
    ms,
    report::{Report, Second},
    secs, simulate,
};
use crate::{Cache, Policy};

/// A request has failed unless its first try has a good answer within this time.
const PATIENCE: Duration = secs(2);
/// The warm-up asks for each key once, spread over this time.
const WARM_UP: Duration = secs(30);
const SLOW_FOR: usize = 15;
const BATCH: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Blow {
    Cold,
    Clear,
    Flush,
    /// The origin is ten times slower for a while, and entries expire meanwhile.
    Slow,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Clients {
    Patient,
    Impatient,
    /// Impatient, and every other one tries up to three times.
    Retrying,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Keys {
    Even,
    /// With an exponent of 0.7. At 1, too few keys would be asked for to overload the origin.
    Zipf,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Case {
    pub origin: Model,
    pub blow: Blow,
    pub caches: usize,
    pub clients: Clients,
    pub keys: Keys,
    pub protocol: Protocol,
    pub key_count: usize,
    /// The ids that are asked for in a second.
    pub rate: usize,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!(
            "{:?}-{:?}-{}-{:?}-{:?}-{:?}",
            self.origin.kind, self.blow, self.caches, self.clients, self.keys, self.protocol
        );
        f.pad(&name.to_lowercase())
    }
}

impl Case {
    pub fn play(self) -> Report {
        simulate(async {
            let mut run = Run::new(self);
            let needed = run.strike().await;
            let factor = match self.origin.kind {
                Kind::Contended => 2.0,
                _ => 1.5,
            };
            let mut report = Report::new(self, run.seconds.lock().len(), factor * needed + 5.0);
            while !report.is_decided() {
                run.second().await;
                let seconds = run.seconds.lock();
                let settled = seconds.len().saturating_sub(PATIENCE.as_secs() as usize);
                report.seconds = seconds[..settled].to_vec();
            }
            let database = run.database.lock();
            report.useful = database.last_answered.len() as f64 / database.answers as f64;
            report
        })
    }

    fn ids_per_request(&self) -> usize {
        match self.protocol {
            Protocol::Batch => BATCH,
            _ => 1,
        }
    }
}

struct Run {
    case: Case,
    fleet: Fleet,
    database: Arc<Mutex<Database>>,
    clients: Vec<Client>,
    /// For each id, the sum of the weights up to it.
    popularity: Vec<f64>,
    rng: Rng,
    seconds: Arc<Mutex<Vec<Second>>>,
}

impl Run {
    fn new(case: Case) -> Self {
        let pacing = env::var_os("RECOVERY_UNPACED").is_none();
        let mut fleet = Fleet::new(case.caches, pacing);
        // A cache that is alone has a store of another kind, which cannot be flushed.
        if case.caches == 1 && case.blow != Blow::Flush {
            fleet.caches = vec![Cache::builder().pacing(pacing).build().unwrap()];
        }
        let policy = match case.blow {
            Blow::Slow => Policy::mutex(WARM_UP).jitter(0.0),
            _ => Policy::mutex(secs(3600)),
        };
        let (database, origin) = Database::start(case.origin);
        let client = |cache| Client::new(case.protocol, cache, policy, "rows", origin.clone());
        let popularity = (1..=case.key_count).scan(0.0, |sum, rank| {
            *sum += match case.keys {
                Keys::Even => 1.0,
                Keys::Zipf => (rank as f64).powf(-0.7),
            };
            Some(*sum)
        });
        Self {
            clients: fleet.caches.iter().map(client).collect(),
            popularity: popularity.collect(),
            rng: Rng::with_seed(1),
            seconds: Arc::default(),
            case,
            fleet,
            database,
        }
    }

    /// Plays the blow, and gives the seconds that the origin needs for the keys now missing.
    async fn strike(&mut self) -> f64 {
        let (keys, capacity) = (self.case.key_count, self.case.origin.capacity());
        if self.case.blow != Blow::Cold {
            self.warm().await;
        }
        match self.case.blow {
            Blow::Cold => {}
            Blow::Clear => self.fleet.caches[0].clear().await.unwrap(),
            Blow::Flush => self.fleet.flush(),
            Blow::Slow => {
                self.database.lock().slowness = 10.0;
                for _ in 0..SLOW_FOR {
                    self.second().await;
                }
                let mut database = self.database.lock();
                database.slowness = 1.0;
                let is_fresh = |answered: &&Instant| answered.elapsed() < WARM_UP;
                let missing = keys - database.last_answered.values().filter(is_fresh).count();
                // The other keys go on expiring, and take their part of the origin.
                return missing as f64 / (capacity - keys as f64 / WARM_UP.as_secs_f64());
            }
        }
        let mut database = self.database.lock();
        database.answers = 0;
        database.last_answered.clear();
        keys as f64 / capacity
    }

    async fn warm(&mut self) {
        let ids = Vec::from_iter(0..self.case.key_count as Id);
        let requests = ids.chunks(self.case.ids_per_request());
        let gap = WARM_UP / requests.len() as u32;
        let began = Instant::now();
        for ((ids, client), number) in requests.zip(self.clients.iter().cycle()).zip(1..) {
            tokio::spawn(client.ask(ids.to_vec()));
            tokio::time::sleep_until(began + gap * number).await;
        }
        self.second().await;
    }

    async fn second(&mut self) {
        self.seconds.lock().push(Second::default());
        let answers = self.database.lock().answers;
        let rate = self.case.rate / self.case.ids_per_request();
        arrive(rate, secs(1), || self.send()).await;
        let (mut seconds, mut database) = (self.seconds.lock(), self.database.lock());
        let second = seconds.last_mut().unwrap();
        second.sent = rate;
        second.backlog = database.take_backlog();
        second.answers = database.answers - answers;
    }

    fn draw(&mut self) -> Id {
        let point = self.rng.f64() * self.popularity[self.popularity.len() - 1];
        self.popularity.partition_point(|sum| *sum < point) as Id
    }

    fn send(&mut self) {
        let ids = Vec::from_iter((0..self.case.ids_per_request()).map(|_| self.draw()));
        let client = self.clients[self.rng.usize(..self.clients.len())].clone();
        let retries = match self.case.clients {
            Clients::Retrying if self.rng.bool() => 2,
            _ => 0,
        };
        let first = match self.case.clients {
            Clients::Patient => client.ask(ids.clone()),
            _ => client.ask_within(ids.clone(), PATIENCE),
        };
        let (seconds, began) = (self.seconds.clone(), Instant::now());
        let second = seconds.lock().len() - 1;
        tokio::spawn(async move {
            if first.await.is_ok() {
                seconds.lock()[second].good += usize::from(began.elapsed() <= PATIENCE);
                return;
            }
            for _ in 0..retries {
                sleep(ms(100)).await;
                if client.ask_within(ids.clone(), PATIENCE).await.is_ok() {
                    return;
                }
            }
        });
    }
}
