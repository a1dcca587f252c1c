//! gRPC's framing: reading the one message of a unary request.

use std::{io::Read, time::Duration};

use bytes::Bytes;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use futures_util::stream;
use http::HeaderMap;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tonic::body::Body;

use crate::{http::ResponseBody, observe::Reason};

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

/// Gives the request's one message with its prefix; or why not, and the body as it was.
///
/// A stream that was listed by mistake may never end, and is held up for `wait`. That must be ample
/// for a unary request on a slow link or a busy server, which would otherwise escape the origin cap.
pub(super) async fn read(
    mut body: Body,
    max_len: usize,
    wait: Duration,
) -> Result<Bytes, (Reason, Body)> {
    let mut read = Vec::new();
    let mut interruption = None;
    let reading = async {
        while let Some(frame) = body.frame().await {
            match frame.map(Frame::into_data) {
                Ok(Ok(data)) => read.extend_from_slice(&data),
                Ok(Err(trailers)) => interruption = Some(Ok(trailers)),
                Err(status) => interruption = Some(Err(status)),
            }
            match framed_len(&read) {
                _ if interruption.is_some() => return Err(Reason::Streaming),
                Some(len) if len - PREFIX > max_len => return Err(Reason::RequestTooBig),
                Some(len) if len < read.len() => return Err(Reason::Streaming),
                _ => tokio::task::consume_budget().await,
            }
        }
        body = Body::empty();
        if is_one_message(&read) {
            Ok(())
        } else {
            Err(Reason::Streaming)
        }
    };
    let Err(reason) = tokio::time::timeout(wait, reading)
        .await
        .unwrap_or(Err(Reason::Streaming))
    else {
        return Ok(read.into());
    };
    // Nothing follows trailers or an error.
    let rest = match interruption {
        Some(last) => ResponseBody::stream(StreamBody::new(stream::iter([last]))),
        None => ResponseBody::stream(body),
    };
    Err((reason, Body::new(rest.after(read.into()))))
}

/// The protobuf bytes of a message that [`read`] gave, inflated to at most `max_len`.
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
    inflater
        .take((max_len as u64).saturating_add(1))
        .read_to_end(&mut plain)
        .map_err(|_| Reason::NoKey)?;
    if plain.len() > max_len {
        Err(Reason::RequestTooBig)
    } else {
        Ok(plain.into())
    }
}
