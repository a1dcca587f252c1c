//! The same workload and checks on a real Redis, in real time and on several threads.

use std::sync::Arc;

use futures_util::future::join_all;
use tokio::{runtime, time::sleep};

use super::{
    fleet::{Backend, Part, World},
    history::Cause,
    plan::{Plan, Resource, Route, Step, ms},
    promises, workload,
};
use crate::{
    observe::Meter,
    settings::Settings,
    store::{
        Store,
        redis::{DialOptions, RedisStore},
    },
    tests::server::RedisServer,
};

struct Redis {
    server: RedisServer,
    settings: Settings,
}

impl Redis {
    async fn keys(&self, pattern: &str) -> Vec<String> {
        self.server.query(&["KEYS", pattern]).await
    }
}

impl Backend for Redis {
    fn connect(&self) -> Arc<dyn Store> {
        let (url, meter) = (self.server.url(), Meter::new(&self.settings.namespace));
        Arc::new(RedisStore::new(&url, DialOptions::default(), &self.settings, meter).unwrap())
    }

    async fn lose(&self, part: Part) {
        let pattern = match part {
            Part::Entries => "*}",
            Part::Leases => "*:lease",
            Part::Log => {
                fastrand::choice(["*:state", "*:log", "*:register", "*:additions"]).unwrap()
            }
            Part::Bitmaps => "*:guard:*",
        };
        let keys = self.keys(pattern).await;
        join_all(
            keys.iter()
                .map(async |key| self.server.run(&["DEL", key]).await),
        )
        .await;
    }

    async fn leftovers(&self) -> usize {
        let mut left = self.keys("*:lease").await.len();
        for register in self.keys("*:register").await {
            // The epoch is a member too.
            left += self.server.query::<usize>(&["ZCARD", &register]).await - 1;
        }
        left
    }
}

/// A busy machine pauses the processes without being asked to.
async fn note_stalls(world: Arc<World>) {
    loop {
        let before = world.now();
        sleep(ms(5)).await;
        let took = world.now() - before;
        if took > world.plan.slack / 2 {
            world.trouble(Cause::Stall, before, took);
        }
    }
}

fn keeps_the_promises(seed: u64, troubles: &[Step]) {
    let usual = [Step::Herd, Step::Herd, Step::Herd, Step::Invalidate].repeat(8);
    let guard = [Step::CreateRow, Step::CreateRow, Step::Rebuild];
    let drawn = Plan::draw(seed);
    let plan = Plan {
        settings: Settings {
            max_origin_calls: 512,
            log_capacity: 1000,
            ..drawn.settings
        },
        local_tiers: vec![true, true, true, false],
        resources: Route::ALL.map(|route| Resource { route, id: 1 }).into(),
        menu: [&usual[..], &guard, troubles].concat(),
        steps: 300,
        pace: 20,
        latency: 2,
        slack: ms(100),
        lost_rings: 0.1,
        failed_calls: 0.0,
        failed_fills: 0.05,
        private_fills: 0.02,
        redirects: 0.02,
        slow_bodies: 0.02,
        hang_ups: 0.1,
        ..drawn
    };
    let runtime = runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap();
    let history = runtime.block_on(async {
        let backend = Redis {
            server: RedisServer::start().await,
            settings: plan.settings.clone(),
        };
        let world = World::new(plan.clone());
        tokio::spawn(note_stalls(world.clone()));
        workload::run(world, backend).await
    });

    let violations = promises::check(&plan, &history);
    assert!(violations.is_empty(), "{history}\n{violations:#?}");
    let mut served = history.served();
    assert!(served.any(|(_, read, fill)| read.process != fill.process));
    assert!(history.invalidations.iter().any(|it| it.settled.is_some()));
}

#[test]
fn a_healthy_fleet_keeps_the_promises() {
    keeps_the_promises(1, &[]);
}

#[test]
fn a_fleet_that_loses_keys_keeps_the_promises() {
    let parts = [Part::Entries, Part::Leases, Part::Log, Part::Bitmaps];
    keeps_the_promises(2, &parts.map(Step::Lose));
}

#[test]
fn a_fleet_with_paused_cut_off_and_dead_processes_keeps_the_promises() {
    keeps_the_promises(3, &[Step::Pause, Step::Outage, Step::Crash]);
}
