//! What the property tests share.

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

/// The same cases on every run, so there are no regressions to record.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Damage to an encoding, which gets further into a decoder than random bytes do.
#[derive(Debug, Clone)]
pub(crate) enum Damage {
    Overwrite(Index, Vec<u8>),
    Insert(Index, Vec<u8>),
    Truncate(Index),
}

pub(crate) fn damage() -> impl Strategy<Value = Vec<Damage>> {
    // Runs of 0xff turn whichever count they hit into a huge one.
    let bytes = || prop_oneof![vec(any::<u8>(), 1..4), vec(Just(0xff), 1..9)];
    let one = prop_oneof![
        4 => (any::<Index>(), bytes()).prop_map(|(at, bytes)| Damage::Overwrite(at, bytes)),
        1 => (any::<Index>(), bytes()).prop_map(|(at, bytes)| Damage::Insert(at, bytes)),
        1 => any::<Index>().prop_map(Damage::Truncate),
    ];
    vec(one, 1..4)
}

pub(crate) fn damaged(bytes: &[u8], damage: &[Damage]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for damage in damage {
        let places = bytes.len() + 1;
        match damage {
            Damage::Overwrite(at, new) => {
                let old = bytes[at.index(places)..].iter_mut();
                old.zip(new).for_each(|(old, new)| *old = *new);
            }
            Damage::Insert(at, new) => {
                let at = at.index(places);
                bytes.splice(at..at, new.iter().copied());
            }
            Damage::Truncate(at) => bytes.truncate(at.index(places)),
        }
    }
    bytes
}
