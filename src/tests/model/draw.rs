//! Seeded choices.

use std::time::Duration;

use fastrand::Rng;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub trait Draw {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T;

    fn one_in(&mut self, count: u32) -> bool;

    /// One of these spans, which are in ms.
    fn span(&mut self, among: &[u64]) -> Duration {
        ms(self.pick(among))
    }

    /// One of these spans once in `count` times.
    fn maybe(&mut self, count: u32, among: &[u64]) -> Option<Duration> {
        self.one_in(count).then(|| self.span(among))
    }
}

impl Draw for Rng {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.usize(..among.len())]
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.u32(..count) == 0
    }
}

/// Calls a builder's method for an option that was drawn.
pub trait With: Sized {
    fn with<T>(self, option: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match option {
            Some(value) => set(self, value),
            None => self,
        }
    }

    fn when(self, is_drawn: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if is_drawn { set(self) } else { self }
    }
}

impl<B> With for B {}
