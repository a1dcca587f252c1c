//! What a layer and its service hold.

use std::{fmt, future::poll_fn, sync::Arc};

use parking_lot::Mutex;
use tower_service::Service;

use super::Pipeline;
use crate::{
    engine::{Engine, Key},
    observe::Meter,
    policy::Policy,
    tenant::Tenant,
};

/// A layer's cache, policy and options.
#[derive(Clone)]
pub(crate) struct LayerConfig<P> {
    pub engine: Arc<Engine>,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    /// That of the view which it was made from.
    pub tenant: Option<Tenant>,
    pub partition: Option<Arc<str>>,
    pub dry_run: bool,
    pub protocol: P,
}

impl<P> LayerConfig<P> {
    #[inline]
    pub fn add_partition(&self, key: &mut Key) {
        key.confine(&self.tenant);
        if let Some(name) = &self.partition {
            key.mark(b'%');
            key.text(name);
        }
        // Nobody has judged a dry run's entries yet, so no layer that serves may find them.
        if self.dry_run {
            key.mark(b'!');
        }
    }

    #[inline]
    pub fn pipeline(&self) -> Pipeline<'_> {
        Pipeline {
            engine: &self.engine,
            policy: &self.policy,
            meter: &self.meter,
            dry_run: self.dry_run,
        }
    }
}

/// The service inside a layer, with that layer's options. All clones of a cached service share it.
pub(crate) struct Inner<S, P> {
    pub config: Arc<LayerConfig<P>>,
    /// Locked only to be cloned, and only by a request that goes to it. That also spares it `Sync`.
    service: Mutex<S>,
}

impl<S, P> Inner<S, P> {
    pub fn new(config: Arc<LayerConfig<P>>, service: S) -> Arc<Self> {
        Arc::new(Self {
            config,
            service: Mutex::new(service),
        })
    }

    /// A clone of the service that is ready for one request. Readiness is driven here, and not by
    /// `poll_ready`, so that hits never queue behind the origin.
    pub async fn ready<R>(&self) -> Result<S, S::Error>
    where
        S: Service<R> + Clone,
    {
        let mut service = self.service.lock().clone();
        poll_fn(|cx| service.poll_ready(cx)).await?;
        Ok(service)
    }

    pub async fn call<R>(&self, request: R) -> Result<S::Response, S::Error>
    where
        S: Service<R> + Clone,
    {
        let mut service = self.ready().await?;
        service.call(request).await
    }
}

impl<P: fmt::Debug> fmt::Debug for LayerConfig<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LayerConfig")
            .field("name", &self.meter.name())
            .field("policy", &self.policy)
            .field("protocol", &self.protocol)
            .finish_non_exhaustive()
    }
}
