//! The Lua scripts, and one call to Redis.

use std::sync::LazyLock;

use redis::{Cmd, ToRedisArgs, Value};

use super::net::Request;

pub(super) struct Script {
    text: &'static str,
    sha: LazyLock<String>,
}

macro_rules! scripts {
    ($($(#[$only:meta])* $name:ident = $($file:literal)+;)*) => {$(
        $(#[$only])*
        pub(super) static $name: Script = {
            const TEXT: &str = concat!(
                include_str!("scripts/ring.lua"),
                "return with_rings(function()\n",
                $(include_str!(concat!("scripts/", $file, ".lua")),)+
                "end)",
            );
            Script { text: TEXT, sha: LazyLock::new(|| redis::Script::new(TEXT).get_hash().to_owned()) }
        };
    )*};
}

scripts! {
    READ = "read";
    RENEW = "renew";
    SEIZE = "seize";
    WRITE = "write";
    WRITE_PART = "write_part";
    PATCH = "patch";
    RELEASE = "release";
    TEST_RING = "test_ring";
    SYNC = "log" "sync";
    ACKNOWLEDGE = "acknowledge_quickly" "log" "acknowledge";
    LEAVE = "log" "leave";
    APPEND = "log" "append";
    ASK = "log" "ask";
    ADD_IDS = "log" "bitmap" "add_ids";
    SWAP_DRAFT = "log" "bitmap" "swap_draft";
    READ_BITMAP = "read_bitmap";
    WRITE_DRAFT = "write_draft";
    HEALTH = "health";
    #[cfg(feature = "cli")]
    STATUS = "status";
    #[cfg(feature = "cli")]
    RIGHTS = "rights";
}

/// A script with its keys and arguments, or a plain command on one key.
pub(super) struct Call {
    script: Option<&'static Script>,
    first: Cmd,
    later: Request,
    divisible: bool,
}

impl Script {
    pub fn call(&'static self, keys: &[impl AsRef<str>]) -> Call {
        let mut cmd = Cmd::with_capacity(8 + 3 * keys.len(), 128 + 128 * keys.len());
        cmd.arg("EVALSHA").arg(&*self.sha).arg(keys.len());
        for key in keys {
            cmd.arg(key.as_ref());
        }
        Call::new(Some(self), cmd)
    }
}

impl Call {
    fn new(script: Option<&'static Script>, first: Cmd) -> Self {
        Self {
            script,
            first,
            later: Request::default(),
            divisible: false,
        }
    }

    pub fn plain(command: &str, key: &str) -> Self {
        Self::new(None, redis::cmd(command)).arg(key)
    }

    /// Sends more commands along. The reply is then an array of all the replies.
    pub fn then(self, later: Request) -> Self {
        Self { later, ..self }
    }

    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.first.arg(arg);
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl ToRedisArgs>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Marks a call that its caller makes again in pieces if the server does not have all its keys.
    /// That refusal is then neither retried nor counted as an error.
    pub fn divisible(self) -> Self {
        Self {
            divisible: true,
            ..self
        }
    }

    pub fn is_divisible(&self) -> bool {
        self.divisible
    }

    pub fn first_key(&self) -> &[u8] {
        let at = if self.script.is_some() { 3 } else { 1 };
        self.words().nth(at).unwrap_or_default()
    }

    pub fn by_sha(&self) -> Request {
        Request::of(&self.first).then(&self.later)
    }

    /// The call as an `EVAL`, for a server that lacks the script. Unlike `SCRIPT LOAD`, this needs
    /// no other node.
    pub fn by_text(&self) -> Request {
        let Some(script) = self.script else {
            return self.by_sha();
        };
        let mut eval = redis::cmd("EVAL");
        eval.arg(script.text);
        for word in self.words().skip(2) {
            eval.arg(word);
        }
        Request::of(&eval).then(&self.later)
    }

    /// The name and arguments of the first command.
    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.first.args_iter().filter_map(|arg| match arg {
            redis::Arg::Simple(word) => Some(word),
            _ => None,
        })
    }
}

/// Splits a script's result from the messages that it could not publish, which `ring.lua` adds.
pub(super) fn split_unrung(mut reply: Value) -> (Value, Vec<Vec<u8>>) {
    if let Value::Array(items) = &mut reply
        && let [Value::SimpleString(status), result, Value::Array(unrung)] = &mut items[..]
        && status == "UNRUNG"
    {
        let messages = unrung.drain(..).filter_map(|message| match message {
            Value::BulkString(message) => Some(message),
            _ => None,
        });
        return (std::mem::replace(result, Value::Nil), messages.collect());
    }
    (reply, Vec::new())
}
