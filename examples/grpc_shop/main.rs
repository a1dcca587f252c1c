//! A tonic server on the shop's database with one cached method, and a client that tries it.
//!
//! ```text
//! cargo run --example grpc_shop --features tonic [-- --redis redis://127.0.0.1]
//! ```

mod client;
#[path = "../common/mod.rs"]
mod common;
mod proto;
mod service;

use std::time::Duration;

use clap::Parser;
use tonic::transport::{Server, server::TcpIncoming};
use tower::BoxError;
use tower_cache_aside::{CacheLayer, GrpcMethod, Policy};

use crate::{
    common::{
        Options,
        db::{Db, shop_tag},
    },
    proto::{GetShop, shops_server::ShopsServer},
    service::ShopService,
};

/// A cached tonic server, and a client that tries it.
#[derive(Debug, Parser)]
struct Args {
    #[command(flatten)]
    options: Options,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Args { options } = Args::parse();
    common::log_to_stderr();

    let db = Db::in_memory(options.delay)?;
    let cache = options.cache("grpc_shop")?;
    // The database is new, but Redis may remember the last run.
    cache.clear().await?;

    // Only the listed method is cached. Its key and tag come from the decoded message, since equal
    // messages need not have equal bytes and `Update` knows only the id.
    let get = GrpcMethod::new("/shop.Shops/Get")
        .key(|request: &GetShop| request.id.to_string())
        .tags(|request: &GetShop| [shop_tag(request.id)]);
    let layer = CacheLayer::grpc(&cache, Policy::mutex(Duration::from_secs(60))).method(get);

    let service = ShopsServer::new(ShopService {
        db: db.clone(),
        cache: cache.clone(),
    });
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
    let address = incoming.local_addr()?;
    let server = Server::builder()
        .layer(layer)
        .serve_with_incoming(service, incoming);

    tokio::select! {
        result = server => result?,
        result = client::run(address, &db) => result?,
    }
    cache.shutdown().await;
    Ok(())
}
