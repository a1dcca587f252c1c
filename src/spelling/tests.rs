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
    assert_eq!(stored_path("/shops/7").len(), 2);
}
