//! Keys. A process uses a key's bytes, in which no two sequences of parts look alike, and the store
//! sees only their hash.

use smallvec::SmallVec;

use crate::{store::KeyHash, tenant::Tenant};

/// Room for most keys and tags, on the stack.
pub(super) type Buffer = SmallVec<[u8; 192]>;

/// A sequence of parts, built on the stack. Not `Debug`: it may hold identities and header values.
#[derive(Clone)]
pub(crate) struct Key {
    bytes: Buffer,
    /// The length of the plain key, if a variant's header values have been added after it.
    base: Option<usize>,
    tenant: Option<Tenant>,
}

/// Ends each part. UTF-8 holds neither of these two bytes; in other data they are escaped.
const END: u8 = 0xff;
const ESCAPE: u8 = 0xfe;

impl Key {
    /// `protocol` keeps the keys of different protocols apart.
    #[inline]
    pub fn new(protocol: u8) -> Self {
        let bytes = Buffer::from_slice(&[protocol]);
        Self {
            bytes,
            base: None,
            tenant: None,
        }
    }

    /// Makes this a key of the tenant's own, if there is one.
    #[inline]
    pub fn confine(&mut self, tenant: &Option<Tenant>) {
        if let Some(Tenant(hash)) = tenant {
            // Of a fixed length, so it needs neither escapes nor an end.
            self.mark(b'n');
            self.bytes.extend_from_slice(hash);
            self.tenant = *tenant;
        }
    }

    pub fn tenant(&self) -> Option<Tenant> {
        self.tenant
    }

    /// Adds one ASCII character that says which kind of part follows.
    #[inline]
    pub fn mark(&mut self, mark: u8) {
        self.bytes.push(mark);
    }

    /// Adds a part.
    #[inline]
    pub fn text(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
        self.end();
    }

    /// Adds to the open part.
    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        match bytes.is_ascii() {
            true => self.bytes.extend_from_slice(bytes),
            false => self.extend_escaped(bytes),
        }
    }

    #[cold]
    fn extend_escaped(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if byte >= ESCAPE {
                self.bytes.extend_from_slice(&[ESCAPE, byte - ESCAPE]);
            } else {
                self.bytes.push(byte);
            }
        }
    }

    /// Adds to the open part, without regard to ASCII case.
    #[inline]
    pub fn extend_lowercase(&mut self, bytes: &[u8]) {
        if is_small_ascii(bytes) {
            return self.bytes.extend_from_slice(bytes);
        }
        let start = self.bytes.len();
        self.extend(bytes);
        self.bytes[start..].make_ascii_lowercase();
    }

    /// Closes the open part.
    #[inline]
    pub fn end(&mut self) {
        self.bytes.push(END);
    }

    /// Adds the request's values of the headers in `names`, in place of any added before. That makes
    /// this the key of the request's own variant.
    pub fn select(&mut self, names: &str, selector: &(impl Selector + ?Sized)) {
        let base = *self.base.get_or_insert(self.bytes.len());
        self.bytes.truncate(base);
        // No part can start with these bytes, so a variant's key never equals a plain key.
        self.bytes.extend_from_slice(&[ESCAPE, END]);
        self.text(names);
        selector.select(names, self);
    }

    /// Turns this back into the key without a variant.
    pub fn unselect(&mut self) {
        if let Some(base) = self.base.take() {
            self.bytes.truncate(base);
        }
    }

    pub fn is_selected(&self) -> bool {
        self.base.is_some()
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Whether `bytes` are like most host names: at least eight, and all ASCII with the bit that no
/// capital letter has. That can be checked a word at a time.
#[inline]
fn is_small_ascii(bytes: &[u8]) -> bool {
    const BITS: u64 = u64::from_ne_bytes([0xa0; 8]);
    const WANTED: u64 = u64::from_ne_bytes([0x20; 8]);
    let fits = |word: &[u8; 8]| u64::from_ne_bytes(*word) & BITS == WANTED;
    bytes.last_chunk().is_some_and(fits) && bytes.as_chunks().0.iter().all(fits)
}

/// Adds text to the open part.
impl std::fmt::Write for Key {
    #[inline]
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.bytes.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

/// A request's values for the headers that a response names in `Vary`.
pub(crate) trait Selector: Send + Sync {
    /// Adds the request's value for each of the comma-separated `names`.
    fn select(&self, names: &str, key: &mut Key);
}

/// For a protocol without variants.
impl Selector for () {
    fn select(&self, _: &str, _: &mut Key) {}
}

pub(crate) struct KeyHasher([u8; 32]);

impl KeyHasher {
    pub fn new(version: &str) -> Self {
        Self(blake3::derive_key(
            "tower-cache-aside key",
            version.as_bytes(),
        ))
    }

    pub fn hash(&self, key: &Key) -> KeyHash {
        KeyHash(first_bytes(blake3::keyed_hash(&self.0, key.as_bytes())))
    }
}

pub(crate) fn first_bytes<const N: usize>(hash: blake3::Hash) -> [u8; N] {
    const { assert!(N <= blake3::OUT_LEN) };
    std::array::from_fn(|at| hash.as_bytes()[at])
}

#[cfg(test)]
mod tests;
