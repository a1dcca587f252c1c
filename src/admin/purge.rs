//! From a request's parameters to an invalidation.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::{StatusCode, header::CONTENT_TYPE, request::Parts};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use super::reply::Refusal;
use crate::{cache::Cache, http::BoxError, invalidation::Invalidation, tenant::WHOLE_TENANT};

const MAX_BYTES: usize = 64 << 10;
const MAX_PARAMETERS: usize = 1000;
const FORM: &str = "application/x-www-form-urlencoded";

/// Invalidates all that the query and the body name. One bad parameter refuses the whole request.
pub(super) async fn run<B>(cache: &Cache, head: &Parts, body: B) -> Result<(), Refusal>
where
    B: Body<Error: Into<BoxError>>,
{
    let query = head.uri.query().unwrap_or_default();
    let form = read_form(head, body, cache.engine.settings.body_timeout).await?;
    let form = str::from_utf8(&form).map_err(|_| bad("the body is not UTF-8"))?;
    // `http` refuses a URI of more than 64 KiB, so the query needs no limit of its own.
    let given: Vec<_> = parameters(query)
        .chain(parameters(form.trim_ascii()))
        .collect();
    if given.len() > MAX_PARAMETERS {
        return Err(too_large(format!(
            "a request may name {MAX_PARAMETERS} things at most"
        )));
    }
    let purge = given.into_iter().try_fold(Purge::default(), Purge::add)?;
    let views = purge.views(cache)?;
    try_join_all(views.iter().map(|view| view.invalidate(purge.what.clone()))).await?;
    Ok(())
}

#[derive(Default)]
struct Purge {
    what: Invalidation,
    /// The readings of the tenant's name, if one is given.
    tenants: Vec<String>,
    names_entries: bool,
    is_all: bool,
}

impl Purge {
    fn add(mut self, (name, value): (&str, &str)) -> Result<Self, Refusal> {
        let add: fn(Invalidation, String) -> Invalidation = match &*name.to_ascii_lowercase() {
            "path" => Invalidation::path,
            "prefix" => Invalidation::prefix,
            "key" => Invalidation::key,
            "tag" => Invalidation::tag,
            "tenant" if self.tenants.is_empty() => {
                let tenants = readings(name, value)?;
                return Ok(Self { tenants, ..self });
            }
            "tenant" => return Err(bad("name one tenant at most")),
            "soft" if is_true(name, value)? => return Ok(self.with(Invalidation::soft)),
            "all" if is_true(name, value)? => {
                (self.is_all, self.names_entries) = (true, true);
                return Ok(self.with(|what| what.with([WHOLE_TENANT])));
            }
            "soft" | "all" => return Ok(self),
            _ => {
                return Err(bad(format!(
                    "unknown parameter `{name}`: use path, prefix, key, tag, tenant, all or soft"
                )));
            }
        };
        let texts = readings(name, value)?;
        self.names_entries = true;
        Ok(self.with(|what| texts.into_iter().fold(what, add)))
    }

    fn with(self, change: impl FnOnce(Invalidation) -> Invalidation) -> Self {
        let what = change(self.what);
        Self { what, ..self }
    }

    /// The handles to invalidate through.
    fn views(&self, cache: &Cache) -> Result<Vec<Cache>, Refusal> {
        match (&cache.tenant, &self.tenants[..]) {
            _ if !self.names_entries => Err(bad("name a path, a prefix, a key or a tag")),
            (None, []) if self.is_all => Err(bad("`all` needs a `tenant`")),
            (_, []) => Ok(vec![cache.clone()]),
            (None, names) => Ok(names.iter().map(|name| cache.tenant(name)).collect()),
            (Some(_), _) => Err(bad("this service is confined to its own tenant")),
        }
    }
}

pub(super) fn expect_no_parameters(head: &Parts) -> Result<(), Refusal> {
    match parameters(head.uri.query().unwrap_or_default()).next() {
        Some((name, _)) => Err(bad(format!(
            "unknown parameter `{name}`: this route takes none"
        ))),
        None => Ok(()),
    }
}

async fn read_form<B>(head: &Parts, body: B, patience: Duration) -> Result<Bytes, Refusal>
where
    B: Body<Error: Into<BoxError>>,
{
    let form = match timeout(patience, Limited::new(body, MAX_BYTES).collect()).await {
        Ok(Ok(form)) => form.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(too_large(format!(
                "the body may have {MAX_BYTES} bytes at most"
            )));
        }
        Ok(Err(_)) => return Err(bad("the body broke off")),
        Err(_) => {
            return Err(Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not arrive in time",
            ));
        }
    };
    let is_form = head.headers.get(CONTENT_TYPE).is_none_or(|value| {
        let media_type = value.to_str().unwrap_or_default().split(';').next();
        media_type.is_some_and(|it| it.trim().eq_ignore_ascii_case(FORM))
    });
    if form.is_empty() || is_form {
        Ok(form)
    } else {
        Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            format!("a body must be {FORM}"),
        ))
    }
}

/// Names and values, still encoded.
fn parameters(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let pairs = text.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// What a parameter's value may mean.
fn readings(name: &str, value: &str) -> Result<Vec<String>, Refusal> {
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let is_path = ["path", "prefix"].contains(&&*name.to_ascii_lowercase());
    // A form means a space by `+`, and somebody who types a URL means a plus. A purge that matches
    // nothing would go unnoticed, so both count.
    match (decode(&value.replace('+', " ")), decode(value)) {
        (Some(spaced), _) if spaced.trim().is_empty() => Err(bad(format!("`{name}` is empty"))),
        (Some(spaced), Some(literal)) if spaced != literal => Ok(vec![spaced, literal]),
        (Some(text), _) => Ok(vec![text]),
        (None, _) if is_path => Ok(vec![value.to_owned()]),
        (None, _) => Err(bad(format!("`{name}` is not UTF-8"))),
    }
}

fn is_true(name: &str, value: &str) -> Result<bool, Refusal> {
    match &*value.to_ascii_lowercase() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(bad(format!("`{name}` must be true or false"))),
    }
}

fn bad(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

fn too_large(message: String) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
