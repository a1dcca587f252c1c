//! `Cache-Control`, `Expires` and `Age`, as people write them.

use std::time::SystemTime;

use crate::harness::*;

const DATE: &str = "date: Sun, 06 Nov 1994 08:49:00 GMT";

async fn lifetime(policy: Policy, headers: &str) -> (u64, u64) {
    let app = App::new(policy, [reply(&format!("200 | {headers}"))]);
    app.lifetime().await
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_heeded_in_any_spelling() {
    for (value, reason) in [
        ("PRIVATE", "private"),
        ("max-age=60,private", "private"),
        ("max-age=60 ,\tPrivate ,", "private"),
        ("public, max-age=60 | cache-control: private", "private"),
        ("max-age=60; private", "private"),
        ("private=\"x-user, x-role\", max-age=60", "private"),
        ("ext=\"unclosed, private", "private"),
        ("ext=\"a\\\"b\", private", "private"),
        ("\"private\"", "private"),
        ("\"private, max-age=60\"", "private"),
        ("'private, max-age=60'", "private"),
        ("private max-age=60", "private"),
        ("No-Store", "no-store"),
        (",,no-store,,", "no-store"),
        ("\"public, no-store\"", "no-store"),
        ("no-store must-revalidate", "no-store"),
        ("s-maxage=60, max-age=0 no-store", "no-store"),
        ("public, no-cache", "no-cache"),
        ("no-cache=\"set-cookie\"", "no-cache"),
    ] {
        let app = App::new(MUTEX, [reply(&format!("200 | cache-control: {value}"))]);
        app.ask("/").await;
        let passed = format!("200 #2 fwd=bypass; detail={reason}");
        assert_eq!(app.ask("/").await, passed, "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_lifetime_overrides_the_policys() {
    for (value, fresh) in [
        ("max-age=5", 5),
        ("max-age=90", 90),
        ("Public,MAX-AGE=5", 5),
        ("max-age = 5", 5),
        ("max-age=\"5\"", 5),
        ("max-age=005", 5),
        ("public; max-age=5", 5),
        ("\"public, max-age=5\"", 5),
        ("public max-age=5", 5),
        ("public | cache-control: max-age=5", 5),
        ("max-age=90, max-age=5", 5),
        ("max-age=5, s-maxage=9", 9),
        ("s-maxage=9 | cache-control: max-age=0", 9),
        ("s-maxage=0, max-age=9", 0),
        ("max-age=9 | age: 4", 5),
        ("max-age=9 | age: 10", 0),
        ("max-age=9 | age: soon", 9),
        ("max-age=99999999999999999999999", 1000),
        ("max-age=-1", 0),
        ("max-age=soon", 0),
        ("max-age", 0),
        ("public, immutable, no-transform", 60),
        ("x-private, no-store-please", 60),
        ("ext=\"private, max-age=5\"", 60),
        ("", 60),
    ] {
        let headers = format!("cache-control: {value}");
        assert_eq!(lifetime(MUTEX, &headers).await, (fresh, 0), "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn expires_counts_from_the_responses_own_date() {
    for (value, fresh) in [
        ("Sun, 06 Nov 1994 08:49:09 GMT", 9),
        ("Sunday, 06-Nov-94 08:49:09 GMT", 9),
        ("Sun Nov  6 08:49:09 1994", 9),
        ("Sun, 06 Nov 1994 08:49:09 GMT | age: 4", 5),
        (
            "Sun, 06 Nov 1994 08:49:09 GMT | cache-control: max-age=3",
            3,
        ),
        ("0 | cache-control: max-age=3", 3),
        ("Thu, 01 Jan 1970 00:00:00 GMT", 0),
        ("0", 0),
        ("-1", 0),
        ("", 0),
    ] {
        let headers = format!("{DATE} | expires: {value}");
        assert_eq!(lifetime(MUTEX, &headers).await, (fresh, 0), "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_date_expires_counts_from_now() {
    let now = SystemTime::now();
    for (time, fresh) in [(now + secs(86_400), 1000), (now - secs(86_400), 0)] {
        let header = format!("expires: {}", httpdate::fmt_http_date(time));
        assert_eq!(lifetime(MUTEX, &header).await, (fresh, 0), "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_stale_limit_overrides_the_policys() {
    for (policy, value, expected) in [
        (MUTEX, "stale-while-revalidate=7", (60, 7)),
        (MUTEX, "max-age=0, Stale-While-Revalidate=\"7\"", (0, 7)),
        (LOGICAL, "max-age=5, stale-while-revalidate=7", (5, 7)),
        (LOGICAL, "stale-while-revalidate=0", (60, 0)),
        (LOGICAL, "max-age=0", (0, 0)),
        (LOGICAL, "max-age=5, must-revalidate", (5, 0)),
        (LOGICAL.never_expire(), "Proxy-Revalidate", (60, 0)),
        (MUTEX, "must-revalidate, stale-while-revalidate=7", (60, 0)),
        (
            MUTEX,
            "max-age=5, stale-while-revalidate=7 | age: 8",
            (0, 4),
        ),
        (
            MUTEX,
            "max-age=5, stale-while-revalidate=7 | age: 99",
            (0, 0),
        ),
    ] {
        let headers = format!("cache-control: {value}");
        assert_eq!(lifetime(policy, &headers).await, expected, "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_stale_if_error_overrides_the_policys() {
    let lenient = MUTEX.stale_if_error(secs(600));
    for (policy, value, status) in [
        (MUTEX, "stale-if-error=11", 200),
        (MUTEX, "stale-if-error=9", 500),
        (lenient, "public", 200),
        (lenient, "stale-if-error=9", 500),
        (lenient, "must-revalidate", 500),
    ] {
        let head = format!("200 | cache-control: {value}");
        let app = App::new(policy, [reply(&head), reply("500")]);
        app.ask("/").await;
        sleep(TTL + secs(10)).await;
        assert_eq!(app.ask("/").await.head.status, status, "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stated_lifetime_counts_for_absence_and_a_ttl_of_zero_but_not_for_other_statuses() {
    let by_origin_only = Policy::mutex(secs(0)).jitter(0.0);
    for (policy, status, fresh) in [
        (MUTEX, "404", 90),
        (by_origin_only, "200", 90),
        (MUTEX, "403", 0),
        (MUTEX, "500", 0),
    ] {
        let head = format!("{status} | cache-control: max-age=90");
        let app = App::new(policy, [reply(&head)]);
        assert_eq!(app.lifetime().await, (fresh, 0), "{status}");
    }
}
