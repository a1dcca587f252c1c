//! Guards' bitmaps in memory.

use std::collections::HashMap;

use bytes::Bytes;

use super::log::Life;
use crate::store::{
    Position, Record, Stamp,
    bitmap::{Fingerprint, GuardId, Header, Swap},
};

#[derive(Default)]
pub(crate) struct Bitmaps {
    pub live: HashMap<GuardId, (Header, Vec<u8>)>,
    /// Bitmaps that are being uploaded, by the position at which their rebuild began.
    drafts: HashMap<(GuardId, Position), Vec<u8>>,
}

impl Bitmaps {
    pub(super) fn add(&mut self, guard: GuardId, ids: &[Fingerprint]) {
        if let Some((header, bits)) = self.live.get_mut(&guard) {
            ids.iter().for_each(|&id| header.shape.insert(bits, id));
        }
    }

    pub(super) fn read(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Option<(Header, Bytes)> {
        let (header, bits) = self.live.get(&guard)?;
        let rest = bits.get(offset..).unwrap_or_default();
        Some((
            *header,
            Bytes::copy_from_slice(rest.get(..len).unwrap_or(rest)),
        ))
    }

    pub(super) fn write_draft(
        &mut self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &[u8],
    ) -> bool {
        let draft = self
            .drafts
            .entry((guard, header.began.position))
            .or_default();
        let whole = draft.len() >= offset;
        if whole {
            draft.truncate(offset);
            draft.extend_from_slice(bits);
        }
        whole
    }

    pub(super) fn swap(
        &mut self,
        guard: GuardId,
        header: Header,
        cursor: Position,
        log: &mut Life,
    ) -> Swap {
        let began = header.began;
        let draft = self.drafts.remove(&(guard, began.position));
        let Some(added) = log.additions(
            guard,
            Stamp {
                position: cursor,
                ..began
            },
        ) else {
            return Swap::Lost;
        };
        // A rebuild that began later saw every row that this one did.
        if let Some((live, _)) = self.live.get(&guard)
            && live.began.epoch == began.epoch
            && live.began.position >= began.position
        {
            return Swap::Done;
        }
        let Some(mut bits) = draft.filter(|bits| bits.len() == header.shape.bytes()) else {
            return Swap::Lost;
        };
        added
            .into_iter()
            .for_each(|id| header.shape.insert(&mut bits, id));
        self.live.insert(guard, (header, bits));
        log.append([Record::Rebuilt(guard)]);
        Swap::Done
    }
}
