//! The service. Reading knows nothing of the cache; writing invalidates.

use futures_util::{StreamExt, stream};
use tonic::{Request, Response, Status, codegen::BoxStream};
use tower_cache_aside::Cache;

use crate::{
    common::db::{self, Db, shop_tag},
    proto::{GetShop, ListShops, Shop, shops_server::Shops},
};

#[derive(Debug)]
pub struct ShopService {
    pub db: Db,
    pub cache: Cache,
}

#[tonic::async_trait]
impl Shops for ShopService {
    async fn get(&self, request: Request<GetShop>) -> Result<Response<Shop>, Status> {
        let shop = self.db.shop(request.get_ref().id).await;
        found(shop.map_err(internal)?)
    }

    async fn update(&self, request: Request<Shop>) -> Result<Response<Shop>, Status> {
        let Shop { id, name } = request.into_inner();
        let shop = self.db.update_shop(id, name).await.map_err(internal)?;
        // The row is saved either way, and the cache replays the invalidation when Redis is back.
        if let Err(error) = self.cache.invalidate_tag(shop_tag(id)).await {
            tracing::warn!(%error, "other processes may serve the old shop for a while");
        }
        found(shop)
    }

    type ListStream = BoxStream<Shop>;

    async fn list(&self, request: Request<ListShops>) -> Result<Response<BoxStream<Shop>>, Status> {
        let shops = self.db.newest_shops(request.get_ref().limit).await;
        let shops = stream::iter(shops.map_err(internal)?).map(Shop::from);
        Ok(Response::new(shops.map(Ok).boxed()))
    }
}

fn found(shop: Option<db::Shop>) -> Result<Response<Shop>, Status> {
    let shop = shop.ok_or_else(|| Status::not_found("no such shop"))?;
    Ok(Response::new(shop.into()))
}

fn internal(error: rusqlite::Error) -> Status {
    tracing::error!(%error, "a query failed");
    Status::internal("a query failed")
}

impl From<db::Shop> for Shop {
    fn from(db::Shop { id, name }: db::Shop) -> Self {
        Self { id, name }
    }
}
