//! What the cache counts and measures, each with the name under which users see it.

// Some names are for the feature `metrics` only, and some variants for `redis`.
#![allow(dead_code)]

macro_rules! named {
    ($($(#[$doc:meta])* enum $type:ident { $($variant:ident = $name:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $type {
            $($variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    )*};
}

named! {
    /// The fields of [`Stats`](super::Stats) say what each one counts. What became of a request is
    /// named by its label, and the others by their metric.
    enum Count {
        LocalHits = "local_hit",
        SharedHits = "shared_hit",
        StaleHits = "stale_hit",
        Coalesced = "coalesced",
        Misses = "miss",
        Shed = "shed",
        GuardRejections = "guard_rejection",
        AbsentHits = "tower_cache_absent_hits_total",
        FailedFills = "tower_cache_failed_fills_total",
        Refreshes = "tower_cache_refreshes_total",
        Audits = "tower_cache_audits_total",
        Mismatches = "tower_cache_mismatches_total",
        RedisErrors = "tower_cache_redis_errors_total",
        Invalidations = "tower_cache_invalidations_total",
        FailedInvalidations = "tower_cache_failed_invalidations_total",
    }

    /// Something that is both counted and timed.
    enum Timed {
        Fill = "tower_cache_fill_duration_seconds",
        RedisCall = "tower_cache_redis_duration_seconds",
        Invalidation = "tower_cache_invalidation_duration_seconds",
    }

    /// A level that `metrics` has to be told.
    enum Level {
        LocalBytes = "tower_cache_local_bytes",
        LocalEntries = "tower_cache_local_entries",
        OpenBreakers = "tower_cache_open_breakers",
        UnsentInvalidations = "tower_cache_unsent_invalidations",
        LogUsed = "tower_cache_log_used_ratio",
        LogReach = "tower_cache_log_reach_seconds",
    }

    /// Why a request was shed: no place under the origin cap came in time, the fills of its key kept
    /// failing, or its own call hung and was stopped.
    enum Shed {
        Cap = "cap",
        Failing = "failing",
        Stuck = "stuck",
    }

    /// Why a request went past the cache, or a response was not stored. The names are also in
    /// `Cache-Status`, and in stored pass markers.
    enum Reason {
        // About the request.
        Disabled = "disabled",
        DryRun = "dry-run",
        Method = "method",
        Credentials = "credentials",
        NoIdentity = "no-identity",
        NoTenant = "no-tenant",
        NoKey = "no-key",
        Range = "range",
        Upgrade = "upgrade",
        Precondition = "precondition",
        RequestBody = "request-body",
        RequestTooBig = "request-too-big",
        ClientNoCache = "client-no-cache",
        Head = "head",
        Reentrant = "reentrant",
        // About the response.
        SetCookie = "set-cookie",
        NoStore = "no-store",
        NoCache = "no-cache",
        Private = "private",
        Vary = "vary",
        Streaming = "streaming",
        TooBig = "too-big",
        BuffersFull = "buffers-full",
        TagLimit = "tag-limit",
        NoLifetime = "no-lifetime",
        Skipped = "skipped",
        Unencodable = "unencodable",
        Torn = "torn",
        Status = "status",
    }
}

impl Reason {
    pub fn named(name: &[u8]) -> Option<Self> {
        (Self::ALL.iter().copied()).find(|reason| reason.name().as_bytes() == name)
    }
}
