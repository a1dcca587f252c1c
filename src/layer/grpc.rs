//! The options of the gRPC layer.

use super::{CacheLayer, common_options, queries::ReadsRequests};
use crate::{
    cache::Cache,
    grpc::{Grpc, GrpcMethod},
    http::CommonOptions,
    policy::Policy,
};

impl CacheLayer<Grpc> {
    /// Caches the unary methods listed with [`method`](Self::method), for tonic's `Server::layer`
    /// or around one generated service. Everything else passes through unread.
    ///
    /// The key is the method, the message and its encodings. `OK` is a value and `NOT_FOUND` is
    /// absence. A hit skips every interceptor inside the layer, including a service's own.
    ///
    /// Needs the feature `tonic`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_cache_aside::{Cache, CacheLayer, Policy};
    /// # let (cache, policy) = (Cache::memory(), Policy::mutex(Duration::from_secs(60)));
    /// let server = tonic::transport::Server::builder()
    ///     .layer(CacheLayer::grpc(&cache, policy).method("/shop.Shops/Get"));
    /// ```
    pub fn grpc(cache: &Cache, policy: Policy) -> Self {
        Self::bind(cache, policy, "grpc", Grpc::new())
    }

    /// Lists a unary method, by its path or as a [`GrpcMethod`].
    pub fn method(self, method: impl Into<GrpcMethod>) -> Self {
        self.with(|grpc| grpc.add(method.into()))
    }

    common_options!();

    fn with_common(self, change: impl FnOnce(&mut CommonOptions)) -> Self {
        self.with(|grpc| change(&mut grpc.common))
    }
}

impl ReadsRequests for Grpc {
    fn set_max_request(&mut self, bytes: usize) {
        self.max_request = bytes;
    }
}
