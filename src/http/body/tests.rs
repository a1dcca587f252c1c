use std::collections::VecDeque;

use super::*;

/// Yields its steps, and claims to have two bytes left until the last.
struct Scripted(VecDeque<&'static str>);

impl Body for Scripted {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(match self.0.pop_front() {
            Some("pause") => {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            Some("error") => Some(Err("error".into())),
            Some("trailers") => Some(Ok(Frame::trailers(HeaderMap::new()))),
            data => data.map(|data| Ok(Frame::data(data.into()))),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(2)
    }
}

#[tokio::test]
async fn a_peek_finds_only_a_whole_body_and_loses_nothing() {
    let scripts: [(&[&str], usize, Option<&str>); 9] = [
        (&["ab"], 2, Some("ab")),
        (&["ab"], 1, None),
        (&["a"], 2, None),
        (&["abc"], 9, None),
        (&["a", "b"], 2, None),
        (&["pause", "ab"], 2, None),
        (&["ab", "trailers"], 2, None),
        (&["trailers"], 2, None),
        (&["error"], 2, None),
    ];
    for (steps, most, whole) in scripts {
        let mut body = ResponseBody::stream(Scripted(steps.iter().copied().collect()));
        assert_eq!(body.peek_whole(most).cloned(), whole.map(Bytes::from));
        let mut yielded = Vec::new();
        while let Some(frame) = body.frame().await {
            yielded.push(match frame.map(Frame::into_data) {
                Ok(Ok(data)) => String::from_utf8_lossy(&data).into_owned(),
                Ok(Err(_)) => "trailers".to_owned(),
                Err(error) => error.to_string(),
            });
        }
        let expected = steps.iter().copied().filter(|&step| step != "pause");
        assert_eq!(yielded, Vec::from_iter(expected));
    }
}
