use proptest::prelude::*;

use super::*;
use crate::tests::properties::seeded;

#[test]
fn near_misses_are_the_same_date() {
    let date = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").ok();
    for text in [
        "SUN, 06 NOV 1994 08:49:37 gmt",
        "Mon, 6 Nov 1994 8:49:37 UTC",
        "Sunday,  06-Nov-1994 08:49:37 GMT",
        "sunday, 06-nov-94 08:49:37 gmt",
        "sun nov  6 08:49:37 1994",
        "\"06 November 1994 08:49:37 +0000\"",
        "Sun, 06 Nov 1994 03:19:37 -0530",
        "Sun, 06 Nov 1994 09:49:37 GMT+01:00",
        "Sun, 06 Nov 1994 08:49:37 GMT; length=12",
    ] {
        assert_eq!(loose(text), date, "{text}");
    }
    for text in [
        "",
        "0",
        "-1",
        "never",
        "Sun, 06 Nov 1994",
        "Sun, 06 Nov 1994 08:49:37 AEST",
        "Sun, 32 Nov 1994 08:49:37 GMT",
        "Thu, 31 Nov 1994 08:49:37 GMT",
        "Sun, 32 Dec 1994 08:49:37 GMT",
        "Tue, 29 Feb 1994 08:49:37 GMT",
        "Sun, 06 Nov 1994 24:49:37 GMT",
        "Sun, 06 Nov 1969 08:49:37 GMT",
    ] {
        assert_eq!(loose(text), None, "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_date_reads_back(seconds in 0..253_402_300_800u64) {
        let date = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        prop_assert_eq!(loose(&httpdate::fmt_http_date(date)), Some(date));
    }
}
