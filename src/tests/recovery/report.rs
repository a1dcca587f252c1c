//! What became of a case, second by second.

use std::fmt;

use super::case::Case;

/// A fleet has recovered once under 1% of the requests fail in each of this many seconds.
const HOLD: usize = 5;

#[derive(Clone, Default)]
pub(super) struct Second {
    pub sent: usize,
    /// Of those sent in this second.
    pub good: usize,
    /// The most queries at the origin at once.
    pub backlog: usize,
    /// The rows that the origin gave.
    pub answers: usize,
}

impl Second {
    fn failed(&self) -> usize {
        self.sent - self.good
    }
}

pub(super) struct Report {
    case: Case,
    pub seconds: Vec<Second>,
    /// How many of them came before the end of the blow.
    blow_ended: usize,
    /// The seconds from then within which it must recover.
    pub bound: f64,
    /// The share of the origin's answers that were its first for their key.
    pub useful: f64,
}

impl Report {
    pub fn new(case: Case, blow_ended: usize, bound: f64) -> Self {
        Self {
            case,
            seconds: Vec::new(),
            blow_ended,
            bound,
            useful: 0.0,
        }
    }

    pub fn after_blow(&self) -> &[Second] {
        self.seconds.get(self.blow_ended..).unwrap_or_default()
    }

    pub fn recovered_after(&self) -> Option<usize> {
        let is_well = |second: &Second| second.failed() * 100 < second.sent;
        (self.after_blow().windows(HOLD)).position(|seconds| seconds.iter().all(is_well))
    }

    /// A case is played a while past its bound, to tell a near miss from a collapse.
    pub fn is_decided(&self) -> bool {
        self.recovered_after().is_some() || self.after_blow().len() > self.bound as usize + 3 * HOLD
    }

    pub fn is_in_time(&self) -> bool {
        (self.recovered_after()).is_some_and(|seconds| seconds as f64 <= self.bound)
    }

    pub fn summary(&self) -> String {
        let recovery = match self.recovered_after() {
            Some(seconds) => format!("recovered in {seconds} s"),
            None => format!("NOT recovered in {} s", self.after_blow().len()),
        };
        format!(
            "{:42} {recovery}, bound {:.1} s; {} of {} requests failed; backlog up to {}",
            self.case,
            self.bound,
            self.seconds.iter().map(Second::failed).sum::<usize>(),
            self.seconds.iter().map(|it| it.sent).sum::<usize>(),
            self.seconds.iter().map(|it| it.backlog).max().unwrap_or(0),
        )
    }

    fn series(&self, figure: impl Fn(&Second) -> usize) -> String {
        let cell = |(at, second)| {
            let mark = if at == self.blow_ended { "|" } else { "" };
            format!("{mark} {:4}", figure(second))
        };
        self.seconds.iter().enumerate().map(cell).collect()
    }
}

/// The summary, and a column for each second. A bar marks the end of the blow.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let failed = self.series(|it| (it.failed() * 100).div_ceil(it.sent));
        writeln!(f, "{}", self.summary())?;
        writeln!(f, "  % failed {failed}")?;
        writeln!(f, "  backlog  {}", self.series(|it| it.backlog))?;
        writeln!(f, "  answers  {}", self.series(|it| it.answers))
    }
}
