//! What a protocol gives the engine to reach the origin with.

use tokio::sync::oneshot;

use super::fill::Fill;

/// A caller's request with the service to send it to.
pub(crate) trait Origin: Send + 'static {
    /// What the caller gets when its own request is used.
    type Output: Send + 'static;

    /// Calls the origin, finishes `fill`, and answers the caller.
    fn call(self, fill: Fill, reply: Reply<Self::Output>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Reply<T>(pub(super) oneshot::Sender<(T, bool)>);

impl<T> Reply<T> {
    /// If the fill `failed`, the caller gets a stale value instead where the policy allows one.
    pub fn send(self, output: T, failed: bool) {
        // The caller may have hung up; the fill is for the others too.
        let _ = self.0.send((output, failed));
    }
}
