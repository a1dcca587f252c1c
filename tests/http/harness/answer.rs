//! A response, read to its end.

use std::{fmt, time::Duration};

use axum::body::Body;
use http::{HeaderMap, Response, response::Parts};
use http_body_util::BodyExt;
use tokio::time::Instant;

/// Shows, and compares to a text, as status, body and `Cache-Status`: `200 #1 hit`.
pub struct Answer {
    pub head: Parts,
    pub body: Vec<u8>,
    pub trailers: Option<HeaderMap>,
    pub torn: bool,
    pub took: Duration,
}

impl Answer {
    pub async fn read(response: Response<Body>, began: Instant) -> Self {
        let (head, mut frames) = response.into_parts();
        let (mut body, mut trailers, mut torn) = (Vec::new(), None, false);
        while !torn && let Some(frame) = frames.frame().await {
            match frame.map(|frame| frame.into_data()) {
                Ok(Ok(data)) => body.extend_from_slice(&data),
                Ok(Err(frame)) => trailers = frame.into_trailers().ok(),
                Err(_) => torn = true,
            }
        }
        Self {
            head,
            body,
            trailers,
            torn,
            took: began.elapsed(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.lines(name).first().copied()
    }

    pub fn lines(&self, name: &str) -> Vec<&str> {
        let lines = self.head.headers.get_all(name).iter();
        lines.map(|line| line.to_str().unwrap()).collect()
    }

    pub fn trailer(&self, name: &str) -> Option<&str> {
        Some(self.trailers.as_ref()?.get(name)?.to_str().unwrap())
    }

    /// What the outermost cache says, without its name.
    pub fn cache_status(&self) -> &str {
        self.lines("cache-status").pop().map_or("uncached", |line| {
            line.strip_prefix("tower-cache-aside; ").expect(line)
        })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.head.status.as_u16())?;
        match self.body.len() {
            0 => {}
            1..100 => write!(f, "{} ", String::from_utf8_lossy(&self.body))?,
            len => write!(f, "[{len} bytes] ")?,
        }
        if self.torn {
            f.write_str("[torn] ")?;
        }
        f.write_str(self.cache_status())
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}

impl<T: AsRef<str>> PartialEq<T> for Answer {
    fn eq(&self, text: &T) -> bool {
        format!("{self}") == text.as_ref()
    }
}
