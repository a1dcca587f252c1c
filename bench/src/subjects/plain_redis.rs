//! Cache-aside by hand on redis-rs, with no HTTP and no lock: the baseline for work in Redis.

use anyhow::Result;
use bytes::Bytes;
use redis::AsyncCommands;

use super::TTL;
use super::client::Client;
use super::contender::Contender;
use super::origin::Origin;
use crate::system::redis::connect;

pub async fn contender(name: &'static str, url: &str, origin: Origin) -> Result<Contender> {
    Ok(on(connect(url).await?, name, origin))
}

pub fn on(
    connection: impl AsyncCommands + Clone + 'static,
    name: &'static str,
    origin: Origin,
) -> Contender {
    Contender::new(name, origin, Plain { connection, origin })
}

#[derive(Clone)]
struct Plain<C> {
    connection: C,
    origin: Origin,
}

impl<C: AsyncCommands + Clone + 'static> Client for Plain<C> {
    async fn get(&mut self, id: u64) -> Bytes {
        let key = format!("plain:{id}");
        let found: Option<Vec<u8>> = self.connection.get(&key).await.expect("a GET");
        if let Some(body) = found {
            return body.into();
        }
        self.origin.count();
        let body = self.origin.body();
        let () = self
            .connection
            .set_ex(key, &body[..], TTL.as_secs())
            .await
            .expect("a SET");
        body.clone()
    }
}
