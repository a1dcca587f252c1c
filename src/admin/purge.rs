//! From a request's parameters to an invalidation.

use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, header::CONTENT_TYPE, request::Parts};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use super::reply::Refusal;
use crate::{http::BoxError, invalidation::Invalidation};

const MAX_BYTES: usize = 64 << 10;
const MAX_PARAMETERS: usize = 1000;
const FORM: &str = "application/x-www-form-urlencoded";

/// All that the query and the body name. One bad parameter refuses the whole request.
pub(super) async fn read<B>(
    head: &Parts,
    body: B,
    patience: Duration,
) -> Result<Invalidation, Refusal>
where
    B: Body<Error: Into<BoxError>>,
{
    let query = head.uri.query().unwrap_or_default();
    let form = read_form(head, body, patience).await?;
    let form = str::from_utf8(&form).map_err(|_| bad("the body is not UTF-8"))?;
    // `http` refuses a URI of more than 64 KiB, so the query needs no limit of its own.
    let given: Vec<_> = parameters(query)
        .chain(parameters(form.trim_ascii()))
        .collect();
    match given.len() {
        0 => Err(bad("name a path, a key or a tag")),
        1..=MAX_PARAMETERS => given.into_iter().try_fold(Invalidation::new(), add),
        _ => Err(too_large(format!(
            "a request may name {MAX_PARAMETERS} things at most"
        ))),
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

fn add(what: Invalidation, (name, value): (&str, &str)) -> Result<Invalidation, Refusal> {
    let add: fn(Invalidation, String) -> Invalidation = match &*name.to_ascii_lowercase() {
        "path" => Invalidation::path,
        "key" => Invalidation::key,
        "tag" => Invalidation::tag,
        _ => {
            return Err(bad(format!(
                "unknown parameter `{name}`: use path, key or tag"
            )));
        }
    };
    let decode = |text: &str| {
        percent_decode_str(text)
            .decode_utf8()
            .ok()
            .map(String::from)
    };
    // A form means a space by `+`, and somebody who types a URL means a plus. A purge that matches
    // nothing would go unnoticed, so both count.
    match (decode(&value.replace('+', " ")), decode(value)) {
        (Some(spaced), _) if spaced.trim().is_empty() => Err(bad(format!("`{name}` is empty"))),
        (Some(spaced), Some(literal)) if spaced != literal => Ok(add(add(what, spaced), literal)),
        (Some(text), _) => Ok(add(what, text)),
        (None, _) if name.eq_ignore_ascii_case("path") => Ok(what.path(value)),
        (None, _) => Err(bad(format!("`{name}` is not UTF-8"))),
    }
}

fn bad(message: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

fn too_large(message: String) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
