//! What has passed over a server's sockets, and when.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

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

    /// Counts the bytes of a socket that has just logged in, and keeps its `silence` current.
    ///
    /// Bytes that were written count only as replies come, since the kernel takes megabytes for a
    /// server that is frozen.
    pub fn watch(
        self: Arc<Self>,
        socket: impl Socket,
        lane: Lane,
        silence: Arc<Mutex<Silence>>,
    ) -> impl Socket {
        *silence.lock() = Silence::begin();
        let written = Arc::new(AtomicU64::new(0));
        let uncounted = written.clone();
        let socket = InspectWriter::new(socket, move |bytes| {
            written.fetch_add(bytes.len() as u64, Relaxed);
        });
        InspectReader::new(socket, move |bytes| {
            let answered = uncounted.load(Relaxed).min(BYTES_PER_TIMEOUT);
            uncounted.fetch_sub(answered, Relaxed);
            self.0[lane as usize].fetch_add(bytes.len() as u64 + answered, Relaxed);
            *silence.lock() = Silence::begin();
        })
    }
}

/// For how long one connection has heard nothing.
pub(super) struct Silence {
    heard: Instant,
    /// When the first call since then was made.
    asked: Option<Instant>,
}

impl Silence {
    pub fn begin() -> Self {
        let heard = Instant::now();
        Self { heard, asked: None }
    }

    pub fn ask(&mut self) {
        self.asked.get_or_insert_with(Instant::now);
    }

    /// Whether a timeout is the connection's fault rather than the server's: it has not answered
    /// since it lay idle, or for all of `patience`. Any other is kept, because a fleet that
    /// reconnects whenever Redis is slow keeps it slow.
    pub fn is_fatal(&self, patience: Duration) -> bool {
        self.asked
            .is_some_and(|asked| asked - self.heard >= IDLE || asked.elapsed() >= patience)
    }
}
