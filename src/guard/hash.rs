//! From names, ids and error rates to the numbers of the pinned layout.

use std::{
    f64::consts::LN_2,
    fmt::{Display, Write},
};

use crate::{
    engine::first_bytes,
    error::ConfigError,
    settings::within,
    store::{Fingerprint, GuardId, Shape},
};

pub(super) fn guard_id(name: &str) -> GuardId {
    GuardId(first_bytes(blake3::hash(name.as_bytes())))
}

pub(crate) fn fingerprint(id: impl Display) -> Fingerprint {
    let mut text = String::new();
    // Only the id's own `Display` can fail, and then the same way each time.
    let _ = write!(text, "{id}");
    Fingerprint(first_bytes(blake3::hash(text.as_bytes())))
}

/// The smallest filter that admits `error_rate` of the absent ids when it holds `capacity`.
pub(super) fn shape(capacity: u64, error_rate: f64) -> Result<Shape, ConfigError> {
    within("guard capacity", capacity, 1, u64::MAX)?;
    within("guard error rate", error_rate, 1e-9, 0.5)?;
    let bits_per_id = -error_rate.ln() / (LN_2 * LN_2);
    // Odd, because with a power of two the steps of many ids would visit few places.
    let bytes = ((capacity as f64 * bits_per_id / 8.0).ceil() as usize).max(128) | 1;
    Shape::new(bytes, (bits_per_id * LN_2).round() as u8).ok_or_else(|| {
        let problem = format!(
            "{capacity} ids at {error_rate} need {bytes} bytes, more than {}",
            Shape::MAX_BYTES
        );
        ConfigError::new("guard capacity", problem)
    })
}

#[cfg(test)]
mod tests;
