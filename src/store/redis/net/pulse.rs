//! The signs of life of one connection.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::io::{InspectReader, InspectWriter};

use super::{deadline::BYTES_PER_TIMEOUT, dialer::Socket};

/// A connection that was unused for this long may have been forgotten by a NAT or a firewall.
const IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pulse {
    /// How often its task has run. In a busy runtime that may wait far longer than its callers.
    pub turns: AtomicU64,
    pub waker: AtomicWaker,
    /// When it last heard from the server, and when the first call since then was made.
    silence: Mutex<(Option<Instant>, Option<Instant>)>,
    /// Bytes that were written count as moved only as replies come, since the kernel takes
    /// megabytes for a server that is frozen.
    written: AtomicU64,
}

impl Pulse {
    /// Follows a socket that has just logged in, and tells `moved` of its bytes.
    pub fn watch(
        self: Arc<Self>,
        socket: impl Socket,
        moved: impl Fn(u64) + Send + Unpin,
    ) -> impl Socket {
        *self.silence.lock() = (Some(Instant::now()), None);
        let this = self.clone();
        let write = move |bytes: &[u8]| _ = this.written.fetch_add(bytes.len() as u64, Relaxed);
        InspectReader::new(InspectWriter::new(socket, write), move |bytes| {
            let answered = self.written.load(Relaxed).min(BYTES_PER_TIMEOUT);
            self.written.fetch_sub(answered, Relaxed);
            moved(bytes.len() as u64 + answered);
            *self.silence.lock() = (Some(Instant::now()), None);
        })
    }

    pub fn ask(&self) {
        self.silence.lock().1.get_or_insert_with(Instant::now);
    }

    /// Whether a timeout is the connection's fault rather than the server's: it has not answered
    /// since it lay idle, or for all of `patience`. Any other is kept, because a fleet that
    /// reconnects whenever Redis is slow keeps it slow.
    pub fn is_dead(&self, patience: Duration) -> bool {
        matches!(*self.silence.lock(), (Some(heard), Some(asked))
            if asked - heard >= IDLE || asked.elapsed() >= patience)
    }
}
