//! The other paths that a write's response says it changed.

use http::{
    HeaderMap, Uri,
    header::{CONTENT_LOCATION, HOST, LOCATION},
};

/// Where a write was sent, which its response's references are relative to.
#[derive(Clone)]
pub(crate) struct Base {
    uri: Uri,
    host: Option<String>,
}

impl Base {
    pub fn new(uri: &Uri, request: &HeaderMap) -> Self {
        let host = request.get(HOST).and_then(|host| host.to_str().ok());
        Self {
            uri: uri.clone(),
            host: host.map(str::to_owned),
        }
    }

    /// The paths in `Location` and `Content-Location`. Those of another host are not this
    /// service's to invalidate.
    pub fn locations(&self, response: &HeaderMap) -> Vec<String> {
        [LOCATION, CONTENT_LOCATION]
            .iter()
            .flat_map(|name| response.get_all(name))
            .filter_map(|line| self.resolve(String::from_utf8_lossy(line.as_bytes()).trim()))
            .collect()
    }

    /// As RFC 3986 resolves a reference. `Uri` cannot parse relative ones, or unencoded text.
    fn resolve(&self, reference: &str) -> Option<String> {
        let reference = reference.split(['?', '#']).next()?;
        let reference = match reference.split_once("://") {
            Some((scheme, _)) if !scheme.contains('/') => &reference[scheme.len() + 1..],
            _ => reference,
        };
        let path = if let Some(rest) = reference.strip_prefix("//") {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            self.is_own(authority).then(|| path.to_owned())?
        } else if reference.starts_with('/') {
            reference.to_owned()
        } else if reference.is_empty() {
            return None;
        } else {
            format!("{}/{reference}", self.uri.path().rsplit_once('/')?.0)
        };
        Some(without_dot_segments(&path))
    }

    /// Ports do not count: behind a balancer, the service may know itself under another.
    fn is_own(&self, authority: &str) -> bool {
        [self.host.as_deref(), self.uri.host()]
            .into_iter()
            .flatten()
            .any(|own| host(own).eq_ignore_ascii_case(host(authority)))
    }
}

fn host(authority: &str) -> &str {
    let host = authority.rsplit('@').next().unwrap_or_default().trim();
    match host.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => name,
        _ => host,
    }
}

fn without_dot_segments(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(segments.pop()),
            segment => segments.push(segment),
        }
    }
    format!("/{}", segments.join("/"))
}
