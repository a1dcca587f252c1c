//! A large hit that found the [budget](super::Buffers::lend) used up.
//!
//! Its client gets copies of small pieces, since a slice would keep the whole entry in memory. Once
//! the client has stopped reading, the download lets go of the entry. If the client reads on, it
//! looks for the same bytes in either tier.

use std::{
    slice,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use futures_util::{Stream, stream};
use tokio::{sync::watch, time::timeout};
use xxhash_rust::xxh3::xxh3_128;

use super::{Entry, Lookup, Payload, Served, Source, task};

const PIECE: usize = 64 << 10;
const GONE: &str = "the client paused, and the entry that it was reading is gone";

type Remake = Box<dyn Fn(&Entry) -> Option<Bytes> + Send>;

pub(crate) struct Download {
    lookup: Arc<Lookup>,
    remake: Remake,
    /// A task keeps this alive for as long as `reads` go on.
    data: Weak<Bytes>,
    reads: watch::Sender<()>,
    checksum: u128,
    sent: usize,
}

impl Download {
    /// Yields `data`, which `again` makes from an entry.
    pub fn start<V: Payload>(
        data: Bytes,
        lookup: Arc<Lookup>,
        again: impl Fn(&V, Served) -> Bytes + Send + 'static,
    ) -> impl Stream<Item = Result<Bytes, &'static str>> + Send {
        let (source, age, len) = (Source::Local, Default::default(), data.len());
        let mut download = Self {
            lookup,
            remake: Box::new(move |entry| Some(again(entry.value()?, Served { source, age }))),
            data: Weak::new(),
            reads: watch::Sender::new(()),
            checksum: xxh3_128(&data),
            sent: 0,
        };
        download.hold(data);
        stream::try_unfold(download, move |mut download| async move {
            match download.sent < len {
                true => Ok(Some((download.next().await.ok_or(GONE)?, download))),
                false => Ok(None),
            }
        })
    }

    async fn next(&mut self) -> Option<Bytes> {
        let data = match self.data.upgrade() {
            Some(data) => data,
            None => {
                let (lookup, engine) = (&self.lookup, &self.lookup.engine);
                let entry = match engine.local.get(&lookup.key) {
                    None => engine.fetch(slice::from_ref(lookup)).await.pop()??,
                    Some(entry) => entry,
                };
                self.hold((self.remake)(&entry).filter(|data| xxh3_128(data) == self.checksum)?)
            }
        };
        self.reads.send_replace(());
        let piece = data[self.sent..].chunks(PIECE).next()?;
        self.sent += piece.len();
        Some(Bytes::copy_from_slice(piece))
    }

    fn hold(&mut self, data: Bytes) -> Arc<Bytes> {
        let (data, mut reads) = (Arc::new(data), self.reads.subscribe());
        let (held, patience) = (data.clone(), self.lookup.engine.settings.body_timeout / 4);
        task::spawn(async move {
            while let Ok(Ok(())) = timeout(patience, reads.changed()).await {}
            drop(held);
        });
        self.data = Arc::downgrade(&data);
        data
    }
}
