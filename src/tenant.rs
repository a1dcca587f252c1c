//! Tenants: the parts of a cache that are invalidated apart.
//!
//! A tenant's entry has each of its tags twice: as it is, for invalidations through the cache, and
//! confined to the tenant, for those through the tenant's view.

use std::{array, sync::Arc};

use crate::{engine::first_bytes, store::Tag};

/// Stands for all the entries of a tenant, once it is confined to that tenant.
pub(crate) const WHOLE_TENANT: Tag = Tag([0; 16]);

/// A tenant's name. Not `Debug`: it may identify a customer.
#[derive(Clone)]
pub(crate) struct Tenant(pub Arc<str>);

impl Tenant {
    /// Gives the function from a tag to the one that only this tenant's entries have.
    pub fn confine(&self) -> impl Fn(Tag) -> Tag + use<> {
        let own: [u8; 16] = first_bytes(blake3::hash(&[b"n", self.0.as_bytes()].concat()));
        move |tag| Tag(array::from_fn(|at| tag.0[at] ^ own[at]))
    }
}
