//! The readings of a path or a tag whose text can mean several things.
//!
//! A purge that matches nothing still returns `Ok`, so every reading counts: invalidating too much
//! costs a fill, and too little serves stale data. The hash of a reading never changes, since
//! processes of different releases share it.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::{
    engine::{decoded_path_tag, path_tag, user_tag},
    fields,
    store::Tag,
};

/// The tags of an entry for the path of a URI: with a slash at its end, and without. So a write
/// needs one record to reach both.
pub(crate) fn stored_path(path: &str) -> Vec<Tag> {
    with_and_without_slash(&Cow::from(percent_decode_str(path)))
}

/// The tags that a purge of `text` invalidates. It may be a URL or a path, and percent-encoded or
/// decoded already, in which case a `?`, `#`, `%` or space can be part of the path.
pub(crate) fn purged_path(text: &str) -> Vec<Tag> {
    let mut tags = vec![path_tag(text)];
    for text in [text.trim_ascii(), text] {
        let ends = [text.find(['?', '#']), text.find('?'), text.rfind('?')];
        for end in ends.into_iter().flatten().chain([text.len()]) {
            let path = without_origin(&text[..end]);
            tags.extend(stored_path(path));
            tags.extend(with_and_without_slash(path.as_bytes()));
        }
    }
    tags.extend(dotted_method(text.trim_ascii()).as_deref().map(path_tag));
    distinct(tags)
}

/// The path of a gRPC method that is written as protobuf names it: `package.Service.Method`.
pub(crate) fn dotted_method(name: &str) -> Option<String> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.');
    let (service, method) = name.trim_start_matches('.').rsplit_once('.')?;
    name.chars()
        .all(is_name)
        .then(|| format!("/{service}/{method}"))
}

/// The tags that a purge of `text` invalidates. A header may have carried it, and been cut at the
/// commas and spaces in it. Such an entry has all of its words, so the longest is enough, and is
/// the least likely to be on other entries too.
pub(crate) fn purged_tag(text: &str) -> Vec<Tag> {
    let text = text.as_bytes();
    let longest = fields::words(text).max_by_key(|word| word.len());
    let readings = fields::members(text).chain(longest).chain([text]);
    distinct(readings.map(user_tag))
}

fn without_origin(url: &str) -> &str {
    match url.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => {
            rest.find('/').map_or("", |at| &rest[at..])
        }
        _ => url,
    }
}

fn with_and_without_slash(decoded: &[u8]) -> Vec<Tag> {
    let own = decoded.strip_prefix(b"/").unwrap_or(decoded);
    let slashes = own.iter().rev().take_while(|&&byte| byte == b'/').count();
    let bare = &own[..own.len() - slashes];
    let mut tags = Vec::with_capacity(3);
    tags.push(decoded_path_tag(&[bare]));
    if !bare.is_empty() {
        tags.push(decoded_path_tag(&[bare, b"/"]));
    }
    if slashes > usize::from(!bare.is_empty()) {
        tags.push(decoded_path_tag(&[own]));
    }
    tags
}

fn distinct(tags: impl IntoIterator<Item = Tag>) -> Vec<Tag> {
    let mut tags = Vec::from_iter(tags);
    tags.sort_unstable();
    tags.dedup();
    tags
}

#[cfg(test)]
mod tests;
