use std::time::Duration;

use futures_util::FutureExt;
use http_body_util::BodyExt;
use proptest::{collection::vec, option, prelude::*};

use super::*;
use crate::http::cache_status::CACHE_STATUS;
use crate::tests::properties::{damage, damaged, seeded};

const SERVED: Served = Served {
    source: Source::Shared,
    age: Duration::from_secs(3),
};

fn fields() -> impl Strategy<Value = HeaderMap> {
    let value = vec(prop_oneof![b' '..=b'~', 0x80..=0xffu8], 0..12);
    vec(("x-[a-c]", value, any::<bool>()), 0..6).prop_map(|fields| {
        let field = |(name, value, sensitive): (String, Vec<u8>, bool)| {
            let mut value = HeaderValue::from_bytes(&value).unwrap();
            value.set_sensitive(sensitive);
            (name.parse::<HeaderName>().unwrap(), value)
        };
        fields.into_iter().map(field).collect()
    })
}

fn sensitive(fields: &HeaderMap) -> usize {
    fields.values().filter(|it| it.is_sensitive()).count()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_response_reads_back_as_it_was_written(
        status in 200..1000u16,
        headers in fields(),
        body in vec(any::<u8>(), 0..64),
        trailers in option::of(fields()),
        (shows_age, generated_etag, directed_ttl) in any::<(bool, bool, bool)>(),
    ) {
        let status = StatusCode::from_u16(status).unwrap();
        let flags = Flags { shows_age, generated_etag, directed_ttl };
        let bytes = Stored::encode(status, &headers, &body, trailers.as_ref(), flags);
        let stored = Stored::decode(bytes).unwrap();
        let (mut head, read) = stored.response(SERVED).into_parts();

        prop_assert_eq!(stored.flags, flags);
        prop_assert!(head.headers.remove(CACHE_STATUS).is_some());
        prop_assert_eq!(head.headers.remove(header::AGE), shows_age.then(|| 3.into()));
        prop_assert_eq!((head.status, &head.headers), (status, &headers));
        prop_assert_eq!(sensitive(&head.headers), sensitive(&headers));
        let read = read.collect().now_or_never().unwrap().unwrap();
        prop_assert_eq!(read.trailers(), trailers.as_ref());
        prop_assert_eq!(read.to_bytes(), body);
    }

    #[test]
    fn hostile_bytes_give_nothing_or_a_response_in_proportion_to_them(
        headers in fields(),
        trailers in option::of(fields()),
        damage in damage(),
    ) {
        let flags = Flags { shows_age: true, ..Flags::default() };
        let bytes = Stored::encode(StatusCode::OK, &headers, b"body", trailers.as_ref(), flags);
        let bytes = damaged(&bytes, &damage);
        let len = bytes.len();
        if let Some(stored) = Stored::decode(bytes.into()) {
            prop_assert!(stored.weight(len) <= 2048 + 32 * len);
            prop_assert_eq!(stored.head(SERVED).status(), stored.response(SERVED).status());
        }
    }
}

#[test]
fn more_fields_than_the_input_or_a_map_holds_are_refused() {
    let with = |count: u32, present| {
        let mut bytes = vec![0, 200, 0];
        bytes.put_u32(count);
        for number in 0..present {
            bytes.extend(b"\0\0\0\0\x05");
            bytes.extend(format!("{number:05}\0\0\0\0").bytes());
        }
        Stored::decode(bytes.into())
    };
    assert!(with(100, 100).is_some());
    assert!(with(u32::MAX, 100).is_none());
    assert!(with(40_000, 40_000).is_none());
}

#[test]
fn kept_maps_give_the_same_response_as_built_ones() {
    let headers = [
        ("x-a", "1"),
        ("age", "5, 9"),
        ("x-a", "2"),
        ("cache-status", "inner; hit"),
    ];
    let headers = HeaderMap::from_iter(
        headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
    );
    let flags = Flags {
        shows_age: true,
        ..Flags::default()
    };
    let stored =
        Stored::decode(Stored::encode(StatusCode::OK, &headers, b"", None, flags)).unwrap();
    let hit = || {
        stored
            .response(Served {
                source: Source::Local,
                ..SERVED
            })
            .into_parts()
            .0
            .headers
    };
    let first = hit();
    assert_eq!(Vec::from_iter(first.get_all(header::AGE)), ["8"]);
    assert_eq!(
        Vec::from_iter(first.get_all(CACHE_STATUS)),
        ["inner; hit", "tower-cache-aside; hit"]
    );
    assert!((0..300).all(|_| hit() == first));
}

#[test]
fn every_age_is_spelled_as_its_number() {
    for seconds in 0..=10_001 {
        assert_eq!(age_value(seconds), seconds.to_string());
    }
    assert_eq!(age_value(u64::MAX), i32::MAX.to_string());
}
