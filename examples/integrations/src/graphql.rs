//! A GraphQL endpoint on async-graphql: queries are cached, a mutation invalidates them, and a
//! response with `errors` is never stored.
//!
//! ```text
//! cargo run --manifest-path examples/integrations/Cargo.toml
//! curl -i 127.0.0.1:3000/graphql --json '{"query": "{ shop(id: 0) }"}'
//! curl -i 127.0.0.1:3000/graphql --json '{"query": "mutation { addShop(name: \"Rum\") }"}'
//! ```

use std::{sync::Arc, time::Duration};

use async_graphql::{
    EmptySubscription, Object, Request, Response, Schema,
    parser::{parse_query, types::OperationType},
};
use axum::{Json, Router, extract::State, routing::post};
use http::{request, response};
use tokio::{net::TcpListener, sync::RwLock, time::sleep};
use tower_cache_aside::{Cache, CacheLayer, Directive, Policy};

type Shops = Arc<RwLock<Vec<String>>>;
type Api = Schema<Query, Mutation, EmptySubscription>;

struct Query(Shops);

#[Object]
impl Query {
    async fn shop(&self, id: usize) -> async_graphql::Result<String> {
        sleep(Duration::from_millis(200)).await; // a slow database
        Ok(self.0.read().await.get(id).ok_or("no such shop")?.clone())
    }
}

struct Mutation(Shops);

#[Object]
impl Mutation {
    async fn add_shop(&self, name: String) -> usize {
        let mut shops = self.0.write().await;
        shops.push(name);
        shops.len() - 1
    }
}

/// Whether the operation that would run is a query. Only a parser can tell: a document may hold
/// several operations, and the word `mutation` in a comment or a string.
fn is_query(_: &request::Parts, body: &[u8]) -> bool {
    let Ok(request) = serde_json::from_slice::<Request>(body) else {
        return false;
    };
    let Ok(document) = parse_query(&request.query) else {
        return false;
    };
    let chosen = request.operation_name.as_deref();
    (document.operations.iter())
        .filter(|(name, _)| chosen.is_none() || chosen == name.map(|name| name.as_str()))
        .all(|(_, operation)| operation.node.ty == OperationType::Query)
}

/// GraphQL reports failures inside a 200. Those who waited share one, and nothing is stored.
fn classify(_: &response::Parts, body: &[u8]) -> Directive {
    match serde_json::from_slice::<serde_json::Value>(body) {
        Ok(response) if response.get("errors").is_none() => Directive::new(),
        _ => Directive::new().failed(),
    }
}

async fn execute(State(api): State<Api>, Json(request): Json<Request>) -> Json<Response> {
    Json(api.execute(request).await)
}

fn app() -> Router {
    let shops = Shops::new(RwLock::new(vec!["Tea".into()]));
    let api = Schema::new(Query(shops.clone()), Mutation(shops), EmptySubscription);
    let policy = Policy::mutex(Duration::from_secs(60));
    Router::new()
        .route("/graphql", post(execute))
        .route_layer(CacheLayer::queries(&Cache::memory(), policy, is_query).classify(classify))
        .with_state(api)
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("http://{}/graphql", listener.local_addr()?);
    axum::serve(listener, app()).await
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn queries_are_cached_and_mutations_and_errors_are_not() {
        let app = app();
        let ask = async |body: Value| {
            let request =
                http::Request::post("/graphql").header("content-type", "application/json");
            let response = app.clone().oneshot(request.body(body.to_string()).unwrap());
            let response = response.await.unwrap();
            let status = response.headers()["cache-status"].to_str().unwrap();
            status.replace("tower-cache-aside; ", "")
        };
        let both = r#"query Get { shop(id: 0) } mutation Add { addShop(name: "Rum") }"#;
        let [get, add] = ["Get", "Add"].map(|name| json!({"query": both, "operationName": name}));
        let missing = json!({"query": "{ shop(id: 9) }"});

        assert_eq!(ask(get.clone()).await, "fwd=uri-miss");
        for _ in 0..2 {
            assert_eq!(ask(missing.clone()).await, "fwd=uri-miss; detail=status");
            assert_eq!(ask(get.clone()).await, "hit");
        }
        for _ in 0..2 {
            assert_eq!(ask(add.clone()).await, "fwd=method");
        }
        assert_eq!(ask(get).await, "fwd=miss; detail=invalidated");
    }
}
