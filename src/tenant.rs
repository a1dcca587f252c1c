//! Tenants: the parts of a cache that are invalidated apart.
//!
//! A tenant's entry has each of its tags twice: as it is, for invalidations through the cache, and
//! confined to the tenant, for those through the tenant's view.

use std::{array, collections::BTreeSet};

use crate::store::Tag;

/// The hash of a tenant's name.
#[derive(Clone, Copy)]
pub(crate) struct Tenant(pub [u8; 16]);

impl Tenant {
    pub fn named(name: &str) -> Self {
        let hash = blake3::hash(&[b"n", name.as_bytes()].concat());
        Self(array::from_fn(|at| hash.as_bytes()[at]))
    }
}

impl Tag {
    /// The tag that only this tenant's entries have. Confining it again gives the first one back, so
    /// a page that inherits both from the tenant's rows gains no third.
    pub fn of(self, tenant: Option<Tenant>) -> Self {
        tenant.map_or(self, |it| Self(array::from_fn(|at| self.0[at] ^ it.0[at])))
    }
}

/// Adds the tags by which invalidations through the tenant's view reach an entry with `tags`.
pub(crate) fn with_confined(mut tags: Vec<Tag>, tenant: Option<Tenant>) -> Vec<Tag> {
    if tenant.is_some() {
        let had = BTreeSet::from_iter(tags.iter().copied().chain([Tag::ALL]));
        let confined = had.iter().map(|tag| tag.of(tenant));
        tags.extend(confined.filter(|tag| !had.contains(tag)));
    }
    tags
}
