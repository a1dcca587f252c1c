//! A tonic client, and what it makes of a call.

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{HeaderMap, uri::PathAndQuery};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::Message;
use tokio::task::JoinHandle;
use tonic::{Response, Streaming, body::Body, client, metadata::MetadataMap, transport::Channel};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use crate::harness::*;

pub const MISS: &str = "fwd=uri-miss";
pub const INVALIDATED: &str = "fwd=miss; detail=invalidated";
pub const WAITED: &str = "fwd=miss; collapsed";
pub const HIT: &str = "hit";
pub const SHARED_HIT: &str = "hit; detail=shared";
pub const STALE_HIT: &str = "hit; detail=stale";

#[derive(Clone)]
pub struct Client {
    pub channel: Channel,
    pub grpc: client::Grpc<Channel>,
    pub probe: Probe,
}

#[derive(Debug)]
pub struct Answer {
    /// `cache-status`, after the cache's name.
    pub via: String,
    pub result: Result<Shop, Status>,
}

impl Answer {
    pub fn code(&self) -> Code {
        self.result.as_ref().map_or_else(Status::code, |_| Code::Ok)
    }

    /// How it came, and which of the origin's calls made it.
    #[track_caller]
    pub fn source(&self) -> (&str, u64) {
        (&self.via, self.result.as_ref().unwrap().call)
    }
}

/// A response as it was sent, but for `date` and `cache-status`.
#[derive(Debug, PartialEq)]
pub struct Wire {
    pub headers: HeaderMap,
    pub ends_with_headers: bool,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

pub fn request(id: u64, metadata: &[(&'static str, &str)]) -> Request<Shop> {
    let mut request = Request::new(shop(id, ""));
    for (name, value) in metadata {
        request.metadata_mut().append(*name, value.parse().unwrap());
    }
    request
}

pub fn via(metadata: &MetadataMap) -> String {
    let status = metadata
        .get("cache-status")
        .map_or("", |status| status.to_str().unwrap());
    status.trim_start_matches("tower-cache-aside; ").to_owned()
}

pub fn framed(compressed: bool, message: &[u8]) -> Bytes {
    [
        &[compressed.into()],
        &(message.len() as u32).to_be_bytes()[..],
        message,
    ]
    .concat()
    .into()
}

pub fn plain(shop: &Shop) -> Bytes {
    framed(false, &shop.encode_to_vec())
}

impl Client {
    pub fn new(channel: Channel, probe: Probe) -> Self {
        Self {
            grpc: client::Grpc::new(channel.clone()),
            channel,
            probe,
        }
    }

    pub fn with(
        &self,
        change: impl FnOnce(client::Grpc<Channel>) -> client::Grpc<Channel>,
    ) -> Self {
        Self {
            grpc: change(self.grpc.clone()),
            ..self.clone()
        }
    }

    pub async fn get(&self, id: u64) -> Answer {
        self.call(GET, request(id, &[])).await
    }

    pub fn spawn_get(&self, id: u64) -> JoinHandle<Answer> {
        let client = self.clone();
        tokio::spawn(async move { client.get(id).await })
    }

    pub async fn call(&self, path: &'static str, request: Request<Shop>) -> Answer {
        let mut grpc = self.grpc.clone();
        grpc.ready().await.unwrap();
        let result = ends(grpc.unary(
            request,
            PathAndQuery::from_static(path),
            ProstCodec::default(),
        ))
        .await;
        Answer {
            via: via(result
                .as_ref()
                .map_or_else(Status::metadata, Response::metadata)),
            result: result.map(Response::into_inner),
        }
    }

    /// Any kind of stream; they differ only in how many messages go each way.
    pub async fn stream(
        &self,
        path: &'static str,
        messages: impl Stream<Item = Shop> + Send + 'static,
    ) -> (String, Streaming<Shop>) {
        let mut grpc = self.grpc.clone();
        grpc.ready().await.unwrap();
        let call = grpc.streaming(
            Request::new(messages),
            PathAndQuery::from_static(path),
            ProstCodec::default(),
        );
        let response = ends(call).await.unwrap();
        (via(response.metadata()), response.into_inner())
    }

    /// Calls [`GET`] with the bytes that another implementation might send.
    pub async fn send(
        &self,
        headers: &[(&'static str, &'static str)],
        pieces: impl Stream<Item = Bytes> + Send + 'static,
    ) -> (String, Wire) {
        let frames = pieces.map(|piece| Ok::<_, Status>(Frame::data(piece)));
        let request = http::Request::post(GET)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let mut request = request.body(Body::new(StreamBody::new(frames))).unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        let (head, body) = ends(self.channel.clone().oneshot(request))
            .await
            .unwrap()
            .into_parts();
        let ends_with_headers = http_body::Body::is_end_stream(&body);
        let body = ends(body.collect()).await.unwrap();
        let via = via(&MetadataMap::from_headers(head.headers.clone()));
        let mut headers = head.headers;
        headers.remove("date");
        headers.remove("cache-status");
        (
            via,
            Wire {
                headers,
                ends_with_headers,
                trailers: body.trailers().cloned(),
                body: body.to_bytes(),
            },
        )
    }
}
