//! What the command prints, and its exit codes.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use serde_json::{Value, json};

use crate::error::{ConfigError, StoreError};

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

pub(super) enum Failure {
    /// The command line cannot work. Its exit code is clap's, 2.
    Usage(String),
    Store(StoreError),
    Other(String),
}

impl Output {
    pub fn print(self, object: &Value, text: impl fmt::Display) {
        let shown: &dyn fmt::Display = if self.json { object } else { &text };
        // A reader that has left, as `head` does, is no reason to stop purging.
        let _ = writeln!(io::stdout(), "{shown}");
    }

    pub fn fail(self, failure: &Failure) -> ExitCode {
        let (code, message, kind) = match failure {
            Failure::Usage(message) => (2, message.clone(), None),
            Failure::Store(error) => (1, error.to_string(), Some(error.kind().name())),
            Failure::Other(message) => (1, message.clone(), None),
        };
        // `check` and a purge of lines have printed their own results, and only sum up here.
        if self.json && !matches!(failure, Failure::Other(_)) {
            self.print(&json!({ "error": message, "kind": kind }), "");
        }
        let _ = writeln!(io::stderr(), "error: {message}");
        ExitCode::from(code)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

pub(super) fn warn(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "warning: {message}");
}

/// For JSON, to the millisecond.
pub(super) fn seconds(span: Duration) -> f64 {
    span.as_millis() as f64 / 1000.0
}

/// For people: milliseconds below ten seconds, and whole seconds from there.
pub(super) fn spoken(span: Duration) -> String {
    let rounded = match span.as_secs() {
        0..10 => Duration::from_millis(span.as_millis() as u64),
        seconds => Duration::from_secs(seconds),
    };
    humantime::format_duration(rounded).to_string()
}

/// Lines of a label and its text, in two columns.
pub(super) fn table(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let line = |(label, text): &(&str, String)| format!("{label:width$}  {text}");
    Vec::from_iter(rows.iter().map(line)).join("\n")
}
