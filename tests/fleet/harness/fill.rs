//! A call to the origin that lasts until the test ends it.

use tokio::{sync::oneshot, task::JoinHandle};
use tower_cache_aside::{Cache, Directive, LoadError, Policy};

use super::{MUTEX, ends};

#[derive(Debug)]
struct Down;

pub struct Fill {
    result: oneshot::Sender<Result<u64, Down>>,
    request: JoinHandle<Result<u64, LoadError<Down>>>,
}

impl Fill {
    /// Makes a request, and returns once it has reached the origin.
    pub async fn begin(cache: &Cache, key: &str) -> Self {
        Self::begin_with(cache, key, MUTEX, Directive::new()).await
    }

    pub async fn begin_with(
        cache: &Cache,
        key: &str,
        policy: Policy,
        directive: Directive,
    ) -> Self {
        let (begin, begun) = oneshot::channel();
        let (result, decided) = oneshot::channel();
        let load = async move || {
            begin.send(()).expect("the test waits");
            decided.await.expect("the origin panics")
        };
        let (cache, key) = (cache.clone(), key.to_owned());
        let request = tokio::spawn(async move {
            let classify = |_: &u64| directive;
            cache.get_or_load_with(key, policy, load, classify).await
        });
        ends(begun).await.expect("the request reaches the origin");
        Self { result, request }
    }

    /// Lets the origin return `row`, and gives what the request got.
    pub async fn end(self, row: u64) -> u64 {
        self.result.send(Ok(row)).expect("the fill still runs");
        ends(self.request).await.unwrap().unwrap()
    }

    /// Lets the origin fail, and gives the stale value if the request got one.
    pub async fn fail(self) -> Option<u64> {
        self.result.send(Err(Down)).expect("the fill still runs");
        ends(self.request).await.unwrap().ok()
    }

    pub async fn panic(self) {
        drop(self.result);
        let answer = ends(self.request).await;
        assert!(!matches!(answer, Ok(Ok(_))), "{answer:?}");
    }

    pub fn hang_up(&self) {
        self.request.abort();
    }

    /// Lets the origin return `row` to a request that is gone.
    pub fn end_unheard(self, row: u64) {
        self.result.send(Ok(row)).expect("the fill still runs");
    }
}
