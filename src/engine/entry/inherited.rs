//! The tags that an entry takes over from others: from those it was built from, and from the one it
//! replaces.

use std::collections::BTreeSet;

use super::tags::Tags;
use crate::store::Tag;

/// Takes the place of the tags that did not fit. Every invalidation matches it, so none is missed.
pub(crate) const ANY_TAG: Tag = Tag([0xff; 16]);

/// With room for the kinds and prefixes, which many entries have in common.
const MAX_INHERITED: usize = 20_000 + 64;
/// How many of a stored entry's first tags count as its own, since it does not mark which are
/// inherited. Its own come first: up to 1,000 given tags, plus those of its path and key.
const OWN: usize = 1152;

#[derive(Clone, Default)]
pub(crate) struct Inherited(BTreeSet<Tag>);

impl Inherited {
    pub fn extend(&mut self, tags: impl IntoIterator<Item = Tag>) {
        for tag in tags {
            if self.0.len() < MAX_INHERITED {
                self.0.insert(tag);
            } else if !self.0.contains(&tag) {
                self.0.insert(ANY_TAG);
                return;
            }
        }
    }

    /// All the tags of a new entry: its `own`, those of the entry that it `replaces`, and the
    /// inherited.
    ///
    /// The old entry's tags past the first [`OWN`] are kept only if the new one inherited none
    /// itself. Otherwise an entry that is replaced again and again would gather tags without end.
    pub fn joined(mut self, own: &Tags, replaces: &[Tag]) -> Vec<Tag> {
        if self.0.is_empty() && replaces.is_empty() {
            return own.iter().collect();
        }
        let (kept, built_from) = replaces.split_at(replaces.len().min(OWN));
        if self.0.is_empty() {
            self.extend(built_from.iter().copied());
        }
        let mut seen = BTreeSet::new();
        let all = own.iter().chain(kept.iter().copied()).chain(self.0);
        all.filter(|&tag| seen.insert(tag)).collect()
    }
}
