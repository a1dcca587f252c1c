use proptest::{collection::vec, prelude::*, sample::select};

use super::*;
use crate::tests::properties::seeded;

fn parsed(url: &str) -> Url {
    Url::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn seeds(url: &Url) -> Vec<(&str, u16)> {
    let tcp = url.seeds.iter().filter_map(|seed| match seed {
        Address::Tcp(host, port) => Some((&**host, *port)),
        _ => None,
    });
    tcp.collect()
}

fn credentials(login: &RedisConnectionInfo) -> (Option<&str>, Option<&str>) {
    (login.username(), login.password())
}

#[test]
fn a_standalone_url_needs_only_a_host() {
    for text in [
        "redis://cache",
        " \"REDIS://Cache:6379/\"\n",
        "redis://cache/0",
        "valkey://cache",
        "redis://cache/?protocol=resp3",
        "redis://cache?Protocol=2",
    ] {
        let url = parsed(text);
        assert!(matches!(url.mode, Mode::Standalone) && !url.tls);
        assert_eq!(seeds(&url), [("cache", 6379)]);
        assert_eq!((credentials(&url.login), url.login.db()), ((None, None), 0));
    }
}

#[test]
fn a_standalone_url_takes_tls_credentials_a_port_and_a_database() {
    let url = parsed("rediss://app:p%40ss@[::1]:7000/3");
    assert!(url.tls);
    assert_eq!((seeds(&url), url.login.db()), (vec![("::1", 7000)], 3));
    assert_eq!(credentials(&url.login), (Some("app"), Some("p@ss")));
}

#[test]
fn only_the_fragment_turns_verification_off() {
    for (text, insecure) in [
        ("valkeys://cache", false),
        ("rediss://:pw#insecure@cache", false),
        ("rediss://cache:6380/#insecure", true),
        ("valkeys+cluster://a,b?protocol=3#insecure", true),
        ("rediss+sentinel://a/main?sentinel_password=a#b", false),
    ] {
        let url = parsed(text);
        assert_eq!((url.tls, url.insecure), (true, insecure), "{text}");
    }
}

#[cfg(unix)]
#[test]
fn a_socket_url_has_its_login_in_the_query() {
    for scheme in ["unix://", "unix:", "redis+unix://", "Valkey+Unix://"] {
        let url = parsed(&format!(
            "{scheme}/run/a%20b.sock?db=2&user=app&pass=p%40ss"
        ));
        assert_eq!(url.seeds, [Address::Unix("/run/a b.sock".into())]);
        let login = (credentials(&url.login), url.login.db());
        assert_eq!(login, ((Some("app"), Some("p@ss")), 2));
    }
}

#[test]
fn a_password_need_not_be_escaped() {
    let url = parsed("redis://:a@b/c?d:e,f#g@cache");
    assert_eq!(credentials(&url.login), (None, Some("a@b/c?d:e,f#g")));
    assert_eq!(seeds(&url), [("cache", 6379)]);
}

#[test]
fn a_cluster_url_lists_its_seeds() {
    let url = parsed("redis+cluster://a:7000, b");
    assert!(matches!(url.mode, Mode::Cluster));
    assert_eq!(seeds(&url), [("a", 7000), ("b", 6379)]);
}

#[test]
fn a_sentinel_url_keeps_the_two_logins_apart() {
    let url =
        parsed("redis+sentinel://:one@a,b:5000/main/2?sentinel_username=s&sentinel_password=two");
    assert_eq!(seeds(&url), [("a", 26379), ("b", 5000)]);
    assert_eq!(
        (credentials(&url.login), url.login.db()),
        ((None, Some("one")), 2)
    );
    let Mode::Sentinel { name, login } = &url.mode else {
        panic!("not Sentinel");
    };
    assert_eq!((&**name, login.db()), ("main", 0));
    assert_eq!(credentials(login), (Some("s"), Some("two")));
}

#[test]
fn an_error_names_the_problem_and_not_the_password() {
    for (url, problem) in [
        ("", "must start with"),
        (":hunter2@cache:6379", "must start with"),
        ("http://:hunter2@cache", "must start with"),
        ("redis://:hunter2@", "a host is missing"),
        ("redis+cluster://:hunter2@a,,b", "a host is missing"),
        ("redis://app:hunter2", "a port must be"),
        ("redis://:hunter2@cache:0", "a port must be"),
        ("redis://:hunter2@cache:65536", "a port must be"),
        ("redis://hunter2@cache", "user:password@"),
        ("redis://:hunter2%ff@cache", "not UTF-8"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis://cache/hunter2", "the database must be"),
        ("redis://cache?password=hunter2", "query parameters"),
        ("redis://:hunter2@cache#insecure", "is for rediss"),
        ("unix:///a.sock?db=hunter2", "a socket is written"),
        ("redis+cluster://:hunter2@a/1", "only database 0"),
        ("redis+sentinel://:hunter2@a", "the primary's name"),
        (
            "redis+sentinel://a/main?password=hunter2",
            "sentinel_password",
        ),
    ] {
        let error = Url::parse(url).err().expect(url);
        let text = format!("{error} {error:?}");
        assert!(
            text.contains("Redis URL") && text.contains(problem),
            "{url}: {text}"
        );
        assert!(!text.contains("hunter2"), "{url}: {text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_gives_a_seed_or_an_error_that_quotes_none_of_it(
        scheme in select(&["", "redis://", "rediss+cluster://", "redis+sentinel://"][..]),
        pieces in vec(select(&["hunter2", ":", "@", "/", "?", ",", "[", "]", "%", "é", "1"][..]), 0..9),
    ) {
        match Url::parse(&format!("{scheme}{}", pieces.concat())) {
            Ok(url) => prop_assert!(!url.seeds.is_empty()),
            Err(error) => prop_assert!(!error.to_string().contains("hunter2")),
        }
    }

    #[test]
    fn any_escaped_password_comes_through(password in ".{1,12}") {
        let escaped = percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
        let url = parsed(&format!("redis://:{escaped}@cache"));
        prop_assert_eq!(url.login.password(), Some(&*password));
    }
}
