//! A cache's connections live on the application's runtimes, which may end, stop or fail.

use tokio::runtime::{Builder, Runtime};

use crate::harness::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_cache_outlives_its_first_runtime() {
    let redis = runtime().block_on(RedisServer::start());
    let [a] = fleet(settings(redis.url()).local_capacity(0));
    for row in 1..4 {
        runtime().block_on(async {
            assert_eq!(get(&a, "kept", row).await, 1);
            assert_eq!(get(&a, "changed", row).await, row);
            ends(a.invalidate_key("changed")).await.unwrap();
        });
    }
    assert_eq!(a.stats().redis_errors, 0);
}

#[test]
fn a_runtime_that_stands_still_holds_up_no_other() {
    let redis = runtime().block_on(RedisServer::start());
    for stops_while_dialling in [false, true] {
        let (first, second) = (runtime(), runtime());
        let relay = first.block_on(Relay::to(redis.port()));
        let [a] = fleet(impatient(relay.url()));
        if stops_while_dialling {
            relay.black_hole();
        }
        assert_eq!(first.block_on(a.health()).is_err(), stops_while_dialling);
        relay.heal();
        second.block_on(ends(a.health())).unwrap();
    }
}

/// tokio panics if it cannot start a thread for a look-up.
#[cfg(target_os = "linux")]
#[test]
fn a_panic_while_dialling_fails_only_that_dial() {
    if !is_alone(&[("RUST_BACKTRACE", "0")]) {
        return;
    }
    const STACK: u64 = 512 << 20;
    let mut runtime = Builder::new_current_thread();
    runtime.enable_all().thread_stack_size(STACK as usize);
    runtime.build().unwrap().block_on(async {
        let (logs, redis) = (Logs::capture(), RedisServer::start().await);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let mut size = status.split("VmSize:").nth(1).unwrap().split_whitespace();
        let used = size.next().unwrap().parse::<u64>().unwrap() << 10;
        let (before, most) = rlimit::Resource::AS.get().unwrap();
        rlimit::Resource::AS.set(used + STACK / 2, most).unwrap();

        let a = cache(format!("redis://localhost:{}", redis.port()));
        assert_eq!(get(&a, "k", 1).await, 1);
        assert_warns_once(&logs, "panicked").await;

        rlimit::Resource::AS.set(before, most).unwrap();
        until_in_touch(&a, &cache(redis.url())).await;
    });
}

#[cfg(unix)]
#[test]
fn a_new_cache_works_after_a_fork() {
    if !is_alone(&[]) {
        return;
    }
    let redis = runtime().block_on(RedisServer::start());
    let parent = cache(redis.url());
    assert_eq!(runtime().block_on(get(&parent, "k", 1)), 1);
    // SAFETY: no other test runs in this process, so no other thread holds a lock.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let url = redis.url();
        let row = std::panic::catch_unwind(|| runtime().block_on(get(&cache(url), "k", 2)));
        // SAFETY: ends the child at once, and leaves the parent's server running.
        unsafe { libc::_exit(i32::from(row.ok() != Some(1))) }
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
}
