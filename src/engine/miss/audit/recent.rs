//! Lets each thing happen once in a span of time, and only so many things in all.

use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
    time::Duration,
};

use crate::engine::clock::Time;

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

    pub fn admits(&mut self, thing: &T, now: Time) -> bool {
        while let Some((until, old)) = self.queue.front()
            && *until <= now
        {
            self.things.remove(old);
            self.queue.pop_front();
        }
        self.queue.len() < self.limit && !self.things.contains(thing)
    }

    /// For a thing that it [admits](Self::admits).
    pub fn insert(&mut self, thing: T, now: Time) {
        self.things.insert(thing.clone());
        self.queue.push_back((now + self.span, thing));
    }
}
