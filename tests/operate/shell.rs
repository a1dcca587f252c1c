//! Runs the `cache-aside` binary.

use std::process::Stdio;

use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::fleet::ends;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// The environment is emptied, so that it reaches no server but the one that a test names.
pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cache-aside"));
    command.env_clear().args(args).kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

pub fn command_on(url: &str, args: &[&str]) -> Command {
    let mut command = command(args);
    command.args(["--redis", url, "--timeout", "20s"]);
    command
}

pub async fn run(url: &str, args: &[&str]) -> Ran {
    feed(&mut command_on(url, args), b"").await
}

pub async fn feed(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let write = async move { stdin.write_all(input).await };
    let (_, output) = tokio::join!(write, ends(child.wait_with_output()));
    let (output, text) = (output.unwrap(), |bytes| String::from_utf8(bytes).unwrap());
    Ran {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

/// What a command that succeeds prints with `--json`.
pub async fn ask(url: &str, args: &[&str]) -> Value {
    let ran = run(url, &[args, &["--json"]].concat()).await;
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.json()
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }
}
