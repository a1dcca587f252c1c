//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};

use crate::{
    invalidation::{Adder, Invalidation},
    store::KeyHash,
};

/// Purges and inspects a tower-cache-aside cache in Redis.
#[derive(Parser)]
#[command(name = "cache-aside", version)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub connection: Connection,
    /// Confine a purge to this tenant, or ask what its purges would reach
    #[arg(long, global = true, value_name = "NAME", value_parser = not_blank)]
    pub tenant: Option<String>,
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(super) struct Connection {
    /// The application's Redis URL
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "REDIS_URL", hide_env_values = true)]
    pub redis: Option<String>,
    /// The application's namespace
    #[arg(long, global = true, value_name = "NAME", default_value = "default")]
    pub namespace: String,
    /// How long Redis may leave a call unanswered
    #[arg(long, global = true, value_name = "DURATION", default_value = "2s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// PEM certificates to trust in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// A PEM certificate chain to show Redis
    #[arg(long, global = true, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(super) enum Action {
    /// Invalidate entries, and return once no process serves them
    ///
    /// With nothing named, it reads lines from standard input and purges them as they come:
    /// "path /shops/7", "prefix /shops", "tag shop:7", "key shop:7" or "kind shop". A path or a URL
    /// may also stand alone.
    Purge {
        #[command(flatten)]
        targets: Targets,
        /// Every entry of the namespace, or of the tenant
        #[arg(long, conflicts_with = "Targets")]
        all: bool,
        /// Make the entries expire, so that their policy may serve them during their refresh
        #[arg(long)]
        soft: bool,
    },
    /// Show the processes, how far each lags, and how full and how old the log is
    Status,
    /// Describe an entry, and say whether a purge of what is named would reach it
    Inspect {
        /// The key that Cache-Status or a debug event gives, or the entry's key in Redis
        #[arg(value_parser = key_hash)]
        entry: KeyHash,
        #[command(flatten)]
        targets: Targets,
    },
    /// Try what the cache needs of this server, and say what to change
    Check,
}

#[derive(Args)]
pub(super) struct Targets {
    /// A path or URL, or a gRPC method; may be repeated
    #[arg(long, value_parser = not_blank)]
    path: Vec<String>,
    /// A path and all below it; may be repeated
    #[arg(long, value_parser = not_blank)]
    prefix: Vec<String>,
    /// A tag; may be repeated
    #[arg(long, value_parser = not_blank)]
    tag: Vec<String>,
    /// A key of a value, or from a layer's key function; may be repeated
    #[arg(long, value_parser = not_blank)]
    key: Vec<String>,
    /// All the rows of the Values with this name; may be repeated
    #[arg(long, value_parser = not_blank)]
    kind: Vec<String>,
}

/// One thing to purge.
pub(super) struct Target {
    pub flag: String,
    pub text: String,
    pub add: Adder,
}

impl Target {
    pub fn new(flag: &str, text: &str) -> Option<Self> {
        let add = Invalidation::adder(flag)?;
        let (flag, text) = (flag.to_ascii_lowercase(), text.to_owned());
        Some(Self { flag, text, add })
    }
}

impl Targets {
    pub fn list(&self) -> Vec<Target> {
        let flags = ["path", "prefix", "tag", "key", "kind"].into_iter();
        let given = flags.zip([&self.path, &self.prefix, &self.tag, &self.key, &self.kind]);
        let each = given.flat_map(|(flag, texts)| texts.iter().map(|it| Target::new(flag, it)));
        each.flatten().collect()
    }
}

/// A blank is what a script passes when its variable is unset.
fn not_blank(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty"),
        _ => Ok(text.to_owned()),
    }
}

/// Finds the hash in whatever was pasted around it.
fn key_hash(text: &str) -> Result<KeyHash, &'static str> {
    let mut words = text.rsplit(|c: char| !c.is_ascii_hexdigit());
    let digits = words.find(|word| word.len() == 2 * size_of::<KeyHash>());
    let digits =
        digits.ok_or("it must hold 48 hexadecimal digits, as the key in Cache-Status does")?;
    let byte = |at: usize| u8::from_str_radix(&digits[2 * at..][..2], 16).unwrap_or_default();
    Ok(KeyHash(std::array::from_fn(byte)))
}
