//! One cached method, and the hooks on its request message.

use std::{fmt, sync::Arc};

use prost::Message;

use crate::{
    guard::{Guard, fingerprint},
    policy::Policy,
    spelling,
    store::bitmap::Fingerprint,
};

/// Takes an encoded message, and gives `None` if it does not decode.
type Hook<T> = Arc<dyn Fn(&[u8]) -> Option<T> + Send + Sync>;

/// A unary method for [`CacheLayer::method`](crate::CacheLayer::method), with what is particular
/// to it.
///
/// The hooks get the decoded request. One that does not decode as their type, or that is
/// compressed with anything but gzip or deflate, goes past the cache.
///
/// Needs the feature `tonic`.
///
/// ```
/// # use std::time::Duration;
/// # use tower_cache_aside::{GrpcMethod, Policy};
/// # #[derive(prost::Message)] struct GetShop { #[prost(uint64, tag = "1")] id: u64 }
/// let get = GrpcMethod::new("/shop.Shops/Get")
///     .policy(Policy::mutex(Duration::from_secs(60)))
///     .key(|request: &GetShop| format!("shop:{}", request.id))
///     .tags(|_: &GetShop| ["shops"]);
/// ```
#[derive(Clone)]
#[must_use]
pub struct GrpcMethod {
    pub(super) path: String,
    pub(super) policy: Option<Policy>,
    pub(super) key: Option<Hook<String>>,
    pub(super) tags: Option<Hook<Vec<String>>>,
    pub(super) guard: Option<(Guard, Hook<Option<Fingerprint>>)>,
}

impl GrpcMethod {
    /// `path` is `/package.Service/Method`; the first slash may be left out. Protobuf's own
    /// `package.Service.Method` does too.
    pub fn new(path: &str) -> Self {
        let name = path.trim().trim_matches('/');
        let path = spelling::dotted_method(name).unwrap_or_else(|| format!("/{name}"));
        Self {
            path,
            policy: None,
            key: None,
            tags: None,
            guard: None,
        }
    }

    /// A policy in place of the layer's.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.policy = Some(policy);
        self
    }

    /// Keys a request by this text in place of its bytes, which protobuf can spell in many ways.
    /// It must hold every field that shapes the response.
    /// [`Cache::invalidate_key`](crate::Cache::invalidate_key) takes the same text.
    pub fn key<M: Message + Default + 'static>(
        mut self,
        key: impl Fn(&M) -> String + Send + Sync + 'static,
    ) -> Self {
        self.key = Some(Arc::new(decoding(key)));
        self
    }

    /// Tags the response by its request.
    pub fn tags<M, T>(mut self, tags: impl Fn(&M) -> T + Send + Sync + 'static) -> Self
    where
        M: Message + Default + 'static,
        T: IntoIterator<Item: Into<String>>,
    {
        self.tags = Some(Arc::new(decoding(move |message| {
            tags(message).into_iter().map(Into::into).collect()
        })));
        self
    }

    /// Answers `NOT_FOUND` for an id that `guard` rejects. A request without an id is admitted.
    pub fn guard<M, I>(
        mut self,
        guard: &Guard,
        id: impl Fn(&M) -> Option<I> + Send + Sync + 'static,
    ) -> Self
    where
        M: Message + Default + 'static,
        I: fmt::Display + 'static,
    {
        let id = decoding(move |message| id(message).map(fingerprint));
        self.guard = Some((guard.clone(), Arc::new(id)));
        self
    }
}

fn decoding<M: Message + Default + 'static, T>(
    hook: impl Fn(&M) -> T,
) -> impl Fn(&[u8]) -> Option<T> {
    move |message| M::decode(message).ok().map(|message| hook(&message))
}

impl From<&str> for GrpcMethod {
    fn from(path: &str) -> Self {
        Self::new(path)
    }
}

impl fmt::Debug for GrpcMethod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GrpcMethod")
            .field("path", &self.path)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
