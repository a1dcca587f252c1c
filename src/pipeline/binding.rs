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

/// What a layer holds.
#[derive(Clone)]
pub(crate) struct Binding<P> {
    pub engine: Arc<Engine>,
    pub policy: Policy,
    pub meter: Arc<Meter>,
    /// That of the view which it was made from.
    pub tenant: Option<Tenant>,
    pub partition: Option<Arc<str>>,
    pub dry_run: bool,
    pub protocol: P,
}

impl<P> Binding<P> {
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

/// What all clones of a cached service share.
pub(crate) struct Bound<S, P> {
    pub binding: Arc<Binding<P>>,
    /// Locked only to be cloned, and only by a request that goes to it. That also spares it `Sync`.
    inner: Mutex<S>,
}

impl<S, P> Bound<S, P> {
    pub fn new(binding: Arc<Binding<P>>, inner: S) -> Arc<Self> {
        Arc::new(Self {
            binding,
            inner: Mutex::new(inner),
        })
    }

    /// A clone of the service that is ready for one request. Readiness is driven here, and not by
    /// `poll_ready`, so that hits never queue behind the origin.
    pub async fn ready<R>(&self) -> Result<S, S::Error>
    where
        S: Service<R> + Clone,
    {
        let mut service = self.inner.lock().clone();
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

impl<P: fmt::Debug> fmt::Debug for Binding<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Binding")
            .field("name", &self.meter.name())
            .field("policy", &self.policy)
            .field("protocol", &self.protocol)
            .finish_non_exhaustive()
    }
}
