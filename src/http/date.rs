//! Dates in header fields: the three legal formats, and the near misses that servers send.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, HeaderValue};

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const DAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";

/// The date on the first line of a field.
pub(super) fn get(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    let text = headers.get(name)?.to_str().ok()?;
    httpdate::parse_http_date(text).ok().or_else(|| loose(text))
}

pub(super) fn now() -> Option<HeaderValue> {
    httpdate::fmt_http_date(SystemTime::now()).try_into().ok()
}

/// Whether it has the shape of one of HTTP's three formats, in any letter case.
pub(super) fn is_legal(date: &HeaderValue) -> bool {
    let mut text = date.as_bytes().trim_ascii().to_ascii_lowercase();
    (text.iter_mut().filter(|it| it.is_ascii_digit())).for_each(|digit| *digit = b'0');
    let text = String::from_utf8_lossy(&text);
    let text = (MONTHS.iter()).fold(text.into_owned(), |text, name| text.replace(name, "M"));
    let is_day = |day: &str| match (text.strip_prefix(day), text.strip_prefix(&day[..3])) {
        (Some(rest), _) => rest == ", 00-M-00 00:00:00 gmt",
        (_, Some(", 00 M 0000 00:00:00 gmt")) => true,
        (_, rest) => matches!(rest, Some(" M 00 00:00:00 0000" | " M  0 00:00:00 0000")),
    };
    DAYS.split(' ').any(is_day)
}

/// Takes any case, spacing, quotes or weekday, a day of one digit, `UTC` or an offset for `GMT`,
/// and the `; length=` that old browsers append. A zone by any other name is no date.
fn loose(text: &str) -> Option<SystemTime> {
    let text = text.split(';').next()?.to_ascii_lowercase();
    let (mut numbers, mut month, mut time, mut offset) = (Vec::new(), None, None, 0);
    for word in text.split([' ', '\t', ',', '"']) {
        if let Some(zone) = zone(word) {
            offset = zone;
        } else if word.contains(':') {
            time = Some(time_of_day(word)?);
        } else {
            for part in word.split('-').filter(|part| !part.is_empty()) {
                match MONTHS.iter().position(|name| part.starts_with(name)) {
                    Some(index) => month = Some(index as i64),
                    // The weekday, which comes first.
                    None if numbers.is_empty() && part.starts_with(char::is_alphabetic) => {}
                    None => numbers.push(i64::from(part.parse::<u16>().ok()?)),
                }
            }
        }
    }
    let [day @ (1..), year] = numbers[..] else {
        return None;
    };
    let year = match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        _ => year,
    };
    let (days, next_month) = (days_since_1970(year, month?, day), month? + 1);
    if days >= days_since_1970(year, next_month, 1) {
        return None;
    }
    let seconds = days * 86_400 + time? - offset;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
}

/// The seconds by which a zone is ahead of GMT.
fn zone(word: &str) -> Option<i64> {
    let names = ["gmt", "utc", "ut", "z"];
    let offset = names.iter().find_map(|name| word.strip_prefix(name));
    if offset == Some("") {
        return Some(0);
    }
    let offset = offset.unwrap_or(word).replace(':', "");
    let is_offset = offset.len() == 5 && offset.starts_with(['+', '-']);
    let number = offset.parse::<i64>().ok().filter(|_| is_offset)?;
    Some(number / 100 * 3600 + number % 100 * 60)
}

fn time_of_day(word: &str) -> Option<i64> {
    let parts = word.split(':').map(|part| part.parse::<u8>().ok());
    match parts.collect::<Option<Vec<_>>>()?[..] {
        [hours @ 0..24, minutes @ 0..60, seconds @ 0..=60] => {
            Some(i64::from(hours) * 3600 + i64::from(minutes) * 60 + i64::from(seconds))
        }
        _ => None,
    }
}

/// `month` counts from 0, and 12 is the next January. The year is taken to begin in March, which
/// puts a leap day at its end.
fn days_since_1970(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = (year - i64::from(month < 2), (month + 10) % 12);
    let leap_days = year / 4 - year / 100 + year / 400;
    year * 365 + leap_days + (153 * month + 2) / 5 + day - 719_469
}

#[cfg(test)]
mod tests;
