//! Compiles and runs the Rust snippets of the README and the manual as doctests.

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/architecture.md")]
mod architecture {}

#[doc = include_str!("../docs/audits.md")]
mod audits {}

#[doc = include_str!("../docs/benchmarks.md")]
mod benchmarks {}

#[doc = include_str!("../docs/browsers.md")]
mod browsers {}

#[doc = include_str!("../docs/grpc.md")]
mod grpc {}

#[doc = include_str!("../docs/hosts.md")]
mod hosts {}

#[doc = include_str!("../docs/http.md")]
mod http {}

#[doc = include_str!("../docs/invalidation.md")]
mod invalidation {}

#[doc = include_str!("../docs/layer-order.md")]
mod layer_order {}

#[doc = include_str!("../docs/observability.md")]
mod observability {}

#[doc = include_str!("../docs/policies.md")]
mod policies {}

#[doc = include_str!("../docs/queries.md")]
mod queries {}

#[doc = include_str!("../docs/redis.md")]
mod redis {}

#[doc = include_str!("../docs/rfc9111.md")]
mod rfc9111 {}

#[doc = include_str!("../docs/runbook.md")]
mod runbook {}

#[doc = include_str!("../docs/settings.md")]
mod settings {}

#[doc = include_str!("../docs/values.md")]
mod values {}
