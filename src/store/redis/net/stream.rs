//! An open socket, and the replies that come out of it.

use bytes::{Bytes, BytesMut};
use redis::{Cmd, RedisError, Value};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    resp::{self, Item},
    traffic::Traffic,
};
use crate::store::redis::fault::{Cause, Fault};

/// The room that a read gets when less than [`LITTLE_ROOM`] is left.
const ROOM: usize = 64 << 10;
const LITTLE_ROOM: usize = 8 << 10;

pub(super) type Sink = Box<dyn AsyncWrite + Send + Unpin>;

pub(super) struct Stream {
    pub replies: Replies,
    pub sink: Sink,
}

pub(super) struct Replies {
    source: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
    traffic: Traffic,
}

impl Stream {
    pub fn new(
        (source, sink): (
            impl AsyncRead + Send + Unpin + 'static,
            impl AsyncWrite + Send + Unpin + 'static,
        ),
        traffic: Traffic,
    ) -> Self {
        let (source, sink, buffer) = (Box::new(source), Box::new(sink), BytesMut::new());
        let replies = Replies {
            source,
            buffer,
            traffic,
        };
        Self { replies, sink }
    }

    /// Sends one command and reads its reply. The inner error is the server's refusal.
    pub async fn exchange(&mut self, command: &Cmd) -> Result<Result<Value, RedisError>, Fault> {
        send(&mut self.sink, command).await?;
        Ok(resp::value(&mut &self.replies.next(1).await?[..])?.extract_error())
    }
}

pub(super) async fn send(sink: &mut Sink, command: &Cmd) -> Result<(), Fault> {
    sink.write_all(&command.get_packed_command()).await?;
    Ok(sink.flush().await?)
}

impl Replies {
    /// Waits until the next reply has begun to arrive.
    pub async fn begun(&mut self) -> Result<(), Fault> {
        match self.buffer.is_empty() {
            true => self.read().await,
            false => Ok(()),
        }
    }

    /// The bytes of the next `count` replies.
    pub async fn next(&mut self, count: usize) -> Result<Bytes, Fault> {
        let (mut missing, mut len) = (count, 0);
        while missing > 0 {
            let mut rest = &self.buffer[len..];
            let Some(item) = resp::item(&mut rest)? else {
                self.read().await?;
                continue;
            };
            (missing, len) = (missing - 1, self.buffer.len() - rest.len());
            if let Item::Array(items) = item {
                missing = missing.saturating_add(items);
            }
        }
        let replies = self.buffer.split_to(len).freeze();
        if len > 4 * ROOM {
            // Or the connection would keep the memory of its largest reply.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(replies)
    }

    async fn read(&mut self) -> Result<(), Fault> {
        if self.buffer.capacity() - self.buffer.len() < LITTLE_ROOM {
            self.buffer.reserve(ROOM.max(self.buffer.len()));
        }
        match self.source.read_buf(&mut self.buffer).await? {
            0 => return Err(Fault::new(Cause::Unreachable, "it closed the connection")),
            bytes => self.traffic.add(bytes),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{duplex, split};

    use super::*;

    #[tokio::test]
    async fn replies_are_the_same_however_they_are_cut_up_on_the_way() {
        let large = [b"$300000\r\n", &[b'\n'; 300_000][..], b"\r\n"].concat();
        let sent: [(usize, &[u8]); 4] = [
            (1, b"*2\r\n*0\r\n*1\r\n$2\r\n\r\n\r\n"),
            (3, b":5\r\n$-1\r\n-ERR no\r\n"),
            (1, &large),
            (1, b"+OK\r\n"),
        ];
        for piece in [3, 7, 4096, 1 << 20] {
            let ((near, mut far), traffic) = (duplex(piece), Traffic::default());
            let all = sent.map(|(_, bytes)| bytes).concat();
            let total = all.len() as u64;
            tokio::spawn(async move { far.write_all(&all).await });
            let mut replies = Stream::new(split(near), traffic.clone()).replies;
            for (count, bytes) in sent {
                assert_eq!(replies.next(count).await.unwrap(), bytes);
            }
            assert!(replies.buffer.capacity() <= 2 * ROOM);
            assert_eq!(traffic.total(), total);
            assert_eq!(replies.next(1).await.unwrap_err().cause, Cause::Unreachable);
        }
    }
}
