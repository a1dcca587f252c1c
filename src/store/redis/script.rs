//! The Lua scripts, and one call of one of them.

use std::sync::LazyLock;

use redis::{Cmd, ToRedisArgs};

use super::link::Frame;

pub(super) struct Script {
    text: &'static str,
    sha: LazyLock<String>,
}

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)*) => {$(
        pub(super) static $name: Script = {
            const TEXT: &str = concat!($(include_str!(concat!("scripts/", $file, ".lua"))),+);
            Script { text: TEXT, sha: LazyLock::new(|| redis::Script::new(TEXT).get_hash().to_owned()) }
        };
    )*};
}

scripts! {
    READ = "read";
    RENEW = "renew";
    WRITE = "write";
    RELEASE = "release";
    SYNC = "log" "sync";
    LEAVE = "log" "leave";
    APPEND = "log" "append";
    ASK = "log" "ask";
    ADD_IDS = "log" "bitmap" "add_ids";
    SWAP_DRAFT = "log" "bitmap" "swap_draft";
    READ_BITMAP = "read_bitmap";
    WRITE_DRAFT = "write_draft";
}

/// A script with its keys, which all lie in one slot, and its arguments.
pub(super) struct Call {
    script: &'static Script,
    cmd: Cmd,
    then: Option<Cmd>,
}

impl Script {
    pub fn call(&'static self, keys: &[impl AsRef<str>]) -> Call {
        let mut cmd = Cmd::with_capacity(8 + 3 * keys.len(), 128 + 128 * keys.len());
        cmd.arg("EVALSHA").arg(&*self.sha).arg(keys.len());
        for key in keys {
            cmd.arg(key.as_ref());
        }
        Call {
            script: self,
            cmd,
            then: None,
        }
    }
}

impl Call {
    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.cmd.arg(arg);
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl ToRedisArgs>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Runs `cmd` after the script, in one transaction.
    pub fn then(self, cmd: Cmd) -> Self {
        Self {
            then: Some(cmd),
            ..self
        }
    }

    pub fn frame(&self) -> Frame<'_> {
        self.then.as_ref().map_or(Frame::Bare, Frame::Then)
    }

    pub fn first_key(&self) -> &[u8] {
        self.words().nth(3).unwrap_or_default()
    }

    pub fn by_sha(&self) -> &Cmd {
        &self.cmd
    }

    /// For a server that lacks the script. Unlike `SCRIPT LOAD`, this needs no other node.
    pub fn by_text(&self) -> Cmd {
        let mut cmd = redis::cmd("EVAL");
        cmd.arg(self.script.text);
        for word in self.words().skip(2) {
            cmd.arg(word);
        }
        cmd
    }

    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.cmd.args_iter().filter_map(|arg| match arg {
            redis::Arg::Simple(word) => Some(word),
            _ => None,
        })
    }
}
