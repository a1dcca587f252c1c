//! Things to purge, a line each, from standard input.

use std::{
    io::{self, BufRead, Read},
    thread,
};

use tokio::sync::mpsc;

use super::args::Target;

const MAX_LINE: usize = 64 << 10;

pub(super) struct Line {
    pub number: u64,
    pub target: Result<Target, String>,
}

/// Reads at most `ahead` lines that have not been taken yet. Blank lines are left out.
pub(super) fn read(ahead: usize) -> mpsc::Receiver<Line> {
    let (sender, lines) = mpsc::channel(ahead);
    // A read of standard input cannot be cancelled, and a runtime would wait for it at exit.
    thread::spawn(move || {
        let mut input = io::stdin().lock();
        for number in 1.. {
            let (target, is_last) = match next(&mut input) {
                Ok(None) => return,
                Ok(Some(line)) if line.trim_ascii().is_empty() => continue,
                Ok(Some(line)) => (parse(&line), false),
                Err(error) => (Err(format!("cannot be read: {error}")), true),
            };
            if sender.blocking_send(Line { number, target }).is_err() || is_last {
                return;
            }
        }
    });
    lines
}

/// Of a line that is too long, it gives just enough to tell.
fn next(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    input
        .take(MAX_LINE as u64 + 1)
        .read_until(b'\n', &mut line)?;
    if line.len() > MAX_LINE && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok((!line.is_empty()).then_some(line))
}

fn parse(line: &[u8]) -> Result<Target, String> {
    if line.len() > MAX_LINE {
        return Err(format!("is longer than {MAX_LINE} bytes"));
    }
    let line = str::from_utf8(line).map_err(|_| "is not UTF-8")?;
    let line = line.trim_start_matches('\u{feff}').trim();
    let (word, rest) = line.split_once([' ', '\t', '=']).unwrap_or((line, ""));
    let is_path = word.starts_with('/') || word.contains("://");
    let target = Target::new(word, rest.trim_start());
    let target = target.or_else(|| Target::new("path", line).filter(|_| is_path));
    let target = target.ok_or("does not start with path, prefix, tag, key or kind")?;
    // Such as lines that end in a bare carriage return, which would be read as one.
    match target.text.chars().find(|it| it.is_control()) {
        Some(control) => Err(format!("has the control character {control:?}")),
        None if target.text.is_empty() => Err(format!("names no {}", target.flag)),
        None => Ok(target),
    }
}
