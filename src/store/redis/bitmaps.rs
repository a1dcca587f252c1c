//! Guards' bitmaps.

use bytes::Bytes;
use futures_util::TryFutureExt;

use super::{
    RedisStore,
    codec::{self, HEADER_LEN, hex},
    net::Lane,
    script,
};
use crate::store::{
    BitmapStore, Position, Record, Reply, View,
    bitmap::{ADDITIONS_KEPT, Fingerprint, GuardId, Header, Swap},
};

impl BitmapStore for RedisStore {
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()> {
        let call = self.on_log(&script::ADD_IDS, view, &[self.keys.bitmap(guard)]);
        let record = |&id| codec::record(Record::Added(guard, id));
        self.reply(call.arg(ADDITIONS_KEPT).args(ids.iter().map(record)))
    }

    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>> {
        let call = script::READ_BITMAP.call(&[self.keys.bitmap(guard)]);
        let range = (HEADER_LEN + offset, HEADER_LEN + offset + len - 1);
        let parse = |(header, bits): (Bytes, _)| Some((codec::parse_header(&header)?, bits));
        let reply = self.reply(call.arg(range).on(Lane::to_fetch(len)));
        Box::pin(reply.map_ok(parse))
    }

    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool> {
        let call = script::WRITE_PART.call(&[self.keys.draft(guard, header)]);
        let (start, header) = (HEADER_LEN + offset, codec::header(header));
        let call = match offset {
            0 => call.arg((start, 0, [header.as_bytes(), bits].concat())),
            _ => call.arg((start, start, bits)),
        };
        self.reply(call.on(Lane::to_send(bits.len())))
    }

    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap> {
        let keys = [self.keys.bitmap(guard), self.keys.draft(guard, header)];
        let call = (self.on_log(&script::SWAP_DRAFT, view, &keys))
            .arg((hex(header.began.epoch.0), header.began.position, cursor))
            .arg(codec::additions(guard))
            .arg(codec::record(Record::Rebuilt(guard)));
        Box::pin(self.reply(call).map_ok(|cursor: i64| match cursor {
            -1 => Swap::Done,
            _ => cursor.try_into().map_or(Swap::Lost, Swap::More),
        }))
    }
}
