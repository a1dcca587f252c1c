use proptest::{option, prelude::*};

use super::*;
use crate::tests::properties::seeded;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const MUTEX: Policy = Policy::mutex(secs(60)).jitter(0.0);
const LOGICAL: Policy = Policy::logical_expire(secs(60)).jitter(0.0);

fn value(policy: Policy) -> Lifetime {
    Lifetime::new(&policy, false, Declared::default()).unwrap()
}

fn spans(life: Lifetime) -> [u64; 2] {
    [life.fresh, life.total].map(|span| span.as_secs())
}

#[test]
fn a_value_is_kept_for_as_long_as_its_policy_may_serve_it() {
    assert_eq!(spans(value(MUTEX)), [60, 60]);
    assert_eq!(spans(value(MUTEX.stale_if_error(secs(5)))), [60, 65]);
    assert_eq!(spans(value(LOGICAL)), [60, 660]);
    let both = LOGICAL.stale_for(secs(5)).stale_if_error(secs(9));
    assert_eq!(spans(value(both)), [60, 69]);
    assert_eq!(value(both).stale_limit(&both), secs(5));
    assert_eq!(value(both).fallback_limit(&both), secs(9));
    assert_eq!(value(LOGICAL.never_expire()).total, LONGEST_LIFE);
}

#[test]
fn an_entry_that_never_expires_has_its_age_whether_or_not_its_ttl_was_cut() {
    let own = value(LOGICAL.never_expire());
    let total = secs(60) + FOREVER;
    for life in [own, Lifetime { total, ..own }] {
        for ttl in [life.total, life.total.min(LONGEST_TTL)] {
            assert_eq!(life.age(ttl - secs(7)), secs(7));
        }
    }
}

#[test]
fn absence_has_its_own_lifetime_and_is_never_stale() {
    let absence = |policy: Policy| Lifetime::new(&policy, true, Declared::default()).map(spans);
    assert_eq!(absence(LOGICAL.stale_if_error(secs(9))), Some([30, 30]));
    assert_eq!(absence(Policy::mutex(secs(5)).jitter(0.0)), Some([5, 5]));
    assert_eq!(absence(MUTEX.null_ttl(secs(2))), Some([2, 2]));
    assert_eq!(absence(MUTEX.null_ttl(Duration::ZERO)), Some([0, 0]));
}

#[test]
fn what_the_origin_declares_overrides_the_policy() {
    let declared = |ttl, stale| Declared {
        ttl: Some(secs(ttl)),
        stale: Some(secs(stale)),
        ..Declared::default()
    };
    let life = Lifetime::new(&MUTEX, false, declared(5, 7)).unwrap();
    assert_eq!((spans(life), life.stale_limit(&MUTEX)), ([5, 12], secs(7)));
    let life = Lifetime::new(&LOGICAL, false, declared(5, 0)).unwrap();
    assert_eq!((spans(life), life.stale_limit(&LOGICAL)), ([5, 5], secs(0)));
    assert_eq!(Lifetime::new(&LOGICAL, false, declared(0, 0)), None);
}

#[test]
fn a_reader_serves_stale_only_what_both_it_and_the_writer_allow() {
    assert_eq!(value(LOGICAL).stale_limit(&MUTEX), Duration::ZERO);
    assert_eq!(value(LOGICAL).fallback_limit(&MUTEX), Duration::ZERO);
    assert_eq!(value(MUTEX).stale_limit(&LOGICAL), Duration::ZERO);
}

#[test]
fn jitter_spreads_lifetimes_evenly_over_their_last_tenth() {
    fastrand::seed(1);
    let mut per_second = [0; 10];
    for _ in 0..10_000 {
        let fresh = value(Policy::mutex(secs(100))).fresh.as_secs();
        assert!((90..100).contains(&fresh), "{fresh}");
        per_second[fresh as usize - 90] += 1;
    }
    let even = per_second.iter().all(|count| (850..1150).contains(count));
    assert!(even, "{per_second:?}");
}

#[test]
fn early_refresh_grows_likelier_as_expiry_nears() {
    fastrand::seed(1);
    let per_thousand = |policy: Policy, left| {
        let draws = (0..1000).filter(|_| policy.refreshes_early(|| secs(left), secs(1)));
        draws.count()
    };
    assert_eq!(per_thousand(MUTEX, 0), 0);
    let policy = MUTEX.early_refresh(1.0);
    assert_eq!(per_thousand(policy, 30), 0);
    // One in e, with as long to live as a fill takes.
    assert!((320..420).contains(&per_thousand(policy, 1)));
    assert_eq!(per_thousand(policy, 0), 1000);
}

fn span() -> impl Strategy<Value = Duration> {
    prop_oneof![
        Just(Duration::ZERO),
        Just(Duration::MAX),
        (0..5_000_000u64).prop_map(Duration::from_nanos),
        any::<u32>().prop_map(|seconds| secs(seconds.into())),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_policy_gives_a_life_that_a_store_can_keep(
        (ttl, stale_for, if_error) in (span(), span(), span()),
        jitter in prop_oneof![-1.0..2.0, Just(f64::NAN), Just(f64::INFINITY)],
        (declared_ttl, stale) in (option::of(span()), option::of(span())),
        seed: u64,
    ) {
        fastrand::seed(seed);
        let policy = Policy::mutex(ttl).stale_for(stale_for).stale_if_error(if_error).jitter(jitter);
        let declared = Declared { ttl: declared_ttl, stale, ..Declared::default() };
        let (asked, tick) = (declared_ttl.unwrap_or(ttl), Duration::from_millis(1));
        match Lifetime::new(&policy, false, declared) {
            None => prop_assert!(asked.is_zero()),
            Some(life) => {
                prop_assert!((tick..=asked.max(tick)).contains(&life.fresh));
                prop_assert!((life.fresh..=LONGEST_LIFE).contains(&life.total));
                prop_assert_eq!(life.total, Duration::from_millis(life.total.as_millis() as u64));
                prop_assert!(life.fresh + life.fallback_limit(&policy) <= life.total);
            }
        }
    }
}
