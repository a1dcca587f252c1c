//! How a fill reads a gRPC response, whose status comes in its headers or in its trailers.

use http::{HeaderMap, StatusCode, response::Parts};
use tonic::Code;

use super::{Grpc, message};
use crate::{
    directive::{Class, Directive},
    http::{CommonOptions, Protocol, response::storable},
    observe::Reason,
};

impl Protocol for Grpc {
    const SHOWS_AGE: bool = false;

    fn common(&self) -> &CommonOptions {
        &self.common
    }

    /// The server goes on enforcing the leader's deadline for the leader alone.
    fn detach(&self, request: &mut HeaderMap) -> Option<HeaderMap> {
        request.remove("grpc-timeout");
        None
    }

    fn class_at_head(&self, head: &Parts, directive: &Directive) -> Class {
        match (head.status, code(&head.headers)) {
            (StatusCode::OK, Some(code)) => class(code, directive),
            (StatusCode::OK, None) if directive.class == Some(Class::Skipped) => Class::Skipped,
            (StatusCode::OK, None) => Class::Value,
            (status, _) => match storable::class(status) {
                failure @ (Class::Failed | Class::Refused) => failure,
                _ => Class::Particular,
            },
        }
    }

    fn awaits_body(&self, head: &Parts) -> bool {
        head.status == StatusCode::OK && code(&head.headers).is_none()
    }

    fn class_at_end(
        &self,
        head: &Parts,
        body: &[u8],
        trailers: Option<&HeaderMap>,
        directive: &mut Directive,
    ) -> Result<Class, Reason> {
        let code = code(&head.headers).or_else(|| code(trailers?));
        match code.filter(|_| head.status == StatusCode::OK) {
            Some(Code::Ok) if !message::is_one_message(body) => Err(Reason::Streaming),
            Some(_) if message::is_several_messages(body) => Err(Reason::Streaming),
            Some(code) => Ok(class(code, directive)),
            None => Ok(Class::Failed),
        }
    }
}

fn code(fields: &HeaderMap) -> Option<Code> {
    let status = fields.get("grpc-status")?;
    Some(Code::from_bytes(status.as_bytes().trim_ascii()))
}

fn class(code: Code, directive: &Directive) -> Class {
    let by_code = match code {
        Code::Ok => Class::Value,
        Code::NotFound => Class::Absent,
        Code::Unknown | Code::Internal | Code::Unavailable | Code::DataLoss => Class::Failed,
        Code::ResourceExhausted | Code::DeadlineExceeded => Class::Refused,
        _ => Class::Particular,
    };
    // No directive gets an error stored.
    match by_code <= Class::Absent || directive.class == Some(Class::Skipped) {
        true => directive.verdict(by_code),
        false => by_code,
    }
}
