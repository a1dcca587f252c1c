//! The data of a body, as it is read.

use std::ops::Deref;

use bytes::Bytes;

/// Most bodies come as one frame, which is then not copied.
pub(crate) enum Collected {
    One(Bytes),
    Joined(Vec<u8>),
}

impl Collected {
    pub const EMPTY: Self = Self::One(Bytes::new());

    pub fn push(&mut self, data: Bytes) {
        match self {
            _ if data.is_empty() => {}
            Self::One(first) if first.is_empty() => *first = data,
            Self::One(first) => *self = Self::Joined([&first[..], &data].concat()),
            Self::Joined(all) => all.extend_from_slice(&data),
        }
    }

    pub fn into_bytes(self) -> Bytes {
        match self {
            Self::One(data) => data,
            Self::Joined(data) => data.into(),
        }
    }
}

impl Deref for Collected {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::One(data) => data,
            Self::Joined(data) => data,
        }
    }
}
