//! Unary gRPC, on top of HTTP's fill.

mod message;
mod method;
mod protocol;
mod serve;

use std::{collections::HashMap, fmt, sync::Arc};

pub use self::method::GrpcMethod;
pub(crate) use self::serve::call;
use crate::http::{CommonOptions, MAX_REQUEST};

/// The protocol of [`CacheLayer::grpc`](crate::CacheLayer::grpc): tonic servers and services.
///
/// Needs the feature `tonic`.
#[derive(Clone)]
pub struct Grpc {
    pub(crate) common: CommonOptions,
    pub(crate) max_request: usize,
    methods: HashMap<String, Arc<GrpcMethod>, foldhash::fast::RandomState>,
}

impl Grpc {
    pub(crate) fn new() -> Self {
        Self {
            common: CommonOptions::default(),
            max_request: MAX_REQUEST,
            methods: HashMap::default(),
        }
    }

    pub(crate) fn add(&mut self, method: GrpcMethod) {
        self.methods.insert(method.path.clone(), Arc::new(method));
    }
}

impl fmt::Debug for Grpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Grpc")
            .field("methods", &self.methods.keys())
            .finish_non_exhaustive()
    }
}
