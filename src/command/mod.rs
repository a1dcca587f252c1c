//! The `cache-aside` command. It is part of the library because it reads what the API keeps private.
//!
//! It never syncs, so it is on no register, and no invalidation waits for it.

mod args;
mod check;
mod inspect;
mod lines;
mod output;
mod purge;
mod status;

use std::{fs, path::Path, process::ExitCode, sync::Arc};

use clap::Parser;

use self::{
    args::{Action, Arguments, Connection},
    output::{Failure, Output},
};
use crate::{
    cache::Cache,
    engine::Engine,
    observe::Meter,
    settings::Settings,
    store::redis::{DialOptions, RedisStore, status::LogStatus},
};

/// Runs the command with this process's arguments.
pub fn run_command() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output {
        json: arguments.json,
    };
    match run(arguments, output) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => output.fail(&failure),
    }
}

fn run(arguments: Arguments, output: Output) -> Result<(), Failure> {
    let mut namespace = Namespace::open(arguments.connection)?;
    if let Some(tenant) = &arguments.tenant {
        namespace.cache = namespace.cache.tenant(tenant);
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::Other(error.to_string()))?;
    runtime.block_on(async {
        match arguments.action {
            Action::Purge { targets, all, soft } => {
                purge::run(&namespace, &targets, all, soft, output).await
            }
            Action::Status => status::run(&namespace, output).await,
            Action::Inspect { entry, targets } => {
                inspect::run(&namespace, entry, arguments.tenant, &targets, output).await
            }
            Action::Check => check::run(&namespace, output).await,
        }
    })
}

/// One namespace of one Redis.
struct Namespace {
    cache: Cache,
    store: Arc<RedisStore>,
}

impl Namespace {
    fn open(connection: Connection) -> Result<Self, Failure> {
        // There is no default, so that a purge never goes to a server that nobody named.
        let Some(url) = connection.redis.filter(|url| !url.trim().is_empty()) else {
            return Err(Failure::Usage("give --redis URL, or set REDIS_URL".into()));
        };
        let settings = Settings {
            namespace: connection.namespace,
            redis_timeout: connection.timeout,
            local_capacity: 0,
            ..Settings::default()
        };
        settings.check()?;
        let mut dial = DialOptions::default();
        dial.pem.ca = connection.tls_ca.as_deref().map(read).transpose()?;
        if let (Some(chain), Some(key)) = (connection.tls_cert, connection.tls_key) {
            dial.pem.identity = Some((read(&chain)?, read(&key)?));
        }
        let meter = Meter::new(&settings.namespace);
        let store = Arc::new(RedisStore::new(&url, dial, &settings, meter.clone())?);
        let engine = Engine::new(settings, store.clone(), meter, fastrand::u64(..));
        Ok(Self {
            cache: Cache::of(engine),
            store,
        })
    }

    /// Warns if no process follows the log: a mistyped namespace or database would otherwise look
    /// like success.
    async fn log(&self) -> Result<Option<LogStatus>, Failure> {
        let (name, log) = (self.cache.namespace(), self.store.status().await?);
        if log.as_ref().is_none_or(|log| log.processes.is_empty()) {
            output::warn(format_args!(
                "no process uses the namespace {name:?} now; check --namespace and the URL"
            ));
        }
        Ok(log)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    fs::read(path)
        .map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))
}
