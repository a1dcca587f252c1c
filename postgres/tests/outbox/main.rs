//! Every committed change reaches the cache, on a real PostgreSQL and a real Redis.

mod backlog;
mod changes;
mod guards;
mod harness;
mod install;
mod outages;
mod partitions;
mod reach;
mod relays;
mod templates;
mod writers;

#[path = "../../../tests/support/eventually.rs"]
mod eventually;
#[path = "../../../tests/support/logs.rs"]
mod logs;
#[path = "../../../tests/support/redis.rs"]
mod redis_server;
#[path = "../../examples/price/servers.rs"]
mod servers;
