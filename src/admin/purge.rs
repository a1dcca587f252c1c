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
use crate::{cache::Cache, fields, http::BoxError, invalidation::Invalidation};

const MAX_BYTES: usize = 64 << 10;
const MAX_PARAMETERS: usize = 1000;
const NAMES: &str = "path, prefix, key, kind, tag, tenant, all or soft";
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
    let given = Vec::from_iter(parameters(query).chain(parameters(form.trim_ascii())));
    if given.len() > MAX_PARAMETERS {
        return Err(too_large(MAX_PARAMETERS, "parameters"));
    }
    let (mut what, mut tenants) = (Invalidation::new(), Vec::new());
    let (mut names_entries, mut is_all) = (false, false);
    for (name, value) in given {
        match (&*name.to_ascii_lowercase(), Invalidation::adder(name)) {
            (_, Some(add)) => {
                what = (readings(name, value)?.iter()).fold(what, |what, text| add(what, text));
                names_entries = true;
            }
            ("tenant", _) if tenants.is_empty() => tenants = readings(name, value)?,
            ("tenant", _) => return Err(bad("name one tenant at most")),
            ("soft", _) if is_true(name, value)? => what = what.soft(),
            ("all", _) if is_true(name, value)? => (what, is_all) = (what.all(), true),
            ("soft" | "all", _) => {}
            _ => return Err(bad(format!("unknown parameter `{name}`: use {NAMES}"))),
        }
    }
    let views = match (cache.tenant, &tenants[..]) {
        _ if !names_entries && !is_all => Err("name a path, a prefix, a key, a kind or a tag"),
        (None, []) if is_all => Err("`all` needs a `tenant`"),
        (_, []) => Ok(vec![cache.clone()]),
        (None, names) => Ok(names.iter().map(|name| cache.tenant(name)).collect()),
        (Some(_), _) => Err("this service is confined to its own tenant"),
    };
    try_join_all((views.map_err(bad)?.iter()).map(|view| view.invalidate(what.clone()))).await?;
    Ok(())
}

pub(super) fn expect_no_parameters(head: &Parts) -> Result<(), Refusal> {
    match parameters(head.uri.query().unwrap_or_default()).next() {
        Some((name, _)) => Err(bad(format!("unknown parameter `{name}`: use none"))),
        None => Ok(()),
    }
}

async fn read_form<B>(head: &Parts, body: B, patience: Duration) -> Result<Bytes, Refusal>
where
    B: Body<Error: Into<BoxError>>,
{
    let form = timeout(patience, Limited::new(body, MAX_BYTES).collect()).await;
    let late = "the body did not arrive in time";
    let form = match form.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, late))? {
        Ok(form) => form.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(too_large(MAX_BYTES, "bytes")),
        Err(_) => return Err(bad("the body broke off")),
    };
    let is_form = (head.headers.get(CONTENT_TYPE)).is_none_or(|it| fields::is_type(it, FORM));
    if !form.is_empty() && !is_form {
        let message = format!("a body must be {FORM}");
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    Ok(form)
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

fn too_large(most: usize, things: &str) -> Refusal {
    let message = format!("a request may have {most} {things} at most");
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
