//! Tags, and the keys and paths that act as tags.
//!
//! Several spellings of a tag or path get the same hash, because invalidating too much is safe and
//! too little is not.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::key::{Buffer, first_bytes};
use crate::{observe::Reason, store::Tag};

const MAX_TAGS: usize = 1000;
/// Above the limit on inherited tags, so that an entry which a 304 renews keeps all its tags.
const MAX_IMPLICIT: usize = 25_000;

fn tag(kind: u8, parts: &[&[u8]]) -> Tag {
    let mut text = Buffer::from_slice(&[kind]);
    parts.iter().for_each(|part| text.extend_from_slice(part));
    Tag(first_bytes(blake3::hash(&text)))
}

pub(crate) fn key_tag(key: &str) -> Tag {
    tag(b'k', &[key.as_bytes()])
}

/// The tag of all the rows of a `Values`.
pub(crate) fn kind_tag(name: &str) -> Tag {
    tag(b'v', &[name.as_bytes()])
}

/// The tag of a path, given in parts, already decoded and without its first slash.
pub(crate) fn decoded_path_tag(parts: &[&[u8]]) -> Tag {
    tag(b'p', parts)
}

/// The tag of the prefix that has one more segment than `parent`.
pub(crate) fn prefix_tag(parent: Tag, segment: &[u8]) -> Tag {
    tag(b'd', &[&parent.0, segment])
}

/// The tag of a path, or of the path in a whole URL.
pub(crate) fn path_tag(path: &str) -> Tag {
    let path = path.trim_ascii();
    let path = path.split(['?', '#']).next().unwrap_or_default();
    let path = match path.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => {
            rest.split_once('/').map_or("", |(_, path)| path)
        }
        _ => path.strip_prefix('/').unwrap_or(path),
    };
    decoded_path_tag(&[&Cow::from(percent_decode_str(path))])
}

pub(crate) fn user_tag(text: &[u8]) -> Tag {
    tag(b't', &[&bare(text).to_ascii_lowercase()])
}

fn bare(text: &[u8]) -> &[u8] {
    match text.trim_ascii() {
        [b'"', inner @ .., b'"'] => inner.trim_ascii(),
        text => text,
    }
}

/// The tags of one result, as they are collected.
#[derive(Clone, Default)]
pub(crate) struct Tags {
    implicit: Vec<Tag>,
    given: Vec<Tag>,
    over_limit: bool,
}

impl Tags {
    /// Starts with the tags of a result's path and key, which do not count against `MAX_TAGS`.
    pub fn implicit(tags: impl IntoIterator<Item = Tag>) -> Self {
        Self {
            implicit: tags.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn extend(&mut self, tags: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for text in tags {
            if self.over_limit {
                return;
            }
            let tag = user_tag(bare(text.as_ref()));
            if let Err(at) = self.given.binary_search(&tag) {
                self.given.insert(at, tag);
                self.over_limit = self.given.len() > MAX_TAGS;
            }
        }
    }

    /// Adds tags that count against [`MAX_IMPLICIT`] and not [`MAX_TAGS`]: the words of a header's
    /// tag that has spaces in it, or the tags of the entry that a 304 renews.
    pub fn also(&mut self, tags: impl IntoIterator<Item = Tag>) {
        self.implicit.extend(tags);
        self.implicit.sort_unstable();
        self.implicit.dedup();
        self.over_limit |= self.implicit.len() > MAX_IMPLICIT;
        self.implicit.truncate(MAX_IMPLICIT);
    }

    pub fn check(&self) -> Result<(), Reason> {
        if self.over_limit {
            Err(Reason::TagLimit)
        } else {
            Ok(())
        }
    }

    /// Adds the implicit tags that a stored entry lacks: earlier releases knew no prefixes or kinds.
    pub(in crate::engine) fn complete(&self, stored: &mut Box<[Tag]>) {
        let missing = self.implicit.iter().filter(|tag| !stored.contains(tag));
        let missing = Vec::from_iter(missing.copied());
        if !missing.is_empty() {
            *stored = [&missing, &stored[..]].concat().into();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Tag> {
        self.implicit.iter().chain(&self.given).copied()
    }
}
