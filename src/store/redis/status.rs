//! The fleet and its log, as an operator wants to see them.

use std::time::Duration;

use super::{RedisStore, script};
use crate::{
    error::StoreError,
    store::{Position, Stamp},
};

pub(crate) struct LogStatus {
    pub head: Stamp,
    pub horizon: Position,
    /// How long ago the epoch began.
    pub age: Duration,
    pub records: u64,
    pub oldest: Option<Position>,
    /// `None`, like `capacity`, if only processes of the first release have synced.
    pub window: Option<Duration>,
    pub capacity: Option<u64>,
    /// The processes whose window has not run out, the slowest first.
    pub processes: Vec<ProcessStatus>,
}

pub(crate) struct ProcessStatus {
    pub id: String,
    /// The age of the oldest record that it has not applied.
    pub lag: Duration,
    /// For how long it will trust its mirror without another sync.
    pub trusted_for: Duration,
}

impl LogStatus {
    /// How long ago the log was at `position`.
    pub fn since(&self, position: Position) -> Duration {
        self.age.saturating_sub(Duration::from_micros(position))
    }
}

impl RedisStore {
    /// `None` if the namespace has no log. This call does not create one.
    pub async fn status(&self) -> Result<Option<LogStatus>, StoreError> {
        let reply: Option<_> = self.send(script::STATUS.call(&self.keys.log)).await?;
        let Some((epoch, position, age, horizon, records, oldest, window, capacity, processes)) =
            reply
        else {
            return Ok(None);
        };
        let process = |(name, lag, left): (String, _, _)| ProcessStatus {
            id: name.trim_start_matches("process:").to_owned(),
            lag: Duration::from_micros(lag),
            trusted_for: Duration::from_millis(left),
        };
        Ok(Some(LogStatus {
            head: Stamp { epoch, position },
            horizon,
            age: Duration::from_millis(age),
            records,
            oldest,
            window: Option::map(window, Duration::from_millis),
            capacity,
            processes: Vec::into_iter(processes).map(process).collect(),
        }))
    }
}
