//! The header parsers, on every spelling and on hostile input.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header::*};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
};

use crate::{
    ResponseBody,
    engine::Tags,
    fields,
    http::{
        response::{cache_control::CacheControl, storable},
        stored::{conditional, range},
    },
    tests::properties::seeded,
};

fn headers(name: HeaderName, lines: &[impl AsRef<[u8]>]) -> HeaderMap {
    let value = |line: &[u8]| HeaderValue::from_bytes(line).unwrap();
    let lines = lines.iter().map(|it| (name.clone(), value(it.as_ref())));
    lines.collect()
}

prop_compose! {
    /// How to write one member of a list, and what follows it.
    fn style()(
        upper: u32,
        space in select(&["", " ", "\t", "  "][..]),
        quote in select(&["", "\""][..]),
        end in select(&[",", ",,", "\n"][..]),
    ) -> (u32, &'static str, &'static str, &'static str) {
        (upper, space, quote, end)
    }
}

fn spelled(members: &[&str], styles: &[(u32, &str, &str, &str)]) -> Vec<String> {
    let mut text = String::new();
    for (member, (upper, space, quote, end)) in members.iter().zip(styles) {
        let cased = member
            .chars()
            .enumerate()
            .map(|(at, letter)| match upper >> (at % 32) & 1 {
                0 => letter,
                _ => letter.to_ascii_uppercase(),
            });
        let member = String::from_iter(cased);
        let member = match member.split_once('=') {
            Some((name, value)) => format!("{name}{space}={space}{quote}{value}{quote}"),
            None => member,
        };
        text += &format!("{space}{member}{space}{end}");
    }
    text.lines().map(str::to_owned).collect()
}

/// The pieces that the parsers give a meaning to, in any order, among arbitrary bytes.
fn hostile_line() -> impl Strategy<Value = Vec<u8>> {
    const PIECES: &[&str] = &[
        ",",
        ";",
        "=",
        "\"",
        "'",
        "\\",
        " ",
        "*",
        "W/",
        "-1",
        "7",
        "99999999999999999999999",
        "max-age=",
        "s-maxage=",
        "stale-while-revalidate=",
        "accept",
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Fri, 31 Dec 9999 23:59:59 GMT",
    ];
    let piece = prop_oneof![
        5 => select(PIECES).prop_map(|piece| piece.as_bytes().to_vec()),
        1 => vec(prop_oneof![b' '..=b'~', 0x80..=0xffu8], 1..4),
    ];
    vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

const DIRECTIVES: &[&str] = &[
    "no-store",
    "no-cache",
    "private",
    "public",
    "must-revalidate",
    "max-age=60",
    "max-age=5",
    "s-maxage=7",
    "stale-while-revalidate=8",
    "stale-if-error=9",
    "unknown=1",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn cache_control_means_the_same_in_any_order_case_spacing_quoting_and_lines(
        (chosen, shuffled) in subsequence(DIRECTIVES, 0..=DIRECTIVES.len())
            .prop_flat_map(|chosen| (Just(chosen.clone()), Just(chosen).prop_shuffle())),
        styles in vec(style(), DIRECTIVES.len()),
    ) {
        let plain = CacheControl::parse(&headers(CACHE_CONTROL, &[chosen.join(", ")]));
        let odd = CacheControl::parse(&headers(CACHE_CONTROL, &spelled(&shuffled, &styles)));
        prop_assert_eq!(&odd, &plain);
        prop_assert_eq!(plain.private, chosen.contains(&"private"));
        let lifetimes = [("s-maxage=7", 7), ("max-age=5", 5), ("max-age=60", 60)];
        let ttl = lifetimes.iter().find(|(directive, _)| chosen.contains(directive));
        let ttl = ttl.map(|&(_, seconds)| Duration::from_secs(seconds));
        prop_assert_eq!(plain.declared(&HeaderMap::new()).ttl, ttl);
    }

    #[test]
    fn vary_means_the_same_in_any_order_case_spacing_and_lines(
        names in Just(vec!["accept", "origin", "x-tenant", "accept"]).prop_shuffle(),
        styles in vec(style(), 4),
    ) {
        let vary = storable::vary(&headers(VARY, &spelled(&names, &styles)));
        prop_assert_eq!(vary, Ok(Some("accept,origin,x-tenant".into())));
    }

    #[test]
    fn nothing_after_it_or_on_another_line_hides_private(
        (before, after) in (hostile_line(), hostile_line()),
    ) {
        let headers = headers(CACHE_CONTROL, &[before, [b"private,", &after[..]].concat()]);
        prop_assert!(storable::check_shareable(&headers, &CacheControl::parse(&headers), false).is_err());
    }

    #[test]
    fn hostile_fields_give_results_no_larger_than_they_are(
        lines in vec(hostile_line(), 1..4),
        strict: bool,
    ) {
        let len: usize = lines.iter().map(|line| line.len() + 1).sum();
        let names = [
            AGE, CACHE_CONTROL, CONTENT_TYPE, DATE, ETAG, EXPIRES, IF_MODIFIED_SINCE, LAST_MODIFIED,
            VARY, HeaderName::from_static("cache-tag"),
        ];
        let mut all = HeaderMap::new();
        for name in names {
            all.extend(headers(name, &lines));
        }
        prop_assert!(fields::list(&all, VARY).map(<[u8]>::len).sum::<usize>() < len);
        if let Ok(Some(names)) = storable::vary(&all) {
            prop_assert!(names.len() < len);
        }
        let ttl = CacheControl::of_response(&all, strict).declared(&all).ttl;
        prop_assert!(ttl.is_some(), "an unreadable `Expires` is in the past");
        let targeted = CacheControl::targeted(&all, &CACHE_CONTROL, strict);
        prop_assert_ne!(targeted, Some(CacheControl::default()));
        let mut tags = Tags::default();
        storable::add_tags(&mut tags, &all);
        prop_assert!(tags.check().is_ok());

        for request in [all.clone(), headers(IF_NONE_MATCH, &lines)] {
            let mut response = Response::new(ResponseBody::default());
            *response.headers_mut() = all.clone();
            conditional::apply(&request, &mut response);
            let unmodified = response.status() == StatusCode::NOT_MODIFIED;
            prop_assert_eq!(response.headers().contains_key(CONTENT_TYPE), !unmodified);
        }
    }

    #[test]
    fn any_range_gives_the_whole_body_or_says_which_part(
        spec in "[-, 0-9]{0,12}",
        len in 0..200usize,
    ) {
        let body = bytes::Bytes::from(vec![0; len]);
        let mut response = Response::new(ResponseBody::whole(body.clone(), None));
        let request = headers(RANGE, &[format!("bytes={spec}")]);
        range::apply(&request, &body, false, &mut response);
        let sent = http_body::Body::size_hint(response.body()).lower();
        let is_whole = response.status() == StatusCode::OK && sent == len as u64;
        let says = |name| response.headers().contains_key(name);
        prop_assert!(is_whole || says(CONTENT_RANGE) || says(CONTENT_TYPE));
    }

    #[test]
    fn a_number_is_read_exactly_or_as_the_largest(number: u128, shift in 0..128u32) {
        let number = number >> shift;
        let expected = u64::try_from(number).unwrap_or(u64::MAX);
        prop_assert_eq!(fields::number(number.to_string().as_bytes()), Some(expected));
        prop_assert_eq!(fields::number(format!("-{number}").as_bytes()), None);
    }
}
