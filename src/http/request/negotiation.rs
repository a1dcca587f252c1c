//! Picks one of a layer's offers by a request's `Accept` headers.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, IF_RANGE, RANGE},
};

use crate::{fields, http::stored::range};

const IDENTITY: HeaderValue = HeaderValue::from_static("identity");

/// The offers for each header.
#[derive(Clone, Default)]
pub(crate) struct Negotiation(Vec<(HeaderName, Vec<HeaderValue>)>);

impl Negotiation {
    pub fn offer(&mut self, name: HeaderName, offers: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut values = Vec::new();
        for offer in offers {
            match HeaderValue::from_str(offer.as_ref().trim()) {
                Ok(value) if !value.is_empty() => values.push(value),
                _ => tracing::warn!("negotiate: {:?} is no value for {name}", offer.as_ref()),
            }
        }
        values.extend((name == ACCEPT_ENCODING).then_some(IDENTITY));
        self.0.retain(|(earlier, _)| *earlier != name);
        self.0.push((name, values));
    }

    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.0.iter().map(|(name, _)| name)
    }

    /// Replaces each header with its choice.
    #[inline]
    pub fn choose(&self, request: &mut HeaderMap) {
        for (name, offers) in &self.0 {
            let Some(choice) = best(request, name, offers) else {
                continue;
            };
            // Later on, nothing would show that a layer outside may have compressed the other parts.
            if choice == IDENTITY
                && request.contains_key(IF_RANGE)
                && range::takes_a_coding(request)
            {
                request.remove(RANGE);
            }
            let _ = request.try_insert(name, choice.clone());
        }
    }
}

fn best<'a>(
    request: &HeaderMap,
    name: &HeaderName,
    offers: &'a [HeaderValue],
) -> Option<&'a HeaderValue> {
    let wishes = Vec::from_iter(fields::list(request, name).filter_map(Preference::parse));
    // A wish for `de-AT` is one for `de`, if that is the nearest on offer, but none for `de-CH`.
    let falls_back = |wish: &Preference, offer: &HeaderValue| {
        let shorter = offers.iter().filter(|it| starts(it.as_bytes(), wish.range));
        let may = name == ACCEPT_LANGUAGE && wish.weight > 0;
        may && shorter.max_by_key(|it| it.len()) == Some(offer)
    };
    let weight = |offer: &HeaderValue| {
        let rank = |wish: &Preference| {
            let shortened = falls_back(wish, offer).then_some((offer.len(), 0));
            let closeness = wish.closeness(name, offer.as_bytes()).or(shortened)?;
            // Of two wishes that are equally close, a refusal counts.
            Some((closeness, wish.weight == 0, wish.weight))
        };
        wishes.iter().filter_map(rank).max().map_or(0, |it| it.2)
    };
    // Of equals, `max_by_key` takes the last.
    match (offers.iter().rev().map(|offer| (offer, weight(offer)))).max_by_key(|it| it.1)? {
        (_, 0) if name == ACCEPT_ENCODING => offers.last(),
        (offer, _) => Some(offer),
    }
}

/// One member of an `Accept` header, such as `text/html;level=1;q=0.5`.
pub(crate) struct Preference<'a> {
    pub range: &'a [u8],
    /// In thousandths.
    pub weight: u16,
    member: &'a [u8],
}

impl<'a> Preference<'a> {
    pub fn parse(member: &'a [u8]) -> Option<Self> {
        let weight = match parameters(member).find(|(name, _)| name.eq_ignore_ascii_case(b"q")) {
            Some((_, weight)) => str::from_utf8(weight).ok()?.parse::<f32>().ok()?,
            None => 1.0,
        };
        (0.0..=1.0).contains(&weight).then(|| Self {
            range: fields::essence(member),
            weight: (weight * 1000.0).round() as u16,
            member,
        })
    }

    /// How exactly it names `offer`, if it does. The most exact one gives the offer its weight.
    fn closeness(&self, header: &HeaderName, offer: &[u8]) -> Option<(usize, usize)> {
        let (range, own) = (self.range, fields::essence(offer));
        let is_named = match range {
            b"*" | b"*/*" => return Some((0, 0)),
            [kind @ .., b'/', b'*'] => starts(kind, own),
            _ if header == ACCEPT_LANGUAGE => starts(range, own),
            _ if range.eq_ignore_ascii_case(b"x-gzip") => own.eq_ignore_ascii_case(b"gzip"),
            _ => range.eq_ignore_ascii_case(own),
        };
        let same = <[u8]>::eq_ignore_ascii_case;
        // Clients add a charset out of habit, and mean no other type by it.
        let mut wanted =
            parameters(self.member).filter(|it| !same(it.0, b"q") && !same(it.0, b"charset"));
        let shared = wanted.try_fold(0, |count, (name, value)| {
            let mut offered = parameters(offer);
            offered
                .any(|it| same(it.0, name) && same(it.1, value))
                .then_some(count + 1)
        })?;
        is_named.then_some((range.strip_suffix(b"/*").unwrap_or(range).len(), shared))
    }
}

/// Whether `whole` is `start`, or goes on from it with a subtag or a subtype.
fn starts(start: &[u8], whole: &[u8]) -> bool {
    (whole.split_at_checked(start.len())).is_some_and(|(head, rest)| {
        head.eq_ignore_ascii_case(start) && matches!(rest, [] | [b'-' | b'_' | b'/', ..])
    })
}

fn parameters(member: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    fields::split(member, b";").skip(1).map(fields::parameter)
}
