//! Reads settings from a file or the environment.
//!
//! Every value is read as text, since the environment has nothing else. An error names its field,
//! which not every format would, and never repeats a value, which might be a password.

use std::{fmt, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor},
};

/// A value, or what is wrong with its field.
pub(crate) type Parsed<T> = Result<T, &'static str>;

pub(crate) const UNKNOWN: &str = "unknown field";

pub(crate) fn count(text: &str) -> Parsed<usize> {
    (text.replace('_', "").parse()).or(Err("expected a whole number"))
}

pub(crate) fn size(text: &str) -> Parsed<usize> {
    let bytes = text.parse().ok().map(|bytesize::ByteSize(bytes)| bytes);
    (bytes.and_then(|it| it.try_into().ok())).ok_or("expected a size, such as 64 MiB")
}

pub(crate) fn time(text: &str) -> Parsed<Duration> {
    // humantime would take `5M` for five months, and a zero without a unit.
    let time = humantime::parse_duration(&text.to_lowercase()).ok();
    (time.filter(|_| text != "0")).ok_or("expected a duration with a unit, such as 250ms")
}

pub(crate) fn flag(text: &str) -> Parsed<bool> {
    match &*text.to_lowercase() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err("expected true or false"),
    }
}

pub(crate) fn factor(text: &str) -> Parsed<f64> {
    let factor = text.parse().ok().filter(|it| (0.0..f64::MAX).contains(it));
    factor.ok_or("expected a number that is not negative")
}

pub(crate) fn share(text: &str) -> Parsed<f64> {
    (factor(text).ok().filter(|&it| it <= 1.0)).ok_or("expected a number from 0 to 1")
}

/// Gives `set` the name and the text of each field of a table, except those that are null.
pub(crate) fn read<'de, D: Deserializer<'de>>(
    table: D,
    mut set: impl FnMut(&str, &str) -> Parsed<()>,
) -> Result<(), D::Error> {
    table.deserialize_any(Table(&mut set))
}

struct Table<'a>(&'a mut dyn FnMut(&str, &str) -> Parsed<()>);

impl<'de> Visitor<'de> for Table<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(name) = map.next_key()? {
            map.next_value_seed(Field(name, Table(self.0)))?;
        }
        Ok(())
    }

    // The default would quote the text, which is likely to be a URL.
    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(E::custom("expected a table of settings"))
    }
}

/// Sets a field while its value is read, so that the format blames that line and quotes no other.
struct Field<'a>(String, Table<'a>);

#[derive(Deserialize)]
#[serde(untagged)]
enum Value {
    Text(String),
    Flag(bool),
    Whole(u64),
    Number(f64),
    Other(IgnoredAny),
}

impl<'de> DeserializeSeed<'de> for Field<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        let Self(name, Table(set)) = self;
        let result = match Option::deserialize(value)? {
            None => Ok(()),
            Some(Value::Text(text)) => set(&name, text.trim()),
            Some(Value::Flag(flag)) => set(&name, &flag.to_string()),
            Some(Value::Whole(number)) => set(&name, &number.to_string()),
            Some(Value::Number(number)) => set(&name, &number.to_string()),
            Some(Value::Other(_)) => Err("expected text, a number, true or false"),
        };
        result.map_err(|problem| Error::custom(format_args!("`{name}`: {problem}")))
    }
}
