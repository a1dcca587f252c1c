//! Caches that tolerate a loaded machine, and short ways to question them.

mod fill;
mod keys;
mod load;
mod process;
mod protocol;

use std::{
    convert::Infallible,
    env,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tower_cache_aside::{Cache, CacheBuilder, Directive, Policy};

pub use self::{
    fill::Fill,
    keys::*,
    load::Load,
    process::Process,
    protocol::{Origin, PROTOCOLS, Protocol},
};
pub use crate::support::*;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const WINDOW: Duration = ms(400);
pub const MUTEX: Policy = Policy::mutex(HOUR);
/// Stale as soon as it is stored.
pub const STALE: Policy = Policy::logical_expire(ms(1)).stale_for(HOUR);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Nothing but the window runs out by itself, so no timer can stand in for the mechanism tested.
pub fn settings(url: impl Into<String>) -> CacheBuilder {
    Cache::builder()
        .redis(url)
        .redis_timeout(Duration::from_secs(20))
        .window(WINDOW)
        .heartbeat(WINDOW / 4)
        .lease(HOUR)
        .fill_timeout(HOUR)
        .body_timeout(HOUR)
        .pass_ttl(HOUR)
        .outage_ttl(HOUR)
}

/// For a Redis that goes silent, which only a deadline reveals.
pub fn impatient(url: impl Into<String>) -> CacheBuilder {
    settings(url).redis_timeout(ms(500)).lease(ms(3000))
}

/// No heartbeat comes and no window runs out: each call to Redis has a cause, and an invalidation
/// returns only by acknowledgement.
pub async fn quiet(redis: &RedisServer) -> CacheBuilder {
    // A new log's first window is waited out, so a process with a short one starts it.
    cache(redis.url()).clear().await.unwrap();
    settings(redis.url()).window(3 * HOUR).heartbeat(HOUR)
}

pub fn cache(url: impl Into<String>) -> Cache {
    settings(url).build().unwrap()
}

pub fn fleet<const N: usize>(settings: CacheBuilder) -> [Cache; N] {
    std::array::from_fn(|_| settings.clone().build().unwrap())
}

/// Fails a test that would otherwise hang.
pub async fn ends<T>(future: impl Future<Output = T>) -> T {
    let ended = tokio::time::timeout(Duration::from_secs(60), future).await;
    ended.expect("it hangs")
}

/// What `cache` answers for `key` while the origin has `row`.
pub async fn get(cache: &Cache, key: &str, row: u64) -> u64 {
    get_with(cache, key, MUTEX, Directive::new(), row).await
}

pub async fn get_with(
    cache: &Cache,
    key: &str,
    policy: Policy,
    directive: Directive,
    row: u64,
) -> u64 {
    let load = || async move { Ok::<_, Infallible>(row) };
    let answer = cache.get_or_load_with(key, policy, load, |_| directive);
    ends(answer).await.expect("no request fails")
}

/// Asks for `len` bytes of text under the key `name:len`, and says whether this call loaded them.
pub async fn load_text(cache: &Cache, name: &str, len: usize) -> bool {
    let key = format!("{name}:{len}");
    // No two parts of it are alike, wherever it is cut.
    let blocks = (0..=len / 1000).map(|block| format!("{block}{key}").repeat(250));
    let mut text: String = blocks.map(|block| block[..1000].to_owned()).collect();
    text.truncate(len);
    let loaded = Arc::new(AtomicBool::new(false));
    let (flag, row) = (loaded.clone(), text.clone());
    let load = async move || {
        flag.store(true, Relaxed);
        Ok::<_, Infallible>(row)
    };
    let answer = ends(cache.get_or_load(&key, MUTEX, load)).await;
    assert!(answer.unwrap() == text, "{key} got another value");
    loaded.load(Relaxed)
}

/// Has the first cache fill `key` with 1, and the others copy it.
pub async fn warm(caches: impl IntoIterator<Item = &Cache>, key: &str) {
    for (cache, row) in caches.into_iter().zip(1..) {
        assert_eq!(get(cache, key, row).await, 1, "{key} is shared");
    }
}

pub fn new_key() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("new:{}", NEXT.fetch_add(1, Relaxed))
}

/// Waits until entries and invalidations pass both ways between two caches.
pub async fn until_in_touch(a: &Cache, b: &Cache) {
    for (a, b) in [(a, b), (b, a)] {
        eventually("two processes act as one cache", async || {
            let key = new_key();
            get(a, &key, 1).await;
            get(b, &key, 2).await == 1
                && b.invalidate_key(&key).await.is_ok()
                && get(a, &key, 3).await == 3
                && a.stats().open_breakers == 0
        })
        .await;
    }
}

pub async fn until_breaker_opens(cache: &Cache) {
    eventually("a breaker opens", async || {
        get(cache, &new_key(), 1).await;
        cache.stats().open_breakers > 0
    })
    .await;
}

/// Waits until `cache` has made no call to Redis for a while, and gives the calls so far.
pub async fn calls_at_rest(cache: &Cache) -> u64 {
    let mut calls = 0;
    eventually("the cache leaves Redis alone", async || {
        calls = cache.stats().redis_calls;
        tokio::time::sleep(ms(300)).await;
        calls == cache.stats().redis_calls
    })
    .await;
    calls
}

/// Waits for a warning that names `cause`, and checks that this outage has no second one.
pub async fn assert_warns_once(logs: &Logs, cause: &str) {
    let names_it = |line: &&str| line.contains("WARN") && line.contains(cause);
    let warnings = || {
        let text = logs.text();
        let outage = text.rsplit("Redis is back").next().unwrap_or_default();
        outage.lines().filter(names_it).count()
    };
    eventually(&format!("the log says {cause:?}"), async || warnings() > 0).await;
    assert_eq!(warnings(), 1, "warnings that say {cause:?}");
}

/// Runs the calling test again in a process of its own, with `variables` set, and fails if it does.
/// Says whether this is that process.
pub fn is_alone(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "FLEET_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        return true;
    }
    let ran = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(MARK, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success() && said.contains("1 passed"), "{said}");
    false
}
