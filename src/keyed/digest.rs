//! A checksum of a value as serde describes it. It is part of the stored format.
//!
//! It is a sum over the value's pieces, so that the order of a `HashMap` does not matter; and it
//! ignores what loses nothing, such as the width of a number or the name of a type.

use rmp_serde::encode::Error;
use serde::{Serialize, ser};
use xxhash_rust::xxh3::xxh3_64_with_seed;

type Result<T = ()> = std::result::Result<T, Error>;

pub(super) fn of(value: &impl Serialize) -> Result<u64> {
    let mut digest = Digest(0);
    value.serialize(&mut digest)?;
    Ok(digest.0)
}

struct Digest(u64);

impl Digest {
    fn add(&mut self, kind: u8, bytes: &[u8]) -> &mut Self {
        self.0 = self.0.wrapping_add(xxh3_64_with_seed(bytes, kind.into()));
        self
    }

    fn leaf(&mut self, kind: u8, bytes: &[u8]) -> Result {
        self.add(kind, bytes);
        Ok(())
    }

    fn name(&mut self, name: &str) -> &mut Self {
        self.add(b's', name.as_bytes())
    }
}

macro_rules! numbers {
    ($kind:literal, $wide:ty: $($method:ident($number:ty))*) => {$(
        fn $method(self, number: $number) -> Result {
            self.leaf($kind, &<$wide>::from(number).to_be_bytes())
        }
    )*};
}

impl ser::Serializer for &mut Digest {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(b'b', u8: serialize_bool(bool));
    numbers!(b'i', i128: serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128));
    numbers!(b'i', u128: serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64));
    numbers!(b'f', f64: serialize_f32(f32) serialize_f64(f64));

    /// The upper half has the bytes of the negative numbers, here and in MessagePack.
    fn serialize_u128(self, number: u128) -> Result {
        let kind = if number >> 127 == 0 { b'i' } else { b'I' };
        self.leaf(kind, &number.to_be_bytes())
    }

    fn serialize_char(self, char: char) -> Result {
        self.serialize_str(char.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result {
        self.leaf(b's', text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        self.leaf(b'y', bytes)
    }

    fn serialize_none(self) -> Result {
        self.leaf(b'n', &[])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self.add(b'o', &[]))
    }

    fn serialize_unit(self) -> Result {
        self.leaf(b'u', &[])
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result {
        value.serialize(self.name(variant))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self> {
        Ok(self.add(b'l', &[]))
    }

    fn serialize_tuple(self, _: usize) -> Result<Self> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Self> {
        self.name(variant).serialize_seq(None)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self> {
        Ok(self.add(b'm', &[]))
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self> {
        self.serialize_map(None)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Self> {
        self.name(variant).serialize_map(None)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($method:ident($($name:ident)?))+ })*) => {$(
        impl ser::$compound for &mut Digest {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $($name: &str,)? value: &T) -> Result {
                $(self.name($name);)?
                value.serialize(&mut **self)
            })+

            fn end(self) -> Result {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(name) }
    SerializeStructVariant { serialize_field(name) }
}
