//! What a fill asks of its protocol, and how plain HTTP answers.

use http::{HeaderMap, response::Parts};

use super::storable;
use crate::{
    directive::{Class, Directive},
    http::{CommonOptions, HttpProtocol, stored::conditional},
    observe::Reason,
};

/// Where HTTP and gRPC differ in a fill.
pub(crate) trait Protocol: Send + Sync + 'static {
    /// Whether its responses have a `Date`, and its hits an `Age`.
    const SHOWS_AGE: bool;

    fn common(&self) -> &CommonOptions;

    /// Takes off a request what must not shape a response that others wait for. Gives the headers
    /// to check the leader's own response against, if it is conditional.
    fn detach(&self, request: &mut HeaderMap) -> Option<HeaderMap>;

    /// Names in a response's `Vary` the request headers that the layer itself has chosen by.
    fn add_vary(&self, _response: &mut HeaderMap) {}

    fn class_at_head(&self, head: &Parts, directive: &Directive) -> Class;

    /// Whether the rest of the response can change what its head says.
    fn awaits_body(&self, head: &Parts) -> bool;

    /// What the whole response says. May add to the handler's directive.
    fn class_at_end(
        &self,
        head: &Parts,
        body: &[u8],
        trailers: Option<&HeaderMap>,
        directive: &mut Directive,
    ) -> Result<Class, Reason>;
}

impl<P: HttpProtocol> Protocol for P {
    const SHOWS_AGE: bool = true;

    fn common(&self) -> &CommonOptions {
        &self.http().common
    }

    fn detach(&self, request: &mut HeaderMap) -> Option<HeaderMap> {
        conditional::take_conditions(request)
    }

    fn add_vary(&self, response: &mut HeaderMap) {
        for name in self.http().negotiation.names() {
            storable::add_vary(response, name.as_ref());
        }
    }

    fn class_at_head(&self, head: &Parts, directive: &Directive) -> Class {
        match storable::is_partial(head.status) {
            true => Class::Particular,
            false => {
                directive.verdict(self.common().rules.class(head, self.common().is_per_user()))
            }
        }
    }

    fn awaits_body(&self, head: &Parts) -> bool {
        self.http().classifier.is_some() && !storable::is_partial(head.status)
    }

    fn class_at_end(
        &self,
        head: &Parts,
        body: &[u8],
        _: Option<&HeaderMap>,
        directive: &mut Directive,
    ) -> Result<Class, Reason> {
        if let Some(classifier) = &self.http().classifier {
            *directive = std::mem::take(directive).or(classifier(head, body));
        }
        Ok(self.class_at_head(head, directive))
    }
}
