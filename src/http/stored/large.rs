//! Bounds the memory that large hits keep while their clients read them.

use std::{mem, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use http::Response;
use http_body::{Body, Frame};
use http_body_util::{BodyStream, StreamBody};

use super::Stored;
use crate::{
    engine::{Buffers, Download, Lookup, Served},
    http::{BoxError, ResponseBody},
};

/// A server's buffers for one connection hold more than this anyway.
pub(super) const LARGE: usize = 256 << 10;

impl Stored {
    #[inline]
    pub fn is_large(&self) -> bool {
        self.body.len() > LARGE
    }

    /// Puts a response that was made of this one on the budget. If there is no room, it becomes a
    /// [`Download`], which can make it `again`.
    pub fn lend(
        &self,
        response: &mut Response<ResponseBody>,
        buffers: &Buffers,
        lookup: impl FnOnce() -> Arc<Lookup>,
        again: impl Fn(&Self, Served) -> Response<ResponseBody> + Send + 'static,
    ) {
        let body = response.body_mut();
        let (len, data) = (body.size_hint().exact(), mem::take(&mut body.data));
        // Several ranges are a copy, which the entry's share does not cover.
        let is_slice = self.body.as_ptr_range().contains(&data.as_ptr());
        if data.len() <= LARGE {
            body.data = Bytes::copy_from_slice(&data);
        } else if is_slice && let Some(lent) = buffers.lend(&self.share, self.body.len(), &data) {
            body.data = lent;
        } else {
            let again = move |stored: &Self, served| again(stored, served).into_body().data;
            let pieces = Download::start(data, lookup(), again).map_ok(Frame::data);
            let frames = (pieces.err_into::<BoxError>()).chain(BodyStream::new(mem::take(body)));
            *body = ResponseBody::sized(len, StreamBody::new(frames));
        }
    }
}
