//! gRPC's framing: reading the one message of a unary request.

use std::io::Read;

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use tonic::body::Body;

use crate::{http::request::body::BodyReader, observe::Reason};

const PREFIX: usize = 5;

/// The length of the first message with its prefix, once the prefix is there.
fn framed_len(bytes: &[u8]) -> Option<usize> {
    let [_, len @ ..] = *bytes.first_chunk::<PREFIX>()?;
    Some((u32::from_be_bytes(len) as usize).saturating_add(PREFIX))
}

pub(super) fn is_one_message(bytes: &[u8]) -> bool {
    framed_len(bytes) == Some(bytes.len())
}

pub(super) fn is_several_messages(bytes: &[u8]) -> bool {
    framed_len(bytes).is_some_and(|len| len < bytes.len())
}

/// Stops at a message that is too long, or at a second one.
pub(super) fn reader(
    body: Body,
    max_len: usize,
) -> BodyReader<Body, impl Fn(&[u8]) -> Result<(), Reason>> {
    BodyReader::new(body, move |read: &[u8]| match framed_len(read) {
        Some(len) if len - PREFIX > max_len => Err(Reason::RequestTooBig),
        Some(len) if len < read.len() => Err(Reason::Streaming),
        _ => Ok(()),
    })
}

/// The protobuf bytes of one framed message, inflated to at most `max_len`.
pub(super) fn plain(framed: &Bytes, headers: &HeaderMap, max_len: usize) -> Result<Bytes, Reason> {
    let (&[compressed, ..], message) = framed.split_first_chunk::<PREFIX>().ok_or(Reason::NoKey)?;
    let encoding = headers.get("grpc-encoding").map(|name| name.as_bytes());
    let inflater: Box<dyn Read> = match (compressed, encoding) {
        (0, _) => return Ok(framed.slice(PREFIX..)),
        (1, Some(b"gzip")) => Box::new(MultiGzDecoder::new(message)),
        (1, Some(b"deflate")) => Box::new(ZlibDecoder::new(message)),
        _ => return Err(Reason::NoKey),
    };
    let mut plain = Vec::new();
    let mut inflater = inflater.take((max_len as u64).saturating_add(1));
    match inflater.read_to_end(&mut plain) {
        Ok(len) if len <= max_len => Ok(plain.into()),
        Ok(_) => Err(Reason::RequestTooBig),
        Err(_) => Err(Reason::NoKey),
    }
}
