//! HTTP: browsers and writers, in front of layers and an origin that were drawn.

mod client;
mod judge;
mod options;
mod origin;
mod page;

use std::sync::Arc;

pub use self::page::{field, tenant};
use self::{client::Client, options::Options};
use super::world::World;
use crate::Invalidation;

/// What the usual seeds must reach.
pub const KINDS: [&str; 12] = [
    "hit",
    "stale",
    "collapsed",
    "revalidated",
    "forwarded",
    "not modified",
    "range",
    "resumed",
    "shared failure",
    "shed",
    "guarded",
    "write",
];

pub async fn run(world: &Arc<World>) {
    let mut rng = world.rng([1]);
    let options = Arc::new(Options::draw(&mut rng, world));
    world.tell(format_args!("{options:?}"));
    let sites = Arc::new(options.build(world).await);
    let clients = Client::draw(&mut rng, world, &options);
    world
        .run(|mut rng, cache| {
            let (world, sites) = (world.clone(), sites.clone());
            let client = clients[rng.usize(..clients.len())].clone();
            async move {
                let item = world.item(&mut rng);
                if world.changes(&mut rng) {
                    let (path, all) = (page::path(item), Invalidation::new);
                    let ways = [
                        all().path(&path),
                        all().prefix("/pages"),
                        all().path("/pages/*"),
                        all().tag(page::tag(item)),
                    ];
                    world.change(&mut rng, item, cache, &ways).await;
                } else {
                    client.visit(&mut rng, item, &sites[cache]).await;
                }
            }
        })
        .await;
}
