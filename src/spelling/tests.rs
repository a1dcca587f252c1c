use super::*;

/// An entry of the first release has one tag for its path, and one for each member of a header.
#[test]
fn a_purge_reaches_the_tags_that_the_first_release_stored() {
    for (stored, purged) in [
        ("/menu/", "/menu"),
        ("/menu", "/menu/"),
        ("/topics/c%23", "/topics/c#"),
        ("/a%2525", "/a%25"),
        ("/shop.Shops/Get", "shop.Shops.Get"),
    ] {
        assert!(purged_path(purged).contains(&path_tag(stored)), "{purged}");
        assert!(stored_path(stored).contains(&path_tag(stored)), "{stored}");
    }
    for (stored, purged) in [("green tea", "Green Tea"), ("bath", "Bath, UK"), ("", "")] {
        assert!(purged_tag(purged).contains(&user_tag(stored.as_bytes())));
    }
}

#[test]
fn ordinary_text_has_few_readings() {
    assert_eq!(purged_tag(" Shop:7 "), [user_tag(b"shop:7")]);
    assert_eq!(purged_tag(&"a very long title ".repeat(50)).len(), 2);
    assert_eq!(purged_path("/"), [path_tag("/")]);
    assert_eq!(purged_path("/shops/7.json").len(), 2);
    assert_eq!(stored_path("/shops/7").len(), 4);
    assert_eq!(purged_prefix("/shops").len(), 3);
}

fn reaches(purged: &[Tag], path: &str) -> bool {
    stored_path(path).iter().any(|tag| purged.contains(tag))
}

#[test]
fn a_prefix_ends_at_a_segment_in_any_spelling() {
    let prefixes = [
        "/thé",
        "th%C3%A9/",
        " https://shop.example//thé?page=2",
        "/thé/*",
    ];
    let stars = ["/thé/*", "https://shop.example/th%C3%A9/gr*?x=1"];
    for purged in (prefixes.map(purged_prefix).iter()).chain(&stars.map(purged_path)) {
        for below in ["", "/", "/7", "/green/7/", "//7"] {
            assert!(reaches(purged, &format!("/th%C3%A9{below}")), "{below}");
        }
        assert!(reaches(purged, "//th%C3%A9"));
        for beside in ["/", "/th%C3%A9s", "/th%C3%A9s/7", "/shop/th%C3%A9/7"] {
            assert!(!reaches(purged, beside), "{beside}");
        }
    }
    for path in ["/", "/a", "/a/b"] {
        assert!(reaches(&purged_prefix("/"), path) && reaches(&purged_path("/*"), path));
    }
}

#[test]
fn only_a_star_that_ends_the_path_makes_it_a_prefix() {
    for purged in ["/teas", "/teas/*/7", "/search?q=*", "/teas#*"] {
        assert!(!reaches(&purged_path(purged), "/teas/8"), "{purged}");
    }
}

#[test]
fn a_doubled_slash_is_forgiven() {
    assert!(reaches(&purged_path("https://shop.example//teas"), "/teas"));
    assert!(reaches(&purged_path("/shop//teas//"), "/shop/teas/"));
    assert!(reaches(&purged_path("//teas"), "//teas"));
}

#[test]
fn a_path_of_any_depth_has_few_tags_and_is_reached_from_every_level() {
    let path = "/a".repeat(1000);
    assert_eq!(stored_path(&path).len(), 2 + MAX_DEPTH + 1);
    for depth in [0, 1, MAX_DEPTH - 1, MAX_DEPTH, MAX_DEPTH + 1, 999, 1000] {
        assert!(
            reaches(&purged_prefix(&path[..2 * depth]), &path),
            "{depth}"
        );
    }
}

/// Processes of different releases have to agree on them.
#[test]
fn the_tags_of_prefixes_never_change() {
    let hash = |text: &[u8]| Tag(crate::engine::first_bytes(blake3::hash(text)));
    let tags = Vec::from_iter(prefixes(b"/teas/7"));
    let (root, teas) = (Tag(*b"prefix of a path"), hash(b"dprefix of a pathteas"));
    assert_eq!(
        tags,
        [root, teas, hash(&[b"d", &teas.0[..], b"7"].concat())]
    );
}
