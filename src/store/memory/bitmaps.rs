//! Guards' bitmaps in memory.

use std::collections::HashMap;

use bytes::Bytes;

use super::{MemoryStore, State, reply};
use crate::store::{
    BitmapStore, Fingerprint, GuardId, Header, Position, Record, Reply, Ring, Swap, View,
};

#[derive(Default)]
pub(crate) struct Bitmaps {
    pub live: HashMap<GuardId, (Header, Vec<u8>)>,
    /// Bitmaps that are being uploaded, by the position at which their rebuild began.
    drafts: HashMap<(GuardId, Position), Vec<u8>>,
}

impl BitmapStore for MemoryStore {
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()> {
        let mut state = self.state.lock();
        if let Some((header, bits)) = state.bitmaps.live.get_mut(&guard) {
            ids.iter().for_each(|&id| header.shape.insert(bits, id));
        }
        state.log.open(view).add_ids(guard, ids);
        drop(state);
        self.ring(Ring::Appended(None));
        reply(())
    }

    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>> {
        let live = &self.state.lock().bitmaps.live;
        reply(live.get(&guard).map(|(header, bits)| {
            let part = bits.iter().skip(offset).take(len);
            (*header, part.copied().collect())
        }))
    }

    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool> {
        let drafts = &mut self.state.lock().bitmaps.drafts;
        let draft = drafts.entry((guard, header.began.position)).or_default();
        let whole = draft.len() >= offset;
        if whole {
            draft.truncate(offset);
            draft.extend_from_slice(bits);
        }
        reply(whole)
    }

    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap> {
        let swapped = self.state.lock().swap(view, guard, header, cursor);
        self.ring(Ring::Appended(None));
        reply(swapped.map_or(Swap::Lost, |()| Swap::Done))
    }
}

impl State {
    /// `None` if the draft or some additions are lost.
    fn swap(&mut self, view: View, guard: GuardId, header: Header, cursor: Position) -> Option<()> {
        let (log, Bitmaps { live, drafts }) = (self.log.open(view), &mut self.bitmaps);
        let draft = drafts.remove(&(guard, header.began.position));
        let added = log
            .additions(guard, header.began.epoch, cursor)?
            .into_iter();
        // A rebuild that began later saw every row that this one did.
        if (live.get(&guard)).is_none_or(|(live, _)| !live.began.covers(header.began)) {
            let mut bits = draft.filter(|bits| bits.len() == header.shape.bytes())?;
            added.for_each(|id| header.shape.insert(&mut bits, id));
            live.insert(guard, (header, bits));
            log.append([Record::Rebuilt(guard)]);
        }
        Some(())
    }
}
