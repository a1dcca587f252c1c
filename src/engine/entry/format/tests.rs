use proptest::{collection::vec, option, prelude::*, sample::select};

use super::*;
use crate::{
    Policy,
    engine::{clock::Clock, entry::Entry},
    tests::properties::{damage, damaged, seeded},
};

const KEY: KeyHash = KeyHash([7; 24]);

fn span() -> impl Strategy<Value = Duration> {
    prop_oneof![0..100_000u64, 0..u64::MAX].prop_map(Duration::from_millis)
}

prop_compose! {
    fn life()(
        one in span(),
        other in span(),
        stale in option::of(span()),
        stale_if_error in option::of(span()),
        limit in option::of((0..1u64 << 40, 0..1u64 << 40)),
    ) -> Lifetime {
        let limit = limit.map(|(fresh, total)| Limit { fresh, total }.map(Duration::from_millis));
        Lifetime { fresh: one.min(other), total: one.max(other), stale, stale_if_error, limit }
    }
}

prop_compose! {
    fn head()(
        (id, epoch, position) in any::<(u64, u64, u64)>(),
        kind in prop_oneof![
            Just(Kind::Value),
            Just(Kind::Absent),
            select(Reason::ALL).prop_map(Kind::Pass),
        ],
        life in life(),
        cost in span(),
        variant in option::of(("[a-z,-]{1,20}", any::<[u8; 24]>())),
        tags in vec(any::<[u8; 16]>().prop_map(Tag), 0..4),
    ) -> Head {
        let stamp = Stamp { epoch: Epoch(epoch), position };
        let variant = variant.map(|(names, hash)| Variant::new(names.into(), KeyHash(hash)));
        Head { id, kind, stamp, life, cost, variant, tags: tags.into() }
    }
}

fn sealed(mut bytes: Vec<u8>) -> Bytes {
    bytes.put_u64(checksum(KEY, &bytes));
    bytes.into()
}

fn unsealed(head: &Head, payload: &[u8]) -> Vec<u8> {
    let bytes = encode(KEY, head, payload);
    bytes[..bytes.len() - 8].to_vec()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_entry_reads_back_as_it_was_written(head in head(), payload in vec(any::<u8>(), 0..64)) {
        let bytes = encode(KEY, &head, &payload);
        let (read, rest) = decode(KEY, &bytes).unwrap();
        prop_assert_eq!(&read, &head);
        prop_assert_eq!(Name::of(&bytes), head.name());
        prop_assert!(matches!(head.kind, Kind::Pass(_)) || rest == payload);
    }

    #[test]
    fn a_damaged_entry_is_unreadable(head in head(), damage in damage()) {
        let bytes = encode(KEY, &head, b"payload");
        let changed = Bytes::from(damaged(&bytes, &damage));
        prop_assert_eq!(decode(KEY, &changed).is_some(), changed == bytes);
    }

    #[test]
    fn an_entry_under_another_key_is_unreadable(head in head(), key in any::<[u8; 24]>()) {
        prop_assert!(decode(KeyHash(key), &encode(KEY, &head, b"payload")).is_none());
    }

    #[test]
    fn random_bytes_are_unreadable_with_or_without_a_checksum(bytes in vec(any::<u8>(), 0..200)) {
        prop_assert!(decode(KEY, &bytes.clone().into()).is_none());
        prop_assert!(decode(KEY, &sealed(bytes)).is_none());
    }

    #[test]
    fn another_magic_version_or_kind_is_unreadable(head in head(), at in 0..4usize, byte: u8) {
        let mut bytes = unsealed(&head, b"payload");
        let known = bytes[at] == byte || (at == 3 && b"VAP".contains(&byte));
        bytes[at] = byte;
        prop_assert_eq!(decode(KEY, &sealed(bytes)).is_some(), known);
    }

    #[test]
    fn hostile_bytes_with_a_good_checksum_give_at_most_their_size_and_a_usable_life(
        head in head(),
        damage in damage(),
    ) {
        let bytes = sealed(damaged(&unsealed(&head, b"payload"), &damage));
        if let Some((head, payload)) = decode(KEY, &bytes) {
            let names = head.variant.as_ref().map_or(0, |variant| variant.names.len());
            prop_assert!(names + size_of_val(&*head.tags) + payload.len() <= bytes.len());

            let (now, policy) = (Clock::new().now(), Policy::logical_expire(Duration::MAX));
            let entry = Entry::new(head, KEY, None, now, 0);
            prop_assert!(entry.fresh_until <= entry.kept_until());
            prop_assert_eq!(entry.is_servable(&policy, entry.fresh_until, entry.kept_until()), false);
        }
    }
}

#[test]
fn a_count_beyond_the_input_is_refused() {
    for size in [1, 16, usize::MAX] {
        assert_eq!(counted(&mut &[0xff, 0xff, 0xff, 0xff, 1][..], size), None);
    }
}
