//! From a request to its key, or to the reason that it goes past the cache.

use http::{
    HeaderValue, Method, Response, StatusCode, Uri,
    header::{self, CONTENT_ENCODING, CONTENT_TYPE},
    request::Parts,
    uri::Scheme,
};
use http_body::Body;

use super::{
    location::Base,
    options::add_field,
    read::{Notes, Wants},
    write::Written,
};
use crate::{
    engine::{Key, Tags, key_tag, path_tag},
    fields,
    http::{
        Http, HttpProtocol, ResponseBody, explain, response::cache_control::CacheControl,
        stored::range,
    },
    observe::{Meter, Reason},
    spelling,
    tenant::Tenant,
};

/// What the key function gave for a read, if the layer has one.
pub(crate) struct CustomKey(Option<String>);

impl<P: HttpProtocol> Notes<P> for CustomKey {
    fn tags(&self, request: &Parts) -> Tags {
        let paths = paths(request).flat_map(spelling::stored_path);
        Tags::implicit(paths.chain(self.0.as_deref().map(key_tag)))
    }

    fn is_rejected(&self, request: &Parts, protocol: &P, meter: &Meter) -> bool {
        (protocol.http().guard.as_ref()).is_some_and(|rejects| rejects(request, meter))
    }

    fn route(request: &Parts) -> Option<&str> {
        explain::route(request)
    }

    fn refusal(status: StatusCode) -> Response<ResponseBody> {
        let mut response = Response::default();
        *response.status_mut() = status;
        if status == StatusCode::SERVICE_UNAVAILABLE {
            response.headers_mut().insert(header::RETRY_AFTER, 1.into());
        }
        response
    }
}

fn paths(parts: &Parts) -> impl Iterator<Item = &str> {
    let (sent, rewritten) = uris(parts);
    [sent].into_iter().chain(rewritten).map(Uri::path)
}

/// The URI as the client sent it; and the one that the service gets, if a layer has done more to it
/// than strip a prefix.
#[inline]
fn uris(parts: &Parts) -> (&Uri, Option<&Uri>) {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(sent)) = parts.extensions.get() {
        let own = &parts.uri;
        let nested = (own.path() == "/" || sent.path().ends_with(own.path()))
            && own.query() == sent.query()
            && own.authority() == sent.authority();
        return (sent, (!nested).then_some(own));
    }
    (&parts.uri, None)
}

impl Http {
    /// What a write invalidates. Its path is not enough: a request for another path may have filled
    /// the entry under its key.
    pub(crate) fn written(&self, parts: &Parts, view: Option<Tenant>) -> Written {
        let custom_key = self.key_fn.as_ref().and_then(|key_fn| key_fn(parts));
        let tags = paths(parts).map(path_tag);
        Written {
            tenant: self.common.tenant(parts).or(view),
            tags: tags.chain(custom_key.as_deref().map(key_tag)).collect(),
            base: Base::new(uris(parts).0, &parts.headers),
        }
    }

