//! A rate limit: within a span of time, admits each item once and at most `limit` items in all.

use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use crate::engine::Time;

pub(super) struct Recent<T> {
    span: Duration,
    limit: usize,
    things: HashSet<T>,
    /// The same things, each with the time when it is forgotten.
    queue: VecDeque<(Time, T)>,
}

impl<T: Hash + Eq + Clone> Recent<T> {
    pub fn new(span: Duration, limit: usize) -> Self {
        Self {
            span,
            limit,
            things: HashSet::new(),
            queue: VecDeque::new(),
        }
    }

    pub fn admit(&mut self, thing: T, now: Time) -> bool {
        while let Some((until, old)) = self.queue.front()
            && *until <= now
        {
            self.things.remove(old);
            self.queue.pop_front();
        }
        let admits = self.queue.len() < self.limit && self.things.insert(thing.clone());
        if admits {
            self.queue.push_back((now + self.span, thing));
        }
        admits
    }
}
