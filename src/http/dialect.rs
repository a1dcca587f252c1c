//! How a fill reads a plain HTTP response.

use http::{HeaderMap, response::Parts};

use super::{
    Access, Http, conditional,
    exchange::{Certainty, Dialect},
    storable,
};
use crate::{
    directive::{Class, Directive},
    observe::Reason,
};

impl Dialect for Http {
    const SHOWS_AGE: bool = true;

    fn access(&self) -> &Access {
        &self.access
    }

    fn detach(&self, request: &mut HeaderMap) -> Option<HeaderMap> {
        conditional::take_conditions(request)
    }

    fn class_at_head(&self, head: &Parts, directive: &Directive) -> (Class, Certainty) {
        if storable::is_partial(head.status) {
            return (Class::Particular, Certainty::Final);
        }
        let classified_later = self.classifier.is_some() && directive.class != Some(Class::Skipped);
        let class = directive.class.unwrap_or(storable::class(head.status));
        (
            class,
            if classified_later {
                Certainty::Tentative
            } else {
                Certainty::Final
            },
        )
    }

    fn class_at_end(
        &self,
        head: &Parts,
        body: &[u8],
        _: Option<&HeaderMap>,
        directive: &mut Directive,
    ) -> Result<Class, Reason> {
        if let Some(classifier) = &self.classifier {
            *directive = std::mem::take(directive).or(classifier(head, body));
        }
        Ok(self.class_at_head(head, directive).0)
    }
}