    /// Builds the key of a read, in one pass over its headers. `content` is its body, if that was
    /// read for the key.
    #[inline]
    pub(crate) fn key(
        &self,
        key: &mut Key,
        parts: &Parts,
        body: &impl Body,
        content: Option<&[u8]>,
    ) -> Result<(Wants, CustomKey), Reason> {
        let (mut host, mut credentials, mut has_body) = (None, false, false);
        let mut wants = Wants::Whole;
        for (name, value) in &parts.headers {
            credentials |= self.common.is_credential(name, value);
            match *name {
                // Which of two the service would go by is unknown.
                header::HOST if host.replace(value).is_some_and(|first| first != value) => {
                    return Err(Reason::NoKey);
                }
                header::IF_NONE_MATCH | header::IF_MODIFIED_SINCE => {
                    wants = wants.max(Wants::IfChanged)
                }
                header::IF_MATCH | header::IF_UNMODIFIED_SINCE => return Err(Reason::Precondition),
                // A proxy inside would drop a header that the key counts, and fill it wrongly.
                header::CONNECTION if value != "keep-alive" && names_a_header(value) => {
                    return Err(Reason::NoKey);
                }
                header::RANGE if range::is_of_bytes(value) => wants = Wants::Range,
                header::RANGE => return Err(Reason::Range),
                // Some clients offer h2c with every request, and servers of today ignore it.
                header::UPGRADE if !value.as_bytes().trim_ascii().eq_ignore_ascii_case(b"h2c") => {
                    return Err(Reason::Upgrade);
                }
                header::CONTENT_LENGTH => has_body |= fields::number(value.as_bytes()) != Some(0),
                header::TRANSFER_ENCODING => has_body = true,
                _ => {}
            }
        }
        match content {
            // To a POST, a condition means "fail if it matches", which only the origin can judge.
            Some(_) if parts.method == Method::POST && wants != Wants::Whole => {
                return Err(Reason::Precondition);
            }
            Some(content) => add_content(key, parts, content),
            None if has_body || !(body.is_end_stream() || body.size_hint().exact() == Some(0)) => {
                return Err(Reason::RequestBody);
            }
            None => {}
        }
        if self.honors_no_cache && wants_origin(parts) {
            return Err(Reason::ClientNoCache);
        }
        self.common.start_key(key, parts, credentials)?;
        if let Some(key_fn) = &self.key_fn {
            let custom = key_fn(parts).ok_or(Reason::NoKey)?;
            key.mark(b'k');
            key.text(&custom);
            return Ok((wants, CustomKey(Some(custom))));
        }
        let (sent, rewritten) = uris(parts);
        self.add_target(key, sent, host);
        if let Some(rewritten) = rewritten {
            key.mark(b'>');
            key.text(rewritten.authority().map_or("", |it| it.as_str()));
            self.add_target(key, rewritten, None);
        } else if parts.uri.path().len() != sent.path().len() {
            // A rewrite may look like a nest, and strip more for some requests than for others.
            key.mark(b'<');
            key.text(parts.uri.path());
        }
        Ok((wants, CustomKey(None)))
    }

    #[inline]
    fn add_target(&self, key: &mut Key, uri: &Uri, host: Option<&HeaderValue>) {
        if self.common.rules.rfc9111 && uri.scheme() == Some(&Scheme::HTTPS) {
            key.mark(b's');
        }
        if !self.ignores_host {
            let host = host.map(HeaderValue::as_bytes);
            if let Some(host) = host {
                add_host(key, host);
            }
            // Both count if they differ, since the service may go by either.
            if let Some(authority) = uri.authority().map(|it| it.as_str().as_bytes())
                && host.is_none_or(|host| !host.eq_ignore_ascii_case(authority))
            {
                add_host(key, authority);
            }
        }
        let Some(chosen) = &self.query_params else {
            key.mark(b'/');
            return key.text(uri.path_and_query().map_or("", |target| target.as_str()));
        };
        key.mark(b'?');
        key.text(uri.path());
        for wanted in chosen {
            let pairs = uri.query().unwrap_or_default().split('&');
            pairs
                .filter(|pair| wanted.matches(pair.as_bytes()))
                .for_each(|pair| key.text(pair));
        }
    }
}

/// The body goes in as a hash, since the local tier holds each entry's key.
fn add_content(key: &mut Key, parts: &Parts, content: &[u8]) {
    key.mark(b'b');
    key.text(parts.method.as_str());
    for line in parts.headers.get_all(CONTENT_TYPE) {
        key.mark(b't');
        fields::split(line.as_bytes(), b";").for_each(|piece| add_type_piece(key, piece));
    }
    key.mark(b'e');
    add_field(key, parts, CONTENT_ENCODING.as_str());
    key.text(&blake3::hash(content).to_hex());
}

/// Case counts only in the value of a parameter other than `charset`, such as a boundary.
fn add_type_piece(key: &mut Key, piece: &[u8]) {
    let (name, value) = fields::parameter(piece);
    key.mark(b';');
    key.extend_lowercase(name);
    key.mark(b'=');
    match name.eq_ignore_ascii_case(b"charset") {
        true => key.extend_lowercase(value),
        false => key.extend(value),
    }
    key.end();
}

#[inline]
fn add_host(key: &mut Key, name: &[u8]) {
    key.mark(b'@');
    key.extend_lowercase(name);
    key.end();
}

fn names_a_header(connection: &HeaderValue) -> bool {
    let usual = ["keep-alive", "close", "upgrade", "http2-settings", "te"].map(str::as_bytes);
    let mut names = fields::members(connection.as_bytes());
    names.any(|name| !usual.iter().any(|usual| usual.eq_ignore_ascii_case(name)))
}

fn wants_origin(parts: &Parts) -> bool {
    CacheControl::parse(&parts.headers).wants_origin()
        || fields::list(&parts.headers, header::PRAGMA)
            .any(|pragma| pragma.eq_ignore_ascii_case(b"no-cache"))
}
