//! What a response's `Cache-Control`, `Expires` and `Age` say to a shared cache.

use std::{
    iter,
    time::{Duration, SystemTime},
};

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{AGE, CACHE_CONTROL, DATE, EXPIRES},
};
use sfv::{BareItem, Dictionary, ListEntry, Parser};

use crate::{engine::Declared, fields, http::date};

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct CacheControl {
    pub no_store: bool,
    /// With a list of fields too, as is `private`: storing the rest is allowed, but never needed.
    pub no_cache: bool,
    pub private: bool,
    pub must_revalidate: bool,
    pub must_understand: bool,
    max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    stale_while_revalidate: Option<Duration>,
    stale_if_error: Option<Duration>,
    public: bool,
}

impl CacheControl {
    pub fn parse(headers: &HeaderMap) -> Self {
        Self::of_field(headers, &CACHE_CONTROL)
    }

    /// Whatever can be read in the field, however broken the rest is.
    pub fn of_field(headers: &HeaderMap, name: &HeaderName) -> Self {
        Self::read(fields::list(headers, name).flat_map(directives))
    }

    /// With `Expires` in place of a missing `max-age`. If `strict`, a lifetime counts as zero
    /// unless it is spelled as the RFC has it.
    pub fn of_response(headers: &HeaderMap, strict: bool) -> Self {
        let mut control = Self::read(fields::list(headers, CACHE_CONTROL).flat_map(|member| {
            let counts = !strict || has_plain_number(member);
            directives(member).map(move |(name, seconds)| (name, seconds.filter(|_| counts)))
        }));
        control.max_age = control.max_age.or_else(|| expires_in(headers, strict));
        control
    }

    /// A field of RFC 9213; `None` unless it parses and has a directive that this cache knows.
    /// Only if `strict` do quotes around a number matter, and semicolons in place of commas.
    pub fn targeted(headers: &HeaderMap, name: &HeaderName, strict: bool) -> Option<Self> {
        let lines = headers.get_all(name).iter().map(HeaderValue::as_bytes);
        let text = Vec::from_iter(lines).join(&b',').to_ascii_lowercase();
        let members: Dictionary = Parser::new(&text).parse().ok()?;
        let mut directives = Vec::new();
        for (name, member) in &members {
            if let ListEntry::Item(item) = member {
                directives.push((name, &item.bare_item));
                directives.extend(item.params.iter().filter(|_| !strict));
            }
        }
        let control = Self::read(directives.into_iter().filter_map(|(name, value)| {
            let seconds = match value {
                BareItem::Boolean(false) => return None,
                BareItem::Integer(number) => u64::try_from(*number).ok().map(Duration::from_secs),
                BareItem::String(text) if !strict => fields::seconds(text.as_str().as_bytes()),
                _ => None,
            };
            let is_lifetime = matches!(name.as_str(), "max-age" | "s-maxage");
            (seconds.is_some() || !is_lifetime || !strict)
                .then_some((name.as_str().as_bytes(), seconds))
        }));
        (control != Self::default()).then_some(control)
    }

    fn read<'a>(directives: impl Iterator<Item = (&'a [u8], Option<Duration>)>) -> Self {
        let mut control = Self::default();
        for (name, seconds) in directives {
            // An unreadable number counts as zero, and of two the smaller wins.
            let seconds = seconds.unwrap_or_default();
            let least = |span: &mut Option<Duration>| {
                *span = Some(span.map_or(seconds, |span| span.min(seconds)))
            };
            match &name.to_ascii_lowercase()[..] {
                b"no-store" => control.no_store = true,
                b"no-cache" => control.no_cache = true,
                b"private" => control.private = true,
                b"public" => control.public = true,
                b"must-understand" => control.must_understand = true,
                b"must-revalidate" | b"proxy-revalidate" => control.must_revalidate = true,
                b"max-age" => least(&mut control.max_age),
                b"s-maxage" => least(&mut control.s_maxage),
                b"stale-while-revalidate" => least(&mut control.stale_while_revalidate),
                b"stale-if-error" => least(&mut control.stale_if_error),
                _ => {}
            }
        }
        control
    }

    /// Whether a request with this field asks for the origin's own answer.
    pub fn wants_origin(&self) -> bool {
        self.no_cache || self.no_store || self.max_age == Some(Duration::ZERO)
    }

    pub fn declared(&self, headers: &HeaderMap) -> Declared {
        let lifetime = self.s_maxage.or(self.max_age);
        let never_stale = self.must_revalidate.then_some(Duration::ZERO);
        let age = age(headers);
        // A response that comes stale has used up that much of its stale limits.
        let overdue = lifetime.map_or(Duration::ZERO, |lifetime| age.saturating_sub(lifetime));
        let left = |limit: Duration| limit.saturating_sub(overdue);
        Declared {
            ttl: lifetime.map(|lifetime| lifetime.saturating_sub(age)),
            stale: never_stale.or(self.stale_while_revalidate).map(left),
            stale_if_error: never_stale.or(self.stale_if_error).map(left),
            ..Declared::default()
        }
    }
}

/// The names and numbers in one member of the list. There should be one, but a semicolon or a
/// space in place of a comma, or quotes around the whole field, must not hide a `private`.
fn directives(mut text: &[u8]) -> impl Iterator<Item = (&[u8], Option<Duration>)> {
    let in_name = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    iter::from_fn(move || {
        take_while(&mut text, |byte| !in_name(byte));
        let name = Some(take_while(&mut text, in_name)).filter(|name| !name.is_empty())?;
        let Some(rest) = text.trim_ascii_start().strip_prefix(b"=") else {
            return Some((name, None));
        };
        text = rest.trim_ascii_start();
        let opening = take_while(&mut text, |byte| matches!(byte, b'"' | b'\''));
        let ends: &[u8] = match opening {
            b"\"" if text.contains(&b'"') => b"\"",
            _ => b" \t,;\"'",
        };
        let argument = take_while(&mut text, |byte| !ends.contains(&byte));
        Some((name, fields::seconds(argument)))
    })
}

/// Whether it is `name=60` or `name="60"`, and nothing else.
fn has_plain_number(member: &[u8]) -> bool {
    let mut halves = member.splitn(2, |&byte| byte == b'=');
    let (name, argument) = (halves.next(), halves.next().unwrap_or_default());
    let ([b'"', digits @ .., b'"'] | digits) = argument;
    name.is_some_and(|name| HeaderName::from_bytes(name).is_ok())
        && digits.iter().all(u8::is_ascii_digit)
}

fn take_while<'a>(text: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let len = text.iter().take_while(|&&byte| wanted(byte)).count();
    let (taken, rest) = text.split_at(len);
    *text = rest;
    taken
}

/// How long a cache nearer to the origin has held the response.
pub(crate) fn age(headers: &HeaderMap) -> Duration {
    let first = fields::list(headers, AGE).next();
    first.and_then(fields::seconds).unwrap_or_default()
}

/// Counted from the response's own `Date`, so that both times come from one clock.
fn expires_in(headers: &HeaderMap, strict: bool) -> Option<Duration> {
    let mut lines = headers.get_all(EXPIRES).iter();
    let (first, second) = (lines.next()?, lines.next());
    let counts = !strict || (second.is_none() && date::is_legal(first));
    let expires = date::get(headers, EXPIRES).filter(|_| counts);
    let sent = date::get(headers, DATE).unwrap_or_else(SystemTime::now);
    let left = expires.unwrap_or(sent).duration_since(sent);
    Some(left.unwrap_or_default())
}
