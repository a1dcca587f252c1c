//! The scripted origin as a tonic service, as generated code would have it.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use http_body_util::{BodyExt, Full};
use tonic::{
    Code, Request, Response, Status, Streaming,
    body::Body,
    codec::CompressionEncoding::Gzip,
    metadata::{MetadataMap, MetadataValue},
    server::{Grpc, NamedService},
};
use tonic_prost::ProstCodec;
use tower::{Service, service_fn};

use crate::support::ScriptedOrigin;

pub const GET: &str = "/test.Shops/Get";
/// Unary, like [`GET`].
pub const FIND: &str = "/test.Shops/Find";
/// Streams `id` replies, and ends once the origin is open.
pub const WATCH: &str = "/test.Shops/Watch";
/// Answers a stream with its notes joined.
pub const JOIN: &str = "/test.Shops/Join";
/// Answers each message of a stream.
pub const ECHO: &str = "/test.Shops/Echo";

#[derive(Clone, PartialEq, prost::Message)]
pub struct Shop {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub note: String,
    /// In a reply, which of the origin's calls made it, from 1.
    #[prost(uint64, tag = "3")]
    pub call: u64,
}

pub fn shop(id: u64, note: &str) -> Shop {
    Shop {
        id,
        note: note.into(),
        call: 0,
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub enum Ending {
    #[default]
    Ok,
    Edited(fn(&mut Response<Shop>)),
    /// Only `OK` comes with a message.
    InHeaders(Code),
    InTrailers(Code),
}

pub type Origin = ScriptedOrigin<Ending, MetadataMap>;

impl Origin {
    pub fn end_with(&self, ending: Ending) {
        self.switch_to([ending]);
    }

    pub fn last_metadata(&self) -> MetadataMap {
        self.last_seen()
    }

    async fn answer(&self, request: http::Request<Body>) -> http::Response<Body> {
        let running = self.begin(MetadataMap::from_headers(request.headers().clone()));
        let (call, ending) = (running.number, running.reply);
        let reply = move |asked: Shop| Shop { call, ..asked };
        let mut grpc = Grpc::new(ProstCodec::<Shop, Shop>::default())
            .accept_compressed(Gzip)
            .send_compressed(Gzip);

        match (request.uri().path(), ending) {
            (ECHO, _) => {
                let echo = |asked: Request<Streaming<Shop>>| async move {
                    Ok(Response::new(asked.into_inner().map_ok(reply)))
                };
                grpc.streaming(service_fn(echo), request).await
            }
            (JOIN, _) => {
                let join = |asked: Request<Streaming<Shop>>| async move {
                    let notes: String = asked
                        .into_inner()
                        .map_ok(|shop| shop.note)
                        .try_collect()
                        .await?;
                    Ok(Response::new(reply(shop(0, &notes))))
                };
                grpc.client_streaming(service_fn(join), request).await
            }
            (WATCH, _) => {
                let watch = |asked: Request<Shop>| async move {
                    let replies = (0..asked.get_ref().id).map(move |id| Ok(reply(shop(id, ""))));
                    let origin = self.clone();
                    let end = async move {
                        origin.until_open().await;
                        Err(status(if let Ending::InTrailers(code) = ending {
                            code
                        } else {
                            Code::Ok
                        }))
                    };
                    Ok(Response::new(
                        stream::iter(replies).chain(stream::once(end)),
                    ))
                };
                grpc.server_streaming(service_fn(watch), request).await
            }
            // A unary handler of tonic cannot choose its trailers, but on the wire this is unary.
            (_, Ending::InTrailers(code)) => {
                let late = |asked: Request<Shop>| async move {
                    self.until_open().await;
                    let message = (code == Code::Ok).then(|| Ok(reply(asked.into_inner())));
                    Ok(response(stream::iter(
                        message.into_iter().chain([Err(status(code))]),
                    )))
                };
                grpc.server_streaming(service_fn(late), request).await
            }
            _ => {
                let unary = |asked: Request<Shop>| async move {
                    self.until_open().await;
                    let mut response = response(reply(asked.into_inner()));
                    match ending {
                        Ending::InHeaders(code) if code != Code::Ok => return Err(status(code)),
                        Ending::Edited(edit) => edit(&mut response),
                        _ => {}
                    }
                    Ok(response)
                };
                let response = grpc.unary(service_fn(unary), request).await;
                match ending {
                    Ending::InHeaders(Code::Ok) => trailers_to_headers(response).await,
                    _ => response,
                }
            }
        }
    }
}

fn metadata(place: &'static str) -> MetadataMap {
    let mut metadata = MetadataMap::new();
    metadata.append("x-place", MetadataValue::from_static(place));
    metadata.append(
        "x-place",
        MetadataValue::from_static("once more, with a comma"),
    );
    metadata.insert_bin("x-bytes-bin", MetadataValue::from_bytes(&[0, 255, 10]));
    metadata
}

fn response<T>(message: T) -> Response<T> {
    Response::from_parts(metadata("head"), message, Default::default())
}

fn status(code: Code) -> Status {
    Status::with_details_and_metadata(
        code,
        "100% café",
        vec![0, 1, 254].into(),
        metadata("status"),
    )
}

async fn trailers_to_headers(response: http::Response<Body>) -> http::Response<Body> {
    let (mut head, body) = response.into_parts();
    let body = body.collect().await.unwrap();
    head.headers.extend(body.trailers().unwrap().clone());
    http::Response::from_parts(head, Body::new(Full::new(body.to_bytes())))
}

impl Service<http::Request<Body>> for Origin {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let origin = self.clone();
        Box::pin(async move { Ok(origin.answer(request).await) })
    }
}

impl NamedService for Origin {
    const NAME: &'static str = "test.Shops";
}
