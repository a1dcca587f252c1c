//! One call to Redis, and how several are put into one round trip.

use std::{ptr, sync::Arc};

use redis::{Arg, Cmd, Pipeline, ToRedisArgs, Value};

use super::{
    net::Lane,
    script::{self, Script},
};

/// The calls that one command runs stop at this many bytes. That keeps it short for Redis's other
/// clients, and lets replies show that a slow link is moving.
const MERGED_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub(super) struct Call {
    verb: Verb,
    words: Cmd,
    pub lane: Lane,
    /// Whether the script's text is sent, for a server that lacks it. Unlike `SCRIPT LOAD`, that
    /// needs no other node.
    pub by_text: bool,
}

/// What a call's words are.
#[derive(Clone, Copy)]
pub(super) enum Verb {
    Command,
    /// An offset, and keys of one server. The reply has each key's TTL and its bytes up to there.
    Fetch,
    /// This many keys, and then the arguments.
    Script(&'static Script, usize),
}

impl Script {
    pub fn call(&'static self, keys: &[impl AsRef<str>]) -> Call {
        Call::new(Verb::Script(self, keys.len())).args(keys.iter().map(AsRef::as_ref))
    }
}

impl Call {
    pub fn new(verb: Verb) -> Self {
        Self {
            verb,
            words: Cmd::with_capacity(12, 320),
            lane: Lane::Entries,
            by_text: false,
        }
    }

    pub fn plain(words: &[&str]) -> Self {
        Self::new(Verb::Command).arg(words)
    }

    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.words.arg(arg);
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl ToRedisArgs>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Whether the caller makes the call again in steps if its slot is half moved. That refusal is
    /// then neither retried nor counted as an error.
    pub fn is_divisible(&self) -> bool {
        self.runs(&script::READ) || self.runs(&script::WRITE)
    }

    /// Whether it is sent past an open breaker, in case the server is back. A failed sync lets the
    /// process serve without hearing of invalidations.
    pub fn is_insistent(&self) -> bool {
        self.runs(&script::SYNC) || self.runs(&script::HEALTH)
    }

    fn runs(&self, script: &Script) -> bool {
        matches!(self.verb, Verb::Script(own, _) if ptr::eq(own, script))
    }

    pub fn on(self, lane: Lane) -> Self {
        Self { lane, ..self }
    }

    pub fn first_key(&self) -> &[u8] {
        let at = usize::from(!matches!(self.verb, Verb::Script(..)));
        self.words().nth(at).unwrap_or_default()
    }

    /// Calls of the same shape can run as one command. Only scripts have one.
    pub fn shape(&self) -> Option<impl Ord + use<>> {
        let (Verb::Script(script, keys), words) = (self.verb, self.words().len()) else {
            return None;
        };
        Some((ptr::from_ref(script).addr(), keys, words, self.by_text))
    }

    fn words(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.words.args_iter().map(|arg| match arg {
            Arg::Simple(word) => word,
            _ => &[],
        })
    }

    fn bytes(&self) -> usize {
        self.words().map(<[u8]>::len).sum()
    }
}

/// The calls of one round trip, in groups. A group of scripts runs as one command of `run.lua`.
pub(super) struct Packed<'a>(Vec<&'a [Arc<Call>]>);

impl<'a> Packed<'a> {
    /// Groups the neighbours of the same shape, if the server `merges` them.
    pub fn new(calls: &'a [Arc<Call>], merges: bool) -> Self {
        let mut bytes = 0;
        let groups = calls.chunk_by(|last, next| {
            bytes += last.bytes();
            let is_alike = merges && last.shape().is_some() && last.shape() == next.shape();
            let joins = is_alike && bytes + next.bytes() <= MERGED_BYTES;
            bytes = if joins { bytes } else { 0 };
            joins
        });
        Self(groups.collect())
    }

    pub fn pipeline(&self) -> Pipeline {
        let mut pipeline = Pipeline::new();
        for &group in &self.0 {
            let (first, mut words) = (&group[0], group[0].words());
            match first.verb {
                Verb::Command => _ = pipeline.add_command(first.words.clone()),
                Verb::Fetch => {
                    let last = words.next().unwrap_or_default();
                    for key in words {
                        pipeline.add_command(command(&[b"PTTL", key]));
                        pipeline.add_command(command(&[b"GETRANGE", key, b"0", last]));
                    }
                }
                Verb::Script(script, keys) => {
                    let eval = match first.by_text {
                        true => ["EVAL", script.text],
                        false => ["EVALSHA", &script.sha],
                    };
                    let numbers = [keys * group.len(), group.len()].map(|it| it.to_string());
                    let words = (eval.into_iter().chain([&*numbers[0]]).map(str::as_bytes))
                        .chain(group.iter().flat_map(|call| call.words().take(keys)))
                        .chain([numbers[1].as_bytes()])
                        .chain(group.iter().flat_map(|call| call.words().skip(keys)));
                    pipeline.add_command(command(&Vec::from_iter(words)));
                }
            }
        }
        pipeline
    }

    /// Gives each call its reply. An error of its first command is the whole call's.
    pub fn unpack(&self, replies: Vec<Value>) -> Vec<Value> {
        let (mut replies, mut each) = (replies.into_iter(), Vec::new());
        for &group in &self.0 {
            let commands = match group[0].verb {
                Verb::Fetch => 2 * (group[0].words().len() - 1),
                _ => 1,
            };
            let mut own = Vec::from_iter(replies.by_ref().take(commands));
            match (group[0].verb, &mut own[..]) {
                (Verb::Script(..), [Value::Array(results)]) => {
                    results.resize(group.len(), Value::Nil);
                    each.append(results);
                }
                (_, [_] | [Value::ServerError(_), ..]) => {
                    each.resize(each.len() + group.len(), own.swap_remove(0));
                }
                _ => each.push(Value::Array(own)),
            }
        }
        each
    }
}

/// Makes a command without growing it.
fn command(words: &[&[u8]]) -> Cmd {
    let mut command = Cmd::with_capacity(words.len(), words.iter().map(|it| it.len()).sum());
    command.arg(words);
    command
}
