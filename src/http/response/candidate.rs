//! A response that might be stored: what its head says, and then the entry that is made of it.

use std::time::Duration;

use http::{
    HeaderMap, HeaderValue,
    header::{DATE, ETAG},
    response::Parts,
};

use super::{cache_control::CacheControl, protocol::Protocol, revalidation, storable};
use crate::{
    directive::{Class, Directive},
    engine::{Declared, Draft, Kind, Lifetime, Payload, Ticket},
    http::{
        date,
        stored::{Flags, Stored, conditional},
    },
    observe::Reason,
};

pub(crate) struct Candidate<'a, P> {
    protocol: &'a P,
    pub head: Parts,
    pub class: Class,
    directive: Directive,
    control: CacheControl,
    renewal: Renewal,
    /// The one that was generated for it.
    pub etag: Option<HeaderValue>,
}

/// What revalidation adds to a response's lifetime.
#[derive(Clone, Copy)]
pub(crate) struct Renewal {
    /// How long it is kept past its expiry, if it has a validator.
    pub retention: Duration,
    /// The lifetime that a directive gave the entry which it renews.
    pub directed_ttl: Option<Duration>,
}

impl<'a, P: Protocol> Candidate<'a, P> {
    pub fn new(head: Parts, protocol: &'a P, mut renewal: Renewal, ticket: &mut Ticket) -> Self {
        let mut directive: Directive = head.extensions.get().cloned().unwrap_or_default();
        storable::add_tags(ticket.tags(), &head.headers);
        ticket.collect(&mut directive);
        if !revalidation::has_validator(&head) {
            renewal.retention = Duration::ZERO;
        }
        let can_revalidate = !renewal.retention.is_zero();
        let mut candidate = Self {
            protocol,
            control: protocol.common().rules.control(&head, can_revalidate),
            class: protocol.class_at_head(&head, &directive),
            head,
            directive,
            renewal,
            etag: None,
        };
        candidate.spare_stale_value(ticket);
        candidate
    }

    /// A 5xx that states a lifetime is still a failure where a stale value is being served.
    fn spare_stale_value(&mut self, ticket: &Ticket) {
        if self.head.status.is_server_error()
            && self.directive.class.is_none()
            && (ticket.is_refresh() || ticket.has_fallback())
        {
            self.class = Class::Failed;
        }
    }

    /// Refuses it if its head is enough for that, and otherwise dates it.
    pub fn admit_head(&mut self, ticket: &mut Ticket) -> Result<(), Reason> {
        let per_user = self.protocol.common().is_per_user();
        storable::check_shareable(&self.head.headers, &self.control, per_user)?;
        storable::vary(&self.head.headers)?;
        ticket.tags().check()?;
        if self.directive.class == Some(Class::Skipped) || !self.protocol.awaits_body(&self.head) {
            self.terms(ticket)?;
        }
        // Else the server would date each hit anew, and caches downstream would misjudge its age.
        if P::SHOWS_AGE
            && !self.head.headers.contains_key(DATE)
            && let Some(now) = date::now()
        {
            let _ = self.head.headers.try_insert(DATE, now);
        }
        Ok(())
    }

    pub fn wants_etag(&self) -> bool {
        self.protocol.common().rules.generates_etag
            && self.head.status.is_success()
            && !self.head.headers.contains_key(ETAG)
    }

    fn terms(&self, ticket: &Ticket) -> Result<(Kind, Lifetime), Reason> {
        let stated = self.control.declared(&self.head.headers);
        let declared = Declared {
            ttl: self.directed_ttl().or(stated.ttl),
            is_jittered: self.directive.ttl.is_none() && self.renewal.directed_ttl.is_some(),
            is_directed: self.directed_ttl().is_some(),
            retention: self.renewal.retention,
            ..stated
        };
        ticket.terms(self.class, declared)
    }

    fn directed_ttl(&self) -> Option<Duration> {
        self.directive.ttl.or(self.renewal.directed_ttl)
    }

    pub fn draft(
        &mut self,
        body: &[u8],
        trailers: Option<&HeaderMap>,
        ticket: &mut Ticket,
    ) -> Result<Draft, Reason> {
        // Before the classifier, what the body's stream applied; and after it, the classifier's tags.
        ticket.collect(&mut self.directive);
        let (head, directive) = (&self.head, &mut self.directive);
        self.class = self
            .protocol
            .class_at_end(head, body, trailers, directive)?;
        self.spare_stale_value(ticket);
        if let Some(trailers) = trailers {
            let per_user = self.protocol.common().is_per_user();
            storable::check_shareable(trailers, &CacheControl::parse(trailers), per_user)?;
            storable::add_tags(ticket.tags(), trailers);
        }
        ticket.collect(&mut self.directive);
        let terms = self.terms(ticket)?;
        if self.wants_etag() && terms.0 != Kind::Error {
            let headers = &mut self.head.headers;
            let etag = conditional::etag_of(body);
            self.etag = etag.filter(|etag| headers.try_insert(ETAG, etag.clone()).is_ok());
        }
        let flags = Flags {
            shows_age: P::SHOWS_AGE,
            generated_etag: self.etag.is_some(),
            directed_ttl: self.directed_ttl().is_some(),
        };
        // Decoded from its encoding, so that every tier serves the very same response.
        let headers = &self.head.headers;
        let payload = Stored::encode(self.head.status, headers, body, trailers, flags);
        let stored = Stored::decode(payload.clone()).ok_or(Reason::Unencodable)?;
        Ok(Draft::new(stored, payload, terms, storable::vary(headers)?))
    }
}
