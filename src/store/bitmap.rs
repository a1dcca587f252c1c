//! What a store does for guards, and the fixed layout of a guard's Bloom filter.
//! `scripts/bitmap.lua` implements the same layout in Redis.

use bytes::{Buf, Bytes};

use super::{Position, Reply, Stamp, View};

/// Keeps each guard's live bitmap, and the drafts of its rebuilds.
pub(crate) trait BitmapStore: Send + Sync + 'static {
    /// Sets the ids' bits in the live bitmap, if there is one, and records them in the log.
    /// They push no invalidation out of the log: older additions are dropped instead, and replaced
    /// by a [`Rebuilt`](super::Record::Rebuilt) record.
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()>;

    /// The live bitmap's header, and up to `len` bytes of its bits from `offset`.
    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>>;

    /// Adds bytes to the draft that `header` names; says whether all before `offset` are there.
    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool>;

    /// Merges a page of the additions after `cursor` into the draft. The last page makes it live.
    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap>;
}

/// How many of a namespace's latest additions are kept for rebuilds to merge.
pub(crate) const ADDITIONS_KEPT: usize = 250_000;

/// The hash of a guard's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct GuardId(pub [u8; 8]);

/// The hash of an id: two big-endian numbers of 40 bits, small enough for Lua to count exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(pub [u8; 10]);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    bytes: usize,
    hashes: u8,
}

impl Shape {
    pub const MAX_BYTES: usize = 256 << 20;
    pub const MAX_HASHES: u8 = 32;

    pub fn new(bytes: usize, hashes: u8) -> Option<Self> {
        let fits =
            (1..=Self::MAX_BYTES).contains(&bytes) && (1..=Self::MAX_HASHES).contains(&hashes);
        fits.then_some(Self { bytes, hashes })
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    #[cfg(feature = "redis")]
    pub fn hashes(self) -> u8 {
        self.hashes
    }

    pub fn insert(self, bits: &mut [u8], id: Fingerprint) {
        for (at, mask) in self.places(id) {
            if let Some(byte) = bits.get_mut(at) {
                *byte |= mask;
            }
        }
    }

    pub fn contains(self, bits: &[u8], id: Fingerprint) -> bool {
        self.places(id)
            .all(|(at, mask)| bits.get(at).is_none_or(|byte| byte & mask != 0))
    }

    /// Bit `(first + n × second) mod bits` for each hash `n`, high bit first as `SETBIT` counts.
    fn places(self, id: Fingerprint) -> impl Iterator<Item = (usize, u8)> {
        let mut halves = &id.0[..];
        let (first, second) = (halves.get_uint(5), halves.get_uint(5));
        (0..u64::from(self.hashes)).map(move |n| {
            let bit = (first + n * second) % (self.bytes as u64 * 8);
            ((bit / 8) as usize, 0x80 >> (bit % 8))
        })
    }
}

/// Stored before a bitmap, in the same key. Only a finished rebuild writes the live key, so a
/// header there means that the guard is ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Header {
    pub shape: Shape,
    /// Where the log stood when the rebuild began.
    pub began: Stamp,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Swap {
    /// The live bitmap is this draft, or that of a rebuild which began later.
    Done,
    /// Call again with this cursor. The store in memory merges all at once.
    #[cfg_attr(not(feature = "redis"), allow(dead_code))]
    More(Position),
    /// The draft, or an addition after the cursor, is gone.
    Lost,
}
