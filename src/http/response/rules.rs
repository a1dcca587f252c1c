//! How a layer reads what a response says about caching: by default, by a header that is meant for
//! this cache alone, or by all of RFC 9111.

use std::time::{Duration, SystemTime};

use http::{
    HeaderMap, HeaderName,
    header::{AGE, DATE},
    response::Parts,
};

use super::{
    cache_control::{self, CacheControl},
    storable,
};
use crate::{directive::Class, http::date, policy::Policy};

/// Under RFC 9111, `no-cache` needs an expired entry to be kept, whatever the policy.
const RFC_RETENTION: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub(crate) struct Rules {
    /// Headers that take the place of `Cache-Control`. The first that a response has counts.
    pub targeted: Vec<HeaderName>,
    pub rfc9111: bool,
    pub generates_etag: bool,
}

impl Rules {
    /// How long an expired entry is kept for asking the origin whether it changed.
    pub(crate) fn retention(&self, policy: &Policy) -> Duration {
        let usual = self.rfc9111.then_some(RFC_RETENTION);
        policy.revalidate_for.or(usual).unwrap_or_default()
    }

    /// The directives that hold for this cache.
    pub(crate) fn control(&self, head: &Parts, can_revalidate: bool) -> CacheControl {
        let (headers, strict) = (&head.headers, self.rfc9111);
        let mut control = CacheControl::of_response(headers, strict);
        let targeted = |name| CacheControl::targeted(headers, name, strict);
        let is_private = |name| !strict && CacheControl::of_field(headers, name).private;
        match self.targeted.iter().find_map(targeted) {
            // A blanket header from a middleware must not share a page that is for one user.
            Some(mut targeted) => {
                targeted.private |= control.private;
                control = targeted;
            }
            // Nor must a typing error.
            None => control.private |= self.targeted.iter().any(is_private),
        }
        if strict {
            control.must_revalidate |= control.s_maxage.is_some();
            if control.must_understand {
                control.no_store = head.status.canonical_reason().is_none();
            }
            if control.no_cache && can_revalidate {
                (control.no_cache, control.must_revalidate) = (false, true);
                control.s_maxage = Some(Duration::ZERO);
            }
        }
        control
    }

    /// The status's own class, unless a stated lifetime makes a value of it.
    pub(crate) fn class(&self, head: &Parts, per_user: bool) -> Class {
        let class = storable::class(head.status);
        let may_be_value = match head.status.as_u16() {
            _ if matches!(class, Class::Value | Class::Absent) => false,
            302 | 303 | 307 => true,
            // These answer a header that is not in the key, or RFC 6585 forbids storing them.
            412 | 416 | 428 | 429 | 431 | 511 => false,
            _ => self.rfc9111,
        };
        let is_storable = || {
            let control = self.control(head, false);
            let ttl = control.declared(&head.headers).ttl;
            ttl > Some(Duration::ZERO)
                && storable::check_shareable(&head.headers, &control, per_user).is_ok()
        };
        if may_be_value && is_storable() {
            Class::Value
        } else {
            class
        }
    }

    /// Under RFC 9111, restates `Age` with what `Date` and the request's `delay` add to it.
    pub(crate) fn correct_age(&self, response: &mut HeaderMap, delay: Duration) {
        if !self.rfc9111 {
            return;
        }
        let sent = date::get(response, DATE);
        let apparent = sent.and_then(|sent| SystemTime::now().duration_since(sent).ok());
        let corrected = cache_control::age(response).saturating_add(delay);
        if let age @ 1.. = corrected.max(apparent.unwrap_or_default()).as_secs() {
            let _ = response.try_insert(AGE, age.into());
        }
    }
}
