//! Builds a new bitmap beside the live one, and swaps it in.
//!
//! The scan cannot see a row whose id was added but which is not committed yet, so the swap merges
//! in the additions from well before the scan began.

use std::{fmt::Display, pin::pin};

use futures_util::{Stream, StreamExt};

use super::{Guard, copy::CHUNK, hash::fingerprint};
use crate::{
    error::{RebuildError, StoreError},
    store::{Header, Position, Record, Swap},
};

/// The longest time from an id's addition to its row becoming visible: ten minutes, in positions.
const GRACE: Position = 10 * 60 * 1_000_000;

const LOST: &str =
    "the rebuild cannot be completed: Redis lost data, or too many ids were added lately";

impl Guard {
    /// Builds a filter from every id that exists, beside the live one, and swaps it in for the
    /// whole fleet. That is how a guard starts, and how it forgets deleted ids.
    ///
    /// The stream must read its ids lazily, once it is polled, or at most ten minutes before this
    /// call: additions since then are carried over. Rebuilds may overlap; the one that began last
    /// wins.
    ///
    /// # Errors
    ///
    /// The stream failed; Redis failed or lost its data; or more than 250,000 ids were added in the
    /// namespace since ten minutes before this call. Whatever filter is live afterwards is whole.
    pub async fn rebuild<I: Display, E>(
        &self,
        ids: impl Stream<Item = Result<I, E>>,
    ) -> Result<(), RebuildError<E>> {
        let (engine, shape) = (&self.engine, self.shape);
        engine.log.task.start();
        let marker = [Record::RebuildBegan(self.copy.guard)];
        let appended = engine.store.append(engine.mirror.view(), &marker, false);
        let began = appended.await?.head;
        let (mut ids, mut bits) = (pin!(ids), vec![0; shape.bytes()]);
        // No id is held across an await, since it need not be `Send`.
        let hashed = |id: Result<I, E>| id.map(fingerprint).map_err(RebuildError::Source);
        while let Some(id) = ids.next().await.map(hashed).transpose()? {
            shape.insert(&mut bits, id);
            // A stream that is always ready must not starve the heartbeat.
            tokio::task::consume_budget().await;
        }
        self.swap_in(Header { shape, began }, bits).await?;
        engine.log.reach_fleet().await?;
        self.is_ready().await;
        Ok(())
    }

    async fn swap_in(&self, header: Header, bits: Vec<u8>) -> Result<(), StoreError> {
        let (store, mirror, guard) = (&self.engine.store, &self.engine.mirror, self.copy.guard);
        for (number, part) in bits.chunks(CHUNK).enumerate() {
            let written = store.write_draft(guard, header, number * CHUNK, part);
            if !written.await? {
                return Err(StoreError::new(LOST));
            }
        }
        // A filter that admits everything lacks no earlier addition, however many were forgotten.
        let is_full = bits.iter().all(|&byte| byte == u8::MAX);
        let grace = if is_full { 0 } else { GRACE };
        let mut cursor = header.began.position.saturating_sub(grace);
        loop {
            let swapped = store.swap_draft(mirror.view(), guard, header, cursor);
            match swapped.await? {
                Swap::Done => return Ok(()),
                Swap::More(next) => cursor = next,
                Swap::Lost => return Err(StoreError::new(LOST)),
            }
        }
    }
}
