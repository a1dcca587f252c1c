//! One way to ask for rows, through each protocol.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, service_fn};

use crate::{Cache, CacheLayer, LoadError, Overloaded, Policy, ResponseBody};

pub(super) type Id = u32;

/// Runs one query for some rows. A row is its own id.
pub(super) type Origin = Arc<dyn Fn(Vec<Id>) -> BoxFuture<'static, Answer> + Send + Sync>;

pub(super) type Answer = Result<(), Failure>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Failure {
    /// The origin said that it is busy.
    Refused,
    Shed,
    TimedOut,
}

impl From<Overloaded> for Failure {
    fn from(_: Overloaded) -> Self {
        Self::Shed
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Http,
    Grpc,
    Keyed,
    Loader,
    Values,
    Batch,
}

impl Protocol {
    pub const ALL: [Self; 6] = {
        use Protocol::*;
        [Http, Grpc, Keyed, Loader, Values, Batch]
    };
}

/// Asks one route of one cache. Only a batch asks for more than its first id.
#[derive(Clone)]
pub(super) struct Client(Origin);

impl Client {
    pub fn new(
        protocol: Protocol,
        cache: &Cache,
        policy: Policy,
        route: &'static str,
        origin: Origin,
    ) -> Self {
        let route = Route {
            cache: cache.clone(),
            policy,
            name: route,
            origin,
        };
        Self(match protocol {
            Protocol::Http => route.http(),
            Protocol::Grpc => route.grpc(),
            Protocol::Keyed => route.keyed(),
            Protocol::Loader => route.loader(),
            Protocol::Values => route.values(),
            Protocol::Batch => route.batch(),
        })
    }

    pub fn ask(&self, ids: Vec<Id>) -> BoxFuture<'static, Answer> {
        (self.0)(ids)
    }

    /// Asks, and hangs up after `patience`.
    pub fn ask_within(&self, ids: Vec<Id>, patience: Duration) -> BoxFuture<'static, Answer> {
        let answer = tokio::time::timeout(patience, self.ask(ids));
        (answer.map(|answer| answer.unwrap_or(Err(Failure::TimedOut)))).boxed()
    }
}

struct Route {
    cache: Cache,
    policy: Policy,
    name: &'static str,
    origin: Origin,
}

fn row(origin: &Origin, id: Id) -> impl Future<Output = Result<Option<Id>, Failure>> + use<> {
    let origin = origin.clone();
    async move { origin(vec![id]).await.map(|()| Some(id)) }
}

/// The id as a body, which is one gRPC frame too.
fn message(id: Id) -> Bytes {
    [&[0, 0, 0, 0, 4][..], &id.to_be_bytes()].concat().into()
}

async fn read(id: Id, response: Response<ResponseBody>) -> Answer {
    if response.extensions().get::<Overloaded>().is_some() {
        return Err(Failure::Shed);
    }
    let body = response.into_body().collect().await.unwrap().to_bytes();
    if body.is_empty() {
        return Err(Failure::Refused);
    }
    assert_eq!(body, message(id));
    Ok(())
}

fn check(id: Id, loaded: Result<Option<Id>, LoadError<Failure>>) -> Answer {
    match loaded {
        Ok(row) => assert_eq!(row, Some(id)),
        Err(LoadError::Origin(failure)) => return Err(failure),
        Err(LoadError::Overloaded) => return Err(Failure::Shed),
    }
    Ok(())
}

impl Route {
    fn http(self) -> Origin {
        let handler = service_fn(move |request: Request<Full<Bytes>>| {
            let id = *request.extensions().get().unwrap();
            row(&self.origin, id).map(move |row| match row {
                Ok(_) => Response::builder().body(Full::new(message(id))),
                Err(_) => Response::builder()
                    .status(StatusCode::TOO_MANY_REQUESTS)
                    .body(Full::default()),
            })
        });
        let service = CacheLayer::new(&self.cache, self.policy).layer(handler);
        Arc::new(move |ids| {
            let (id, mut service) = (ids[0], service.clone());
            let request = Request::get(format!("/{}/{id}", self.name)).extension(id);
            let response = service.call(request.body(Full::default()).unwrap());
            async move { read(id, response.await.unwrap()).await }.boxed()
        })
    }

    fn grpc(self) -> Origin {
        let handler = service_fn(move |request: Request<tonic::body::Body>| {
            let id = *request.extensions().get().unwrap();
            row(&self.origin, id).map(move |row| {
                let (body, code) = row.map_or((Bytes::new(), 8), |_| (message(id), 0));
                let status = (http::HeaderName::from_static("grpc-status"), code.into());
                let trailers = Ok::<_, Infallible>(HeaderMap::from_iter([status]));
                Response::builder()
                    .header("content-type", "application/grpc")
                    .body(Full::new(body).with_trailers(std::future::ready(Some(trailers))))
            })
        });
        let method = format!("/shop.Shop/{}", self.name);
        let layer = CacheLayer::grpc(&self.cache, self.policy).method(method.as_str());
        let service = layer.layer(handler);
        Arc::new(move |ids| {
            let (id, mut service) = (ids[0], service.clone());
            let request = Request::post(&method)
                .header("content-type", "application/grpc")
                .extension(id);
            let response = service.call(request.body(Full::new(message(id))).unwrap());
            async move { read(id, response.await.unwrap()).await }.boxed()
        })
    }

    fn keyed(self) -> Origin {
        let key = move |id: &Id| format!("{}:{id}", self.name);
        let layer = CacheLayer::keyed(&self.cache, self.policy, key).name(self.name);
        let service = layer.layer(service_fn(move |id| row(&self.origin, id)));
        Arc::new(move |ids| {
            let loaded = service.clone().call(ids[0]);
            loaded.map(move |loaded| check(ids[0], loaded)).boxed()
        })
    }

    fn loader(self) -> Origin {
        Arc::new(move |ids| {
            let (id, cache) = (ids[0], self.cache.clone());
            let (key, load) = (format!("{}:{id}", self.name), row(&self.origin, id));
            async move { check(id, cache.get_or_load(key, self.policy, || load).await) }.boxed()
        })
    }

    fn values(self) -> Origin {
        let values = self.cache.values::<Id, Id, Failure>(self.name, self.policy);
        Arc::new(move |ids| {
            let (id, values, load) = (ids[0], values.clone(), row(&self.origin, ids[0]));
            async move { check(id, Ok(values.get(id, load).await?)) }.boxed()
        })
    }

    fn batch(self) -> Origin {
        let values = self.cache.values::<Id, Id, Failure>(self.name, self.policy);
        Arc::new(move |ids| {
            let (values, origin) = (values.clone(), self.origin.clone());
            let load = move |ids: Vec<Id>| {
                let rows = Vec::from_iter(ids.iter().map(|&id| (id, id)));
                origin(ids).map(|answer| answer.map(|()| rows))
            };
            async move {
                let rows = values.get_many(ids.clone(), load).await?;
                assert!(ids.iter().all(|id| rows.get(id) == Some(id)));
                Ok(())
            }
            .boxed()
        })
    }
}
