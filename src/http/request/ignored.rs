//! The cookies and query parameters that a layer was told to ignore.
//!
//! They come off a request before its key is made, so the key, `Vary`, the user's hooks and the
//! service all see one request, and nothing that the key lacks can shape a stored response.

use std::mem;

use http::{
    HeaderValue, Uri,
    header::{COOKIE, Entry},
    request::Parts,
};
use percent_encoding::percent_decode;

#[derive(Clone, Default)]
pub(crate) struct Ignored {
    /// If there is a list, every cookie that is not on it is ignored.
    pub session_cookies: Option<Vec<Pattern>>,
    pub params: Vec<Pattern>,
}

/// A name, or the start of one followed by `*`.
#[derive(Clone)]
pub(crate) struct Pattern {
    start: Vec<u8>,
    is_open: bool,
}

/// What came off a request, for the case that it goes past the cache after all.
pub(crate) struct Removed {
    cookies: Vec<HeaderValue>,
    uri: Option<Uri>,
    #[cfg(feature = "axum")]
    original_uri: Option<Uri>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let text = text.trim();
        Self {
            start: folded(text.trim_end_matches('*').as_bytes()).collect(),
            is_open: text.ends_with('*'),
        }
    }

    /// A name in which `*` and `%` mean nothing.
    pub fn literal(name: &str) -> Self {
        Self {
            start: name.bytes().map(fold).collect(),
            is_open: false,
        }
    }

    /// Whether it matches the name of `name=value`. Errs towards yes, by any spelling that a
    /// framework might read as that name: `%69d`, `ID`, `id[]`.
    pub fn matches(&self, pair: &[u8]) -> bool {
        let name = pair.split(|&byte| byte == b'=').next().unwrap_or_default();
        let mut name = folded(name.trim_ascii());
        self.start.iter().all(|&byte| name.next() == Some(byte))
            && (self.is_open || matches!(name.next(), None | Some(b'[')))
    }
}

fn folded(name: &[u8]) -> impl Iterator<Item = u8> {
    percent_decode(name).map(fold)
}

fn fold(byte: u8) -> u8 {
    match byte {
        b'+' => b' ',
        byte => byte.to_ascii_lowercase(),
    }
}

impl Ignored {
    /// `None` if the layer ignores nothing.
    #[inline]
    pub(crate) fn remove(&self, parts: &mut Parts) -> Option<Removed> {
        (self.session_cookies.is_some() || !self.params.is_empty()).then(|| self.remove_all(parts))
    }

    fn remove_all(&self, parts: &mut Parts) -> Removed {
        Removed {
            cookies: self.remove_cookies(parts).unwrap_or_default(),
            uri: self.remove_params(&mut parts.uri),
            #[cfg(feature = "axum")]
            original_uri: (parts.extensions.get_mut())
                .and_then(|axum::extract::OriginalUri(uri)| self.remove_params(uri)),
        }
    }

    fn remove_cookies(&self, parts: &mut Parts) -> Option<Vec<HeaderValue>> {
        let sessions = self.session_cookies.as_ref()?;
        let Ok(Entry::Occupied(lines)) = parts.headers.try_entry(COOKIE) else {
            return None;
        };
        let lines: Vec<_> = lines.remove_entry_mult().1.collect();
        // Errs towards yes: some frameworks also start a cookie after a comma or a space.
        let is_session = |cookie: &&[u8]| {
            let mut pairs = cookie.split(|byte| b", \t".contains(byte)).chain([*cookie]);
            pairs.any(|pair| sessions.iter().any(|session| session.matches(pair)))
        };
        let kept: Vec<_> = (lines.iter())
            .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'))
            .map(<[u8]>::trim_ascii)
            .filter(is_session)
            .collect();
        if !kept.is_empty()
            && let Ok(mut line) = HeaderValue::from_bytes(&kept.join(&b"; "[..]))
        {
            line.set_sensitive(lines.iter().any(HeaderValue::is_sensitive));
            let _ = parts.headers.try_insert(COOKIE, line);
        }
        Some(lines)
    }

    /// Gives the URI as it was, if it changed.
    fn remove_params(&self, uri: &mut Uri) -> Option<Uri> {
        let is_ignored = |pair: &str| self.params.iter().any(|it| it.matches(pair.as_bytes()));
        let pairs = uri.query()?.split('&');
        if !pairs.clone().any(is_ignored) {
            return None;
        }
        let kept: Vec<_> = pairs
            .filter(|pair| !pair.is_empty() && !is_ignored(pair))
            .collect();
        let mark = if kept.is_empty() { "" } else { "?" };
        let target = format!("{}{mark}{}", uri.path(), kept.join("&"));
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(target.try_into().ok()?);
        Some(mem::replace(uri, Uri::from_parts(parts).ok()?))
    }
}

impl Removed {
    pub fn restore(self, parts: &mut Parts) {
        if !self.cookies.is_empty() {
            parts.headers.remove(COOKIE);
        }
        for line in self.cookies {
            let _ = parts.headers.try_append(COOKIE, line);
        }
        if let Some(uri) = self.uri {
            parts.uri = uri;
        }
        #[cfg(feature = "axum")]
        if let Some(uri) = self.original_uri {
            parts.extensions.insert(axum::extract::OriginalUri(uri));
        }
    }
}
