//! The other paths that a write's response says it changed.

use http::{
    HeaderMap, Uri,
    header::{CONTENT_LOCATION, HOST, LOCATION},
    uri::Authority,
};
use url::Url;

/// Stands for the host that a write was sent to, which may have two names or none.
const HERE: &str = "here.invalid";

/// Where a write was sent, which its response's references are relative to.
pub(crate) struct Base(Uri, Option<Authority>);

impl Base {
    pub fn new(uri: &Uri, request: &HeaderMap) -> Self {
        let host = request.get(HOST).map(|host| host.as_bytes().trim_ascii());
        Self(uri.clone(), host.and_then(|host| host.try_into().ok()))
    }

    /// The paths in `Location` and `Content-Location`. Those of another host are not this
    /// service's to invalidate. Ports do not count: behind a balancer, it may know another.
    pub fn locations(&self, response: &HeaderMap) -> Vec<String> {
        let Self(uri, host) = self;
        let own = [Some(HERE), uri.host(), host.as_ref().map(Authority::host)];
        let lines = [LOCATION, CONTENT_LOCATION].map(|name| response.get_all(name));
        let paths = lines.into_iter().flatten().filter_map(|line| {
            let base = Url::parse(&format!("http://{HERE}{}", uri.path())).ok()?;
            let url = base.join(&String::from_utf8_lossy(line.as_bytes())).ok()?;
            let host = url.host_str()?;
            let is_own = own
                .iter()
                .flatten()
                .any(|own| own.eq_ignore_ascii_case(host));
            is_own.then(|| url.path().to_owned())
        });
        paths.collect()
    }
}
