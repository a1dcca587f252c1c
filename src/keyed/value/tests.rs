use std::collections::HashMap;

use proptest::{
    collection::{hash_map, vec},
    prelude::*,
};
use serde::Deserialize;
use serde_json::Value as Json;

use super::*;
use crate::tests::{
    hex,
    properties::{damage, damaged, seeded},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Shop {
    id: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    price: Price,
    #[serde(flatten)]
    rest: HashMap<String, Json>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Price {
    Cents(i64),
    Range { from: u32, to: u32 },
}

fn json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        any::<i64>().prop_map(Json::from),
        any::<u64>().prop_map(Json::from),
        any::<f64>().prop_map(Json::from),
        "[a-zé]{0,6}".prop_map(Json::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Json::from),
            hash_map("[a-c]", inner, 0..3).prop_map(Json::from_iter),
        ]
    })
}

prop_compose! {
    fn shop()(
        id: u64,
        name: Option<String>,
        price in prop_oneof![
            any::<i64>().prop_map(Price::Cents),
            any::<(u32, u32)>().prop_map(|(from, to)| Price::Range { from, to }),
        ],
        rest in hash_map("[a-c]", json(), 0..3),
    ) -> Shop {
        Shop { id, name, price, rest }
    }
}

fn encoded(value: &impl CacheValue) -> Bytes {
    Value::encode(value).unwrap().bytes
}

fn decoded<T: CacheValue>(bytes: impl Into<Bytes>) -> Option<T> {
    Value::decode(bytes.into()).map(|Value(value)| value)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_reads_back_as_it_was_written(shop in proptest::option::of(shop())) {
        let Encoded { bytes, is_none } = Value::encode(&shop).unwrap();
        prop_assert_eq!(is_none, shop.is_none());
        prop_assert_eq!(decoded(bytes), Some(shop));
    }

    #[test]
    fn damage_gives_a_miss_and_never_another_value(shop in shop(), damage in damage()) {
        let read = decoded::<Shop>(damaged(&encoded(&shop), &damage));
        prop_assert!(read.is_none_or(|read| read == shop));
    }

    #[test]
    fn random_bytes_are_a_miss(bytes in vec(any::<u8>(), 0..64)) {
        prop_assert_eq!(decoded::<Json>(bytes), None);
    }
}

#[test]
fn a_huge_length_is_a_miss() {
    // MessagePack's text, bytes, extension, list and map with a 32-bit length.
    for marker in [0xdb, 0xc6, 0xc9, 0xdd, 0xdf] {
        let bytes = [&[0; 8][..], &[marker], &[0xff; 4], &[1; 4]].concat();
        assert_eq!(decoded::<Json>(bytes.clone()), None);
        assert_eq!(decoded::<Vec<[u64; 32]>>(bytes.clone()), None);
        assert_eq!(decoded::<HashMap<u64, [u64; 32]>>(bytes), None);
    }
}

#[test]
fn endless_nesting_is_a_miss() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    enum Chain {
        A(Box<Self>),
    }
    let nested = |level: &[u8]| [&[0; 8][..], &level.repeat(200_000)].concat();
    // A list of one, and a map of one under the name "A".
    assert_eq!(decoded::<Json>(nested(b"\x91")), None);
    assert_eq!(decoded::<Json>(nested(b"\x81\xa1A")), None);
    assert_eq!(decoded::<Chain>(nested(b"\x81\xa1A")), None);
}

#[test]
fn a_value_that_serde_would_bend_into_another_type_is_a_miss() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Id {
        id: u64,
    }
    let wider = serde_json::json!({ "id": 7, "name": "Tea house" });
    assert_eq!(decoded::<Id>(encoded(&wider)), None);
    assert_eq!(decoded::<Id>(encoded(&vec![7])), None);
    assert_eq!(
        decoded::<Option<Option<u8>>>(encoded(&Some(None::<u8>))),
        None
    );
    assert_eq!(decoded::<u64>(encoded(&7u8)), Some(7));
}

/// With another digest, every value that an earlier release stored would be a miss.
#[test]
fn the_digest_and_the_encoding_are_pinned() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Sample {
        id: u32,
        rest: (String, bool, f32, i8, Option<u8>, ()),
    }
    let rest = ("tea".to_owned(), true, 1.5, -1, None, ());
    let bytes = encoded(&Some(Sample { id: 7, rest }));
    assert_eq!(hex(&bytes[..8]), "fca6e571a91ba341");
    assert_eq!(
        &bytes[8..],
        b"\x82\xa2id\x07\xa4rest\x96\xa3tea\xc3\xca\x3f\xc0\0\0\xff\xc0\xc0"
    );
}
