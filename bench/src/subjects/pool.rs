//! A database behind a pool of connections, which finishes every query that it was sent.

use std::sync::Mutex;
use std::time::{Duration, Instant};

pub struct Pool {
    connections: usize,
    query: Duration,
    /// When each query so far ends, in the order in which they came.
    ends: Mutex<Vec<Instant>>,
}

impl Pool {
    /// Leaked, as its origin is.
    pub fn new(connections: usize, query: Duration) -> &'static Self {
        Box::leak(Box::new(Self {
            connections,
            query,
            ends: Mutex::default(),
        }))
    }

    /// Sends a query, and gives the time until its answer. Nothing takes it back.
    pub fn query(&self) -> Duration {
        let mut ends = self.ends.lock().expect("no panic");
        let now = Instant::now();
        let predecessor = ends.len().checked_sub(self.connections);
        let end = predecessor.map_or(now, |nth| ends[nth].max(now)) + self.query;
        ends.push(end);
        end - now
    }

    pub fn queries(&self) -> usize {
        self.ends.lock().expect("no panic").len()
    }

    /// The queries that are running or waiting.
    pub fn backlog(&self) -> usize {
        let (ends, now) = (self.ends.lock().expect("no panic"), Instant::now());
        ends.len() - ends.partition_point(|end| *end <= now)
    }
}
