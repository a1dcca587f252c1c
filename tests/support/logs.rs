//! What a test logged through `tracing`.

use std::{
    collections::HashMap,
    io,
    sync::{LazyLock, Mutex, MutexGuard},
};

use tokio::runtime::{self, Handle};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt,
    prelude::*,
};

/// The text of each capture, by the runtime of its test.
///
/// One global subscriber sorts events this way because a thread's own would miss those of other
/// worker threads, and those whose call site a parallel test has reached first.
static CAPTURES: LazyLock<Mutex<HashMap<runtime::Id, String>>> = LazyLock::new(|| {
    let filter = Targets::new()
        .with_default(LevelFilter::DEBUG)
        .with_target("h2", LevelFilter::OFF)
        .with_target("hyper", LevelFilter::OFF);
    let lines = fmt::layer()
        .without_time()
        .with_ansi(false)
        .with_writer(|| Writer);
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
    Mutex::default()
});

/// The events of this test's runtime, from `DEBUG` up, as lines of the form
/// `LEVEL span{field=value}: target: message field=value`.
#[derive(Debug)]
pub struct Logs(runtime::Id);

impl Logs {
    /// Captures from now until the value is dropped.
    pub fn capture() -> Self {
        let runtime = Handle::current().id();
        captures().insert(runtime, String::new());
        Self(runtime)
    }

    pub fn text(&self) -> String {
        captures()[&self.0].clone()
    }

    pub fn contains(&self, needle: &str) -> bool {
        self.text().contains(needle)
    }

    /// The lines that contain `needle`, which may be a level such as `WARN`.
    pub fn lines_with(&self, needle: &str) -> Vec<String> {
        let text = self.text();
        let lines = text.lines().filter(|line| line.contains(needle));
        lines.map(str::to_owned).collect()
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        let text = captures().remove(&self.0).unwrap_or_default();
        if std::thread::panicking() {
            eprintln!("captured log:\n{text}");
        }
    }
}

fn captures() -> MutexGuard<'static, HashMap<runtime::Id, String>> {
    CAPTURES.lock().unwrap_or_else(|error| error.into_inner())
}

struct Writer;

impl io::Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Ok(runtime) = Handle::try_current()
            && let Some(text) = captures().get_mut(&runtime.id())
        {
            text.push_str(&String::from_utf8_lossy(line));
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
