//! Orders of events that only one seed in thousands comes upon, played on purpose.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    fleet::{Process, World},
    history::{Query, Target},
    link::{Call, Failure, Link},
    plan::{Plan, Resource, Route, Terms, ms},
    promises,
};
use crate::{Policy, store::memory::MemoryStore};

const QUERY: Query = Query {
    resource: Resource {
        route: Route::Plain,
        id: 0,
    },
    user: None,
    language: 0,
    head: false,
};
const ITS_PATH: Target = Target::Path(QUERY.resource);

/// Plays `script` on a reader and a writer, with the entry stored. It does so with many different
/// delays, with and without a local tier.
async fn keeps_the_promises(script: impl AsyncFn(&Arc<Process>, &Arc<Process>)) {
    let ttl = Duration::from_secs(60);
    let terms = Terms {
        policy: Policy::mutex(ttl).jitter(0.0),
        shortest: ttl,
        longest: ttl,
        stale_for: None,
    };
    for seed in 1..=60 {
        let mut plan = Plan {
            terms: [terms; Route::ALL.len()],
            latency: 10,
            slack: ms(42),
            lost_rings: 0.3,
            failed_calls: 0.0,
            failed_fills: 0.0,
            private_fills: 0.0,
            redirects: 0.0,
            slow_bodies: 0.0,
            takes_unverified: false,
            ..Plan::draw(seed)
        };
        // A process that has gone quiet makes no syncs for the scripts to disturb.
        plan.settings.quiet_after = ttl;
        let store = Arc::new(MemoryStore::new(&plan.settings, 1 << 20));
        let world = World::new(plan.clone());
        let [reader, writer] = [0, 1].map(|number| {
            Process::start(Link::new(world.clone(), number, store.clone()), seed > 30)
        });
        reader.read(QUERY, None).await;
        script(&reader, &writer).await;

        let history = world.record(|history, _| mem::take(history));
        let violations = promises::check(&plan, &history);
        assert!(violations.is_empty(), "{history}\n{violations:#?}");
        assert!(history.invalidations.iter().any(|it| it.settled.is_some()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_came_past_outage_ttl_gets_no_invalidated_entry_when_the_store_is_back() {
    keeps_the_promises(async |reader, writer| {
        let (link, world) = (&reader.link, &reader.link.world);
        let back = world.now() + ms(1500);
        link.cut_until(back);
        writer.invalidate(ITS_PATH).await;
        sleep(back - ms(250) - world.now()).await;
        link.pause_until(back);
        reader.read(QUERY, None).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_leave_that_comes_late_does_not_unregister_a_process_that_has_joined_again() {
    keeps_the_promises(async |reader, writer| {
        reader.link.fail_next(Call::Leave, Failure::Late);
        reader.cache.shutdown().await;
        for _ in 0..4 {
            reader.read(QUERY, None).await;
            writer.invalidate(ITS_PATH).await;
        }
        reader.read(QUERY, None).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_own_invalidation_after_a_shutdown_holds_though_the_next_sync_fails() {
    keeps_the_promises(async |reader, _| {
        reader.cache.shutdown().await;
        reader.invalidate(ITS_PATH).await;
        reader.link.fail_next(Call::Sync, Failure::Refused);
        reader.read(QUERY, None).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_heard_of_late_excuses_no_stale_answer() {
    keeps_the_promises(async |reader, writer| {
        let (link, world) = (&reader.link, &reader.link.world);
        link.fail_next(Call::Sync, Failure::Refused);
        link.pause_until(world.now() + ms(500));
        writer.invalidate(ITS_PATH).await;
        while !world.record(|history, _| history.contacts.iter().any(|it| it.failed)) {
            assert!(world.now() < ms(60_000), "no sync has failed");
            sleep(ms(1)).await;
        }
        // The next sync is late too.
        link.pause_until(world.now() + ms(50));
        reader.read(QUERY, None).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_gives_up_on_a_sync_gets_no_invalidated_entry() {
    keeps_the_promises(async |reader, writer| {
        let (link, world) = (&reader.link, &reader.link.world);
        link.pause_until(world.now() + ms(5000));
        writer.invalidate(ITS_PATH).await;
        reader.read(QUERY, None).await;
    })
    .await;
}
