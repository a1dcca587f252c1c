//! Bytes that are put together on the stack, for a key or a hash.
//!
//! Every hit builds a key from a few short parts. A general small vector takes three times the
//! instructions for that, because it appends by inserting.

use std::{fmt, ops::Deref};

const INLINE: usize = 192;

#[derive(Clone)]
pub(crate) struct Scratch {
    len: usize,
    inline: [u8; INLINE],
    /// All the bytes, while there are more than `INLINE`.
    spilled: Vec<u8>,
}

impl Scratch {
    #[inline]
    pub fn new() -> Self {
        Self {
            len: 0,
            inline: [0; INLINE],
            spilled: Vec::new(),
        }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        match self.inline.get_mut(self.len..end) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.spill(bytes),
        }
        self.len = end;
    }

    #[cold]
    fn spill(&mut self, bytes: &[u8]) {
        if let Some(inline) = self.inline.get(..self.len) {
            self.spilled = inline.to_vec();
        }
        self.spilled.truncate(self.len);
        self.spilled.extend_from_slice(bytes);
    }

    /// Takes back the last calls of `put`. `len` must be the length before one of them.
    #[inline]
    pub fn rewind(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self.inline.get_mut(..self.len) {
            Some(inline) => inline,
            None => &mut self.spilled[..self.len],
        }
    }
}

impl Deref for Scratch {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        (self.inline.get(..self.len)).unwrap_or_else(|| &self.spilled[..self.len])
    }
}

impl fmt::Write for Scratch {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.put(text.as_bytes());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::tests::properties::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn it_holds_what_a_vector_would(steps in vec((vec(any::<u8>(), 0..150), 0..3usize), 0..12)) {
            let (mut scratch, mut parts) = (Scratch::new(), Vec::new());
            for (part, taken_back) in steps {
                parts.truncate(parts.len().saturating_sub(taken_back / 2));
                scratch.rewind(parts.iter().map(Vec::len).sum());
                scratch.put(&part);
                parts.push(part);
                prop_assert_eq!(&scratch[..], parts.concat());
                prop_assert_eq!(scratch.bytes_mut(), parts.concat());
            }
        }
    }
}
