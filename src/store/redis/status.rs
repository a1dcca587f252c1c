//! The fleet and its log, as an operator wants to see them.

use std::time::Duration;

use super::{RedisStore, epoch, net::Lane, script};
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

type Registered = (String, Option<Position>, u64);
type StatusReply = (
    String,
    u64,
    Position,
    Position,
    u64,
    Option<Position>,
    Option<u64>,
    Option<u64>,
    Vec<Registered>,
);

impl LogStatus {
    /// How long ago the log was at `position`.
    pub fn since(&self, position: Position) -> Duration {
        self.age.saturating_sub(Duration::from_micros(position))
    }
}

impl RedisStore {
    /// `None` if the namespace has no log. This call does not create one.
    pub async fn status(&self) -> Result<Option<LogStatus>, StoreError> {
        let call = script::STATUS.call(&self.client.keys.log);
        let reply: Option<StatusReply> = self.send(call, Lane::Log).await?;
        let Some((name, age, position, horizon, records, oldest, window, capacity, registered)) =
            reply
        else {
            return Ok(None);
        };
        let mut log = LogStatus {
            head: Stamp {
                epoch: epoch(&name)?,
                position,
            },
            horizon,
            age: Duration::from_millis(age),
            records,
            oldest,
            window: window.map(Duration::from_millis),
            capacity,
            processes: Vec::new(),
        };
        let process = |(name, unseen, left): Registered| ProcessStatus {
            id: name.trim_start_matches("process:").to_owned(),
            lag: unseen.map_or(Duration::ZERO, |unseen| log.since(unseen)),
            trusted_for: Duration::from_millis(left),
        };
        log.processes = registered.into_iter().map(process).collect();
        Ok(Some(log))
    }
}
