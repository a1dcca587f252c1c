//! What has passed over a server's sockets, and when.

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

use super::{Lane, deadline::BYTES_PER_TIMEOUT, dialer::Socket};

/// A connection that was unused for this long may have been forgotten by a NAT or a firewall.
const IDLE: Duration = Duration::from_secs(1);

/// The bytes that each lane to one server has moved.
#[derive(Default)]
pub(super) struct Traffic([AtomicU64; Lane::ALL.len()]);

impl Traffic {
    /// The total of the lanes whose traffic may hold up a call on `lane`.
    pub fn ahead_of(&self, lane: Lane) -> u64 {
        let lanes = Lane::ALL.into_iter().filter(|&other| lane.waits_for(other));
        lanes.map(|lane| self.0[lane as usize].load(Relaxed)).sum()
    }

    /// Counts the bytes of a socket that has just logged in, and keeps its `pulse` current.
    ///
    /// Bytes that were written count only as replies come, since the kernel takes megabytes for a
    /// server that is frozen.
    pub fn watch(
        self: Arc<Self>,
        socket: impl Socket,
        lane: Lane,
        pulse: Arc<Pulse>,
    ) -> impl Socket {
        pulse.hear();
        let written = Arc::new(AtomicU64::new(0));
        let uncounted = written.clone();
        let socket = InspectWriter::new(socket, move |bytes| {
            written.fetch_add(bytes.len() as u64, Relaxed);
        });
        InspectReader::new(socket, move |bytes| {
            let answered = uncounted.load(Relaxed).min(BYTES_PER_TIMEOUT);
            uncounted.fetch_sub(answered, Relaxed);
            self.0[lane as usize].fetch_add(bytes.len() as u64 + answered, Relaxed);
            pulse.hear();
        })
    }
}

/// The signs of life of one connection.
#[derive(Default)]
pub(super) struct Pulse {
    /// How often its task has run. In a busy runtime that may wait far longer than its callers.
    pub turns: AtomicU64,
    pub waker: AtomicWaker,
    /// When it last heard from the server, and when the first call since then was made.
    silence: Mutex<(Option<Instant>, Option<Instant>)>,
}

impl Pulse {
    fn hear(&self) {
        *self.silence.lock() = (Some(Instant::now()), None);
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
