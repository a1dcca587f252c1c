//! Which of a server's connections a call takes.
//!
//! Replies come in order, so a call waits for all before it on its connection, and should share one
//! only with calls of about its own size.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store::redis) enum Lane {
    /// Leases and small values.
    Entries,
    /// The log, so that no heartbeat waits behind entries.
    Log,
    /// Values that are not small, on their way to Redis. They go in parts, which take turns.
    Uploads,
    MediumDownloads,
    LargeDownloads,
}

impl Lane {
    pub const COUNT: usize = Self::LargeDownloads as usize + 1;
    /// The most bytes of a small value.
    pub const SMALL: usize = 16 << 10;
    const MEDIUM: usize = 256 << 10;

    pub fn to_send(bytes: usize) -> Self {
        match bytes {
            ..=Self::SMALL => Self::Entries,
            _ => Self::Uploads,
        }
    }

    pub fn to_fetch(bytes: usize) -> Self {
        match bytes {
            ..=Self::SMALL => Self::Entries,
            bytes if bytes <= Self::MEDIUM => Self::MediumDownloads,
            _ => Self::LargeDownloads,
        }
    }

    pub fn is_bulk(self) -> bool {
        !matches!(self, Self::Entries | Self::Log)
    }

    /// The longest that a call waits while data is moving, as a multiple of the timeout.
    pub(super) fn most_timeouts(self) -> u32 {
        if self.is_bulk() { 120 } else { 8 }
    }

    /// The most calls that are unanswered at once. Redis copies each value until it is sent.
    pub(super) fn most_calls(self) -> Option<usize> {
        match self {
            Self::MediumDownloads => Some(32),
            Self::LargeDownloads => Some(4),
            _ => None,
        }
    }
}
