//! The log's records in memory: what a sorted set is in Redis.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Bound,
};

use crate::store::{Position, Record};

#[derive(Clone, Default)]
pub(super) struct SortedSet {
    by_position: BTreeMap<Position, Record>,
    positions: HashMap<Record, Position>,
    /// A `BTreeMap` cannot find its nth record quickly. So the last midpoint is remembered, with
    /// the number of records after it, and moved forward from there.
    midpoint: Position,
    past_midpoint: usize,
}

impl SortedSet {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn position(&self, record: Record) -> Option<Position> {
        self.positions.get(&record).copied()
    }

    pub fn after(&self, position: Position) -> impl Iterator<Item = (Record, Position)> {
        let later = (Bound::Excluded(position), Bound::Unbounded);
        let later = self.by_position.range(later);
        later.map(|(&position, &record)| (record, position))
    }

    /// Adds a record, or moves it forward.
    pub fn insert(&mut self, record: Record, position: Position) {
        if self.position(record) < Some(position) {
            self.remove(record);
            self.positions.insert(record, position);
            self.by_position.insert(position, record);
            self.past_midpoint += usize::from(position > self.midpoint);
        }
    }

    pub fn remove(&mut self, record: Record) {
        if let Some(position) = self.positions.remove(&record) {
            self.by_position.remove(&position);
            self.past_midpoint -= usize::from(position > self.midpoint);
        }
    }

    /// Removes the oldest record, and gives its position.
    pub fn pop(&mut self) -> Option<Position> {
        let (record, position) = self.after(0).next()?;
        self.remove(record);
        Some(position)
    }

    /// The position that has `half` records after it, or zero. It never moves back.
    pub fn midpoint(&mut self, half: usize) -> Position {
        let excess = self.past_midpoint.saturating_sub(half);
        if let Some((_, position)) = self.after(self.midpoint).take(excess).last() {
            (self.midpoint, self.past_midpoint) = (position, half);
        }
        self.midpoint
    }
}
