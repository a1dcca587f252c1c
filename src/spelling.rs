//! The readings of a path or a tag whose text can mean several things.
//!
//! A purge that matches nothing still returns `Ok`, so every reading counts: invalidating too much
//! costs a fill, and too little serves stale data. The hash of a reading never changes, since
//! processes of different releases share it.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::{
    engine::{decoded_path_tag, path_tag, prefix_tag, user_tag},
    fields,
    store::Tag,
};

/// A prefix of more segments than this is cut short, and so reaches too much. That bounds the tags
/// of an entry, whatever its path.
const MAX_DEPTH: usize = 64;

/// The tags of an entry for the path of a URI. It has its own with a slash at its end and without,
/// so that a write needs one record to reach both, and those of the prefixes above it.
pub(crate) fn stored_path(path: &str) -> Vec<Tag> {
    let path = Cow::from(percent_decode_str(path));
    let mut tags = with_and_without_slash(&path);
    // A purge of the whole path as a prefix names that path too, unless it has doubled slashes.
    let is_clean = !path.windows(2).any(|pair| pair == b"//");
    tags.extend(prefixes(&path).take(segments(&path).count() + usize::from(!is_clean)));
    tags
}

/// The tags that a purge of `text` invalidates. A `*` at its end makes it a prefix too, of the
/// segments before the last.
pub(crate) fn purged_path(text: &str) -> Vec<Tag> {
    let mut tags = vec![path_tag(text)];
    for path in readings(text) {
        tags.extend(of_path(&path));
        let (parent, last) = path.split_at(path.iter().rposition(|&it| it == b'/').unwrap_or(0));
        // In `/search?q=*` the star belongs to the query.
        if last.ends_with(b"*") && !last.iter().any(|byte| b"?#".contains(byte)) {
            tags.extend(of_path(parent).chain(prefixes(parent).last()));
        }
    }
    tags.extend(dotted_method(text.trim_ascii()).as_deref().map(path_tag));
    distinct(tags)
}

/// The tags that a purge of `text` and all below it invalidates.
pub(crate) fn purged_prefix(text: &str) -> Vec<Tag> {
    let below = readings(text).filter_map(|path| prefixes(&path).last());
    distinct(below.chain(purged_path(text)))
}

/// The paths that `text` may mean. It may be a URL or a path, and percent-encoded or decoded
/// already, in which case a `?`, `#`, `%` or space can be part of the path.
fn readings(text: &str) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let paths = [text.trim_ascii(), text].into_iter().flat_map(|text| {
        let ends = [text.find(['?', '#']), text.find('?'), text.rfind('?')];
        let ends = ends.into_iter().flatten().chain([text.len()]);
        ends.map(|end| without_origin(&text[..end]))
    });
    paths.flat_map(|path| [percent_decode_str(path).into(), path.as_bytes().into()])
}

/// The tags of a path as it is, and without the doubled slashes that joining URLs leaves.
fn of_path(path: &[u8]) -> impl Iterator<Item = Tag> + use<> {
    let joined = Vec::from_iter(segments(path)).join(&b'/');
    [path, &joined]
        .map(with_and_without_slash)
        .into_iter()
        .flatten()
}

/// The tags of the path's prefixes, from that of no segment to that of all.
fn prefixes(path: &[u8]) -> impl Iterator<Item = Tag> {
    const ROOT: Tag = Tag(*b"prefix of a path");
    let longer = segments(path).take(MAX_DEPTH).scan(ROOT, |tag, segment| {
        *tag = prefix_tag(*tag, segment);
        Some(*tag)
    });
    [ROOT].into_iter().chain(longer)
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (path.split(|&byte| byte == b'/')).filter(|segment| !segment.is_empty())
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
    let mut tags = Vec::with_capacity(8);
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
