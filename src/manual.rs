//! The manual: one topic a page. This module exists only in the documentation.
//!
//! After the [front page](crate), read [`policies`], [`layer_order`] and [`invalidation`]. The rest
//! is for looking things up, and the [`glossary`] explains its words.

// The pages are the files in `docs/`, which define their links as paths to other files. Of two
// definitions of a link the first counts, so `links.md` comes first and points them at these modules.
macro_rules! pages {
    ($($(#[$attribute:meta])* $name:ident = $file:literal;)*) => {$(
        #[doc = include_str!("manual/links.md")]
        #[doc = include_str!(concat!("../", $file))]
        $(#[$attribute])*
        pub mod $name {}
    )*};
}

pages! {
    architecture = "docs/architecture.md";
    audits = "docs/audits.md";
    // Rustdoc copies no images, and the table under each chart has the same figures.
    #[doc = r#"<style>img[src$=".svg"] { display: none }</style>"#]
    benchmarks = "docs/benchmarks.md";
    browsers = "docs/browsers.md";
    changelog = "CHANGELOG.md";
    glossary = "docs/glossary.md";
    grpc = "docs/grpc.md";
    hosts = "docs/hosts.md";
    http = "docs/http.md";
    invalidation = "docs/invalidation.md";
    layer_order = "docs/layer-order.md";
    observability = "docs/observability.md";
    policies = "docs/policies.md";
    postgres = "docs/postgres.md";
    queries = "docs/queries.md";
    // Its snippets need more crates, so the package in `examples/integrations` runs them.
    #[cfg(not(doctest))]
    recipes = "docs/recipes.md";
    redis = "docs/redis.md";
    rfc9111 = "docs/rfc9111.md";
    runbook = "docs/runbook.md";
    settings = "docs/settings.md";
    tenants = "docs/tenants.md";
    values = "docs/values.md";
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
mod readme {}
