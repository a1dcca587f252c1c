//! An HTTP/2 client. With a socket per request, a herd would exceed the usual limit on open files.

use std::net::SocketAddr;

use axum::BoxError;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

#[derive(Debug, Clone)]
pub struct Client(http2::SendRequest<Empty<Bytes>>);

impl Client {
    /// Requests in flight on one connection: the least that HTTP/2 asks a server to allow.
    pub const CONCURRENCY: usize = 100;

    pub async fn connect(address: SocketAddr) -> Result<Self, BoxError> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn get(&self, path: &str) -> Result<(StatusCode, Bytes), BoxError> {
        // The host is part of the cache's key: every server gets the same, as behind a balancer.
        let request = Request::get(format!("http://localhost{path}")).body(Empty::new())?;
        let (head, body) = self.0.clone().send_request(request).await?.into_parts();
        Ok((head.status, body.collect().await?.to_bytes()))
    }
}
