//! Forwards a request to the origin, streaming both ways.

use std::convert::Infallible;

use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{CONNECTION, HOST, TE},
    uri::{Authority, Scheme},
};
use http_body_util::{Either, Empty};
use hyper::body::{Bytes, Incoming};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tower::BoxError;

#[derive(Clone)]
pub struct Upstream {
    authority: Authority,
    client: Client<HttpConnector, Incoming>,
}

impl Upstream {
    pub fn new(url: &str) -> Result<Self, &'static str> {
        let url = url.trim().parse::<Uri>().ok();
        let url = url.filter(|url| {
            url.scheme() == Some(&Scheme::HTTP) && url.path() == "/" && url.query().is_none()
        });
        let authority = url
            .and_then(|url| url.into_parts().authority)
            .ok_or("--upstream must be http://host:port")?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Ok(Self {
            authority,
            client: Client::builder(TokioExecutor::new()).build(connector),
        })
    }

    pub async fn forward(
        self,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Incoming, Empty<Bytes>>>, Infallible> {
        Ok(match self.send(request).await {
            Ok(response) => response.map(Either::Left),
            Err(error) => {
                tracing::warn!("the upstream failed: {error}");
                let mut response = Response::new(Either::Right(Empty::new()));
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                response
            }
        })
    }

    async fn send(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>, BoxError> {
        let mut target = std::mem::take(request.uri_mut()).into_parts();
        // HTTP/2 has the host in the URI.
        if let Some(host) = target.authority.replace(self.authority.clone()) {
            request
                .headers_mut()
                .entry(HOST)
                .or_insert(host.as_str().try_into()?);
        }
        target.scheme = Some(Scheme::HTTP);
        *request.uri_mut() = Uri::from_parts(target)?;
        *request.version_mut() = Version::HTTP_11;
        remove_hop_by_hop(request.headers_mut());
        // A stored response is for clients that take trailers too.
        request
            .headers_mut()
            .insert(TE, HeaderValue::from_static("trailers"));

        let mut response = self.client.request(request).await?;
        *response.version_mut() = Version::HTTP_11;
        remove_hop_by_hop(response.headers_mut());
        Ok(response)
    }
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lines: Vec<_> = headers.get_all(CONNECTION).iter().cloned().collect();
    let named = lines
        .iter()
        .filter_map(|line| line.to_str().ok())
        .flat_map(|line| line.split(','));
    for name in named.map(str::trim).chain([
        "connection",
        "keep-alive",
        "proxy-connection",
        "transfer-encoding",
        "upgrade",
    ]) {
        headers.remove(name);
    }
}
