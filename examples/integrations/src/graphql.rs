//! A GraphQL endpoint on async-graphql: queries are cached, a mutation or a change to one of their
//! rows invalidates them, and a response with `errors` is never stored.
//!
//! ```text
//! cargo run --manifest-path examples/integrations/Cargo.toml
//! curl -i 127.0.0.1:3000/graphql --json '{"query": "{ shop(id: 0) }"}'
//! curl -i 127.0.0.1:3000/graphql --json '{"query": "mutation { addShop(name: \"Rum\") }"}'
//! ```

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_graphql::{
    Context, EmptySubscription, Error, Object, Request, Response, Result, Schema,
    dataloader::{DataLoader, Loader},
    parser::{parse_query, types::OperationType},
};
use axum::{Json, Router, extract::State, routing::post};
use http::{request, response};
use tokio::{net::TcpListener, sync::RwLock, time::sleep};
use tower_cache_aside::{Cache, CacheLayer, Directive, InCurrentFill, Policy, Values};

const POLICY: Policy = Policy::mutex(Duration::from_secs(60));

type Api = Schema<Query, Mutation, EmptySubscription>;

/// A table, and its cached rows.
#[derive(Clone)]
struct Shops {
    table: Arc<RwLock<Vec<String>>>,
    rows: Values<usize, String, Error>,
}

impl Shops {
    fn new(cache: &Cache) -> Self {
        Self {
            table: Arc::new(RwLock::new(vec!["Tea".into()])),
            rows: cache.values("shop", POLICY),
        }
    }
}

impl Loader<usize> for Shops {
    type Value = String;
    type Error = Error;

    async fn load(&self, ids: &[usize]) -> Result<HashMap<usize, String>> {
        let select = |ids: Vec<usize>| async move {
            sleep(Duration::from_millis(200)).await; // a slow database
            let table = self.table.read().await;
            let row = |id: usize| Some((id, table.get(id)?.clone()));
            Ok(Vec::from_iter(ids.into_iter().filter_map(row)))
        };
        self.rows.get_many(ids.to_vec(), select).await
    }
}

struct Query;

#[Object]
impl Query {
    async fn shop(&self, context: &Context<'_>, id: usize) -> Result<String> {
        let shops = context.data::<DataLoader<Shops>>()?;
        Ok(shops.load_one(id).await?.ok_or("no such shop")?)
    }
}

struct Mutation(Shops);

#[Object]
impl Mutation {
    async fn add_shop(&self, name: String) -> Result<usize> {
        let id = {
            let mut table = self.0.table.write().await;
            table.push(name);
            table.len() - 1
        };
        // Its absence may be cached.
        self.0.rows.invalidate(id).await?;
        Ok(id)
    }
}

/// Whether the operation that would run is a query. Only a parser can tell: a document may hold
/// several operations, and the word `mutation` in a comment or a string.
///
/// What does not parse will not run, so it gives `None` and invalidates nothing.
fn is_query(_: &request::Parts, body: &[u8]) -> Option<bool> {
    let request: Request = serde_json::from_slice(body).ok()?;
    let document = parse_query(&request.query).ok()?;
    let chosen = request.operation_name.as_deref();
    let mut operations = (document.operations.iter())
        .filter(|(name, _)| chosen.is_none() || chosen == name.map(|name| name.as_str()));
    Some(operations.all(|(_, operation)| operation.node.ty == OperationType::Query))
}

/// GraphQL reports failures inside a 200. Those who waited share one, and nothing is stored.
fn classify(_: &response::Parts, body: &[u8]) -> Directive {
    match serde_json::from_slice::<serde_json::Value>(body) {
        Ok(response) if response.get("errors").is_none() => Directive::new(),
        _ => Directive::new().failed(),
    }
}

/// Each request has a `DataLoader` of its own, which works in that request's fill. So the response
/// inherits the keys of its rows, and ends with them. A shared one would tell only the first
/// request of each batch.
async fn execute(
    State((api, shops)): State<(Api, Shops)>,
    Json(request): Json<Request>,
) -> Json<Response> {
    let loader = DataLoader::new(shops, |batch| tokio::spawn(batch.in_current_fill()));
    Json(api.execute(request.data(loader)).await)
}

fn app(cache: &Cache, shops: Shops) -> Router {
    let api = Schema::new(Query, Mutation(shops.clone()), EmptySubscription);
    Router::new()
        .route("/graphql", post(execute))
        .route_layer(CacheLayer::queries_or_pass(cache, POLICY, is_query).classify(classify))
        .with_state((api, shops))
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("http://{}/graphql", listener.local_addr()?);
    let cache = Cache::memory();
    axum::serve(listener, app(&cache, Shops::new(&cache))).await
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tower::ServiceExt;

    use super::*;

    /// Gives the response's `Cache-Status` and its body.
    async fn ask(app: &Router, body: &Value) -> (String, Value) {
        let request = http::Request::post("/graphql").header("content-type", "application/json");
        let response = app.clone().oneshot(request.body(body.to_string()).unwrap());
        let (head, body) = response.await.unwrap().into_parts();
        let status = head.headers["cache-status"].to_str().unwrap();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let body = serde_json::from_slice(&body).unwrap();
        (status.replace("tower-cache-aside; ", ""), body)
    }

    #[tokio::test]
    async fn queries_are_cached_and_only_a_mutation_ends_them() {
        let cache = Cache::memory();
        let app = app(&cache, Shops::new(&cache));
        let both = r#"query Get { shop(id: 0) } mutation Add { addShop(name: "Rum") }"#;
        let [get, add] = ["Get", "Add"].map(|name| json!({"query": both, "operationName": name}));
        let missing = json!({"query": "{ shop(id: 9) }"});
        let typo = json!({"query": "{ shop(id: 0 }"});
        let hash = json!({"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "ab"}}});

        for (request, status) in [
            (&get, "fwd=uri-miss"),
            (&missing, "fwd=uri-miss; detail=status"),
            (&missing, "fwd=uri-miss; detail=status"),
            (&typo, "fwd=method"),
            (&hash, "fwd=method"),
            (&get, "hit"),
            (&add, "fwd=method"),
            (&add, "fwd=method"),
            (&get, "fwd=miss; detail=invalidated"),
        ] {
            assert_eq!(ask(&app, request).await.0, status, "{request}");
        }
    }

    #[tokio::test]
    async fn every_response_ends_with_its_row_though_they_loaded_it_together() {
        let cache = Cache::memory();
        let shops = Shops::new(&cache);
        let app = app(&cache, shops.clone());
        let [a, b] =
            ["a", "b"].map(|alias| json!({"query": format!("{{ {alias}: shop(id: 0) }}")}));
        tokio::join!(ask(&app, &a), ask(&app, &b));
        for query in [&a, &b] {
            assert_eq!(ask(&app, query).await.0, "hit");
        }

        shops.table.write().await[0] = "Rum".into();
        shops.rows.invalidate(0).await.unwrap();
        assert_eq!(ask(&app, &a).await.1, json!({"data": {"a": "Rum"}}));
        assert_eq!(ask(&app, &b).await.1, json!({"data": {"b": "Rum"}}));
    }
}
