//! An HTTP origin whose answer a test sets, behind a layer.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::body::{Body, to_bytes};
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_cache_aside::CacheLayer;

use crate::fleet::{ScriptedOrigin, ends};

type Page = Arc<dyn Fn(&Request<Body>) -> Response<Body> + Send + Sync>;

#[derive(Clone)]
pub struct Site {
    pub origin: ScriptedOrigin,
    page: Arc<Mutex<Page>>,
}

impl Site {
    pub fn showing(text: &'static str) -> Self {
        let site = Self {
            origin: ScriptedOrigin::new([()]),
            page: Arc::new(Mutex::new(Arc::new(|_| Response::default()))),
        };
        site.show(text);
        site
    }

    /// Every page has the tag `shops`.
    pub fn show(&self, text: &'static str) {
        self.answer(move |_| page(&[("cache-tag", "shops")], text));
    }

    pub fn answer(&self, page: impl Fn(&Request<Body>) -> Response<Body> + Send + Sync + 'static) {
        *self.page.lock().unwrap() = Arc::new(page);
    }

    pub async fn get(&self, layer: &CacheLayer, path: &str) -> String {
        self.send(layer, path, &[]).await.into_body()
    }

    pub async fn send(
        &self,
        layer: &CacheLayer,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Response<String> {
        let site = self.clone();
        // The page is read when the origin is let go on, not when it is called.
        let origin = service_fn(move |request: Request<Body>| {
            let (call, page) = (site.origin.begin(()), site.page.clone());
            async move {
                call.end().await;
                let page = page.lock().unwrap().clone();
                Ok::<_, Infallible>(page(&request))
            }
        });
        let request = headers
            .iter()
            .fold(Request::get(path), |it, &(name, value)| {
                it.header(name, value)
            });
        let response = layer
            .layer(origin)
            .oneshot(request.body(Body::empty()).unwrap());
        let (head, body) = ends(response).await.unwrap().into_parts();
        let body = to_bytes(Body::new(body), usize::MAX).await.unwrap();
        Response::from_parts(head, String::from_utf8(body.into()).unwrap())
    }
}

pub fn page(headers: &[(&str, &str)], body: impl Into<Body>) -> Response<Body> {
    let response = headers
        .iter()
        .fold(Response::builder(), |it, &(name, value)| {
            it.header(name, value)
        });
    response.body(body.into()).unwrap()
}
