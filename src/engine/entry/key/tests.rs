use std::collections::HashSet;

use super::*;
use crate::{
    engine::{key_tag, path_tag, user_tag},
    tests::hex,
};

struct Value<'a>(&'a [u8]);

impl Selector for Value<'_> {
    fn select(&self, _: &str, key: &mut Key) {
        key.extend(self.0);
        key.end();
    }
}

/// Every sequence of up to `most` of the items.
fn sequences<T: Clone>(items: &[T], most: usize) -> Vec<Vec<T>> {
    let mut all = vec![Vec::new()];
    if most > 0 {
        for rest in sequences(items, most - 1) {
            all.extend(
                items
                    .iter()
                    .map(|item| [&rest[..], std::slice::from_ref(item)].concat()),
            );
        }
    }
    all
}

/// Exhaustive, since random parts would almost never come near a collision.
#[test]
fn distinct_parts_and_variants_give_distinct_keys() {
    let parts = sequences(&[0, 1, b'a', ESCAPE, END], 2);
    let mut seen = HashSet::new();
    for chosen in sequences(&parts, 3) {
        let mut key = Key::new(b'h');
        for part in &chosen {
            key.extend(part);
            key.end();
        }
        assert!(seen.insert(key.as_bytes().to_vec()), "{chosen:?}");
        if chosen.len() > 1 {
            continue;
        }
        for (names, value) in parts.iter().flat_map(|it| [("a", it), ("aa", it)]) {
            key.select(names, &Value(value));
            let new = seen.insert(key.as_bytes().to_vec());
            assert!(new, "{chosen:?} with {names}: {value:?}");
        }
    }
}

#[test]
fn selecting_again_replaces_the_variant() {
    let (mut once, mut twice) = (Key::new(b'h'), Key::new(b'h'));
    twice.select("accept", &Value(b"text/html"));
    for key in [&mut once, &mut twice] {
        key.select("origin", &Value(b"a"));
    }
    assert_eq!(once.as_bytes(), twice.as_bytes());
}

#[test]
fn protocols_and_versions_keep_their_keys_apart() {
    let hash = |version, protocol| KeyHasher::new(version).hash(&Key::new(protocol));
    assert_eq!(hash("1", b'h'), hash("1", b'h'));
    assert_ne!(hash("1", b'h'), hash("2", b'h'));
    assert_ne!(hash("1", b'h'), hash("1", b'g'));
}

/// With other hashes, a release would start cold beside the one before it.
#[test]
fn the_hashes_of_keys_are_pinned() {
    let hash = |version, key: &Key| hex(&KeyHasher::new(version).hash(key).0);
    let mut key = Key::new(b'k');
    key.text("shop:7");
    assert_eq!(
        hash("", &key),
        "f6661fe791b62351baf1e26f5c73314e9fa2573f7bca1149"
    );
    assert_eq!(
        hash("2", &key),
        "486906550fa448f57b9ff1321e178e1b60c8f31a7bc9ee21"
    );
    key.select("accept", &Value(b"\xffa"));
    assert_eq!(
        hash("", &key),
        "9c2c54606b8d5b531f0d2fa43c1106d0191ac458366b8c59"
    );
}

/// With other hashes, two releases would miss each other's invalidations.
#[test]
fn the_hashes_of_tags_are_pinned() {
    assert_eq!(
        hex(&key_tag("shop:7").0),
        "fd83a98d33136dc33e13341d3b52c070"
    );
    for path in ["/shops/7", "https://example.com/shops/%37?page=2"] {
        assert_eq!(hex(&path_tag(path).0), "6f5a17306cae472d0b57e1a9a7120f2f");
    }
    for tag in [&b"shops"[..], b" \"Shops\" "] {
        assert_eq!(hex(&user_tag(tag).0), "a0a4aa2477c5a582963945b76cbce9ca");
    }
}
