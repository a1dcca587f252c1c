//! Header fields as people write them: in any case, spaced, quoted, and over several lines.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, header::AsHeaderName};

/// The members of a comma-separated field, over all its lines.
pub(crate) fn list(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|line| members(line.as_bytes()))
}

/// Splits at commas outside quotes.
pub(crate) fn members(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(line, b",")
}

/// Splits at commas and spaces outside quotes.
pub(crate) fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    split(line, b", \t")
}

/// A quote that is never closed hides nothing.
pub(crate) fn split<'a>(
    line: &'a [u8],
    separators: &'static [u8],
) -> impl Iterator<Item = &'a [u8]> {
    let (mut whole, mut quotes) = (Quotes::default(), Quotes::default());
    let balanced = !line.iter().fold(false, |_, &byte| whole.inside(byte));
    line.split(move |&byte| !(quotes.inside(byte) && balanced) && separators.contains(&byte))
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

#[derive(Default)]
struct Quotes {
    open: bool,
    escaped: bool,
}

impl Quotes {
    /// Whether a quoted string is open after `byte`.
    fn inside(&mut self, byte: u8) -> bool {
        self.open ^= byte == b'"' && !self.escaped;
        self.escaped = self.open && byte == b'\\' && !self.escaped;
        self.open
    }
}

pub(crate) fn unquoted(text: &[u8]) -> &[u8] {
    match text.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        text => text,
    }
}

/// The name and value of `name=value`.
pub(crate) fn parameter(text: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = text.splitn(2, |&byte| byte == b'=');
    let name = halves.next().unwrap_or_default().trim_ascii();
    (name, unquoted(halves.next().unwrap_or_default()))
}

/// What a media type or a preference is without its parameters.
pub(crate) fn essence(text: &[u8]) -> &[u8] {
    unquoted(text.split(|&byte| byte == b';').next().unwrap_or_default())
}

/// A number too large to count with is as large as can be.
pub(crate) fn number(text: &[u8]) -> Option<u64> {
    let digits = Some(unquoted(text)).filter(|digits| !digits.is_empty())?;
    digits.iter().try_fold(0u64, |sum, &digit| {
        let digit = char::from(digit).to_digit(10)?;
        Some(sum.saturating_mul(10).saturating_add(digit.into()))
    })
}

pub(crate) fn seconds(text: &[u8]) -> Option<Duration> {
    number(text).map(Duration::from_secs)
}

/// Whether a `Content-Type` is `kind`, whatever its parameters.
pub(crate) fn is_type(value: &HeaderValue, kind: &str) -> bool {
    essence(value.as_bytes()).eq_ignore_ascii_case(kind.as_bytes())
}
