//! Audits, dry runs and explanations. The origin's every reply differs, since it counts its calls.

use crate::{harness::*, support::Logs};

/// A verdict takes one window.
fn quick_to_judge() -> Cache {
    memory().window(ms(300)).heartbeat(ms(50)).build().unwrap()
}

#[tokio::test]
async fn an_audit_names_the_method_whose_reply_differs() {
    let (logs, cache) = (Logs::capture(), quick_to_judge());
    let (client, _) = start(CacheLayer::grpc(&cache, MUTEX.audit(1.0)).method(GET)).await;
    client.get(7).await;
    assert_eq!(client.get(7).await.source(), (HIT, 1));
    let warning = format!("route=\"{GET}\" differs=body");
    eventually("it is warned of", async || logs.contains(&warning)).await;
    assert_eq!((cache.stats().audits, cache.stats().mismatches), (1, 1));
}

#[tokio::test]
async fn a_dry_run_gives_each_caller_its_own_reply_and_deadline() {
    let cache = quick_to_judge();
    let (client, origin) = start(layer(&cache).method(GET).dry_run()).await;
    for call in 1..=3 {
        let answer = client
            .call(GET, request(7, &[("grpc-timeout", "1H")]))
            .await;
        assert_eq!(answer.source(), ("fwd=bypass; detail=dry-run", call));
        assert!(origin.last_metadata().contains_key("grpc-timeout"));
    }
    eventually("two would have been wrong", async || {
        cache.stats().mismatches == 2
    })
    .await;
    assert_eq!((cache.stats().audits, origin.calls()), (2, 3));
}

#[tokio::test]
async fn an_authorized_call_is_told_its_key() {
    let layer = layer(&new_cache()).method(GET);
    let (client, _) = start(layer.explain(|call| call.headers.contains_key("x-debug"))).await;
    assert_eq!(client.get(7).await.via, MISS);
    let via = client
        .call(GET, request(7, &[("x-debug", "yes")]))
        .await
        .via;
    assert!(
        via.starts_with("hit; ttl=") && via.contains("; key=\""),
        "{via}"
    );
}
