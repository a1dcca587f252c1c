//! The options that HTTP and gRPC have in common, and their part of a key.

use std::sync::Arc;

use http::{
    HeaderName, HeaderValue, Request,
    header::{AUTHORIZATION, COOKIE, HOST, PROXY_AUTHORIZATION},
    request::Parts,
};

use crate::{
    engine::{Key, Selector},
    fields,
    http::{explain::Authorizer, response::rules::Rules},
    observe::Reason,
    tenant::Tenant,
};

pub(crate) type FromParts = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct CommonOptions {
    pub scope: Scope,
    pub rules: Rules,
    pub tenant: Option<FromParts>,
    pub credential_headers: Vec<HeaderName>,
    pub key_headers: Vec<HeaderName>,
    pub explains: Option<Authorizer>,
    /// Response headers that audits do not compare.
    pub unaudited: Arc<[HeaderName]>,
}

#[derive(Clone, Default)]
pub(crate) enum Scope {
    /// Shared by requests without credentials.
    #[default]
    Anonymous,
    Public,
    PerUser(FromParts),
}

impl CommonOptions {
    #[inline]
    pub fn is_credential(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        value.is_sensitive()
            || matches!(*name, AUTHORIZATION | PROXY_AUTHORIZATION | COOKIE)
            || matches!(
                name.as_str(),
                "x-api-key" | "api-key" | "x-auth-token" | "x-access-token"
            )
            || self.credential_headers.contains(name)
    }

    pub fn is_per_user(&self) -> bool {
        matches!(self.scope, Scope::PerUser(_))
    }

    pub fn tenant(&self, parts: &Parts) -> Option<Tenant> {
        Some(Tenant::named(&self.tenant.as_ref()?(parts)?))
    }

    /// Starts a key with the request's tenant, its scope and the chosen headers.
    #[inline]
    pub fn start_key(
        &self,
        key: &mut Key,
        parts: &Parts,
        has_credentials: bool,
    ) -> Result<(), Reason> {
        if self.tenant.is_some() {
            key.confine(&Some(self.tenant(parts).ok_or(Reason::NoTenant)?));
        }
        match &self.scope {
            Scope::Anonymous if has_credentials => return Err(Reason::Credentials),
            Scope::Anonymous => key.mark(b'a'),
            Scope::Public => key.mark(b'p'),
            Scope::PerUser(identity) => {
                let user = identity(parts)
                    .filter(|user| !user.is_empty())
                    .ok_or(Reason::NoIdentity)?;
                key.mark(b'u');
                key.text(&user);
            }
        }
        for name in &self.key_headers {
            key.mark(b'h');
            key.text(name.as_str());
            add_field(key, parts, name.as_str());
        }
        Ok(())
    }
}

/// Adds a field so that repeated lines and spaces around commas make no difference. A missing field
/// differs from an empty one. `name` is in lower case.
pub(crate) fn add_field(key: &mut Key, request: &Parts, name: &str) {
    // For the few headers of a request, a scan is quicker than parsing and hashing the name.
    for (own, line) in &request.headers {
        if own.as_str() == name {
            add_line(key, line.as_bytes());
        }
    }
    // HTTP/2 has the host in the URI. Where both are given, the service may go by either.
    if name == "host"
        && let Some(authority) = request.uri.authority().map(|it| it.as_str())
        && (request.headers.get(HOST)).is_none_or(|host| host != authority)
    {
        add_member(key, authority.as_bytes());
    }
    key.end();
}

fn add_line(key: &mut Key, line: &[u8]) {
    match line.contains(&b'"') {
        // Inside quotes, commas and spaces count.
        true => fields::members(line).for_each(|member| add_member(key, member)),
        false => (line.split(|&it| it == b',')).for_each(|it| add_member(key, it.trim_ascii())),
    }
}

#[inline]
fn add_member(key: &mut Key, member: &[u8]) {
    key.mark(b',');
    key.extend(member);
}

/// A request's head, as what selects its variant.
pub(crate) struct RequestHead(pub Parts);

impl Selector for RequestHead {
    fn select(&self, names: &str, key: &mut Key) {
        // An array as the pattern is quicker for short text than a lone `char`.
        names
            .split([','])
            .for_each(|name| add_field(key, &self.0, name));
    }
}

/// A copy only selects, so it is spared the extensions.
impl Clone for RequestHead {
    fn clone(&self) -> Self {
        let (mut copy, ()) = Request::new(()).into_parts();
        (copy.uri, copy.headers) = (self.0.uri.clone(), self.0.headers.clone());
        Self(copy)
    }
}
