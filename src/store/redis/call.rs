//! One call to Redis, and how several are put into one round trip.

use std::{ptr, sync::Arc};

use redis::{Arg, Cmd, Pipeline, ToRedisArgs, Value};

use super::script::Script;

/// The calls that one command runs stop at this many bytes. That keeps it short for Redis's other
/// clients, and lets replies show that a slow link is moving.
const MERGED_BYTES: usize = 32 << 10;

/// A script with its keys and arguments, or plain commands for one server.
#[derive(Clone)]
pub(super) struct Call {
    /// With the number of its keys.
    script: Option<(&'static Script, usize)>,
    /// For a script, a single one that holds only the keys and arguments.
    commands: Vec<Cmd>,
    /// Whether the script's text is sent, for a server that lacks it. Unlike `SCRIPT LOAD`, that
    /// needs no other node.
    pub by_text: bool,
    /// Whether the caller makes the call again in steps if its slot is half moved. That refusal is
    /// then neither retried nor counted as an error.
    pub is_divisible: bool,
}

impl Script {
    pub fn call(&'static self, keys: &[impl AsRef<str>]) -> Call {
        let call = Call {
            script: Some((self, keys.len())),
            ..Call::of(vec![Cmd::with_capacity(12, 320)])
        };
        call.args(keys.iter().map(AsRef::as_ref))
    }
}

impl Call {
    /// Goes to the server of the first one's key. The reply of several is an array.
    pub fn of(commands: Vec<Cmd>) -> Self {
        Self {
            script: None,
            commands,
            by_text: false,
            is_divisible: false,
        }
    }

    pub fn plain(words: &[&str]) -> Self {
        Self::of(vec![command(words)])
    }

    pub fn arg(mut self, arg: impl ToRedisArgs) -> Self {
        self.commands[0].arg(arg);
        self
    }

    pub fn args(self, args: impl IntoIterator<Item = impl ToRedisArgs>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn divisible(mut self) -> Self {
        self.is_divisible = true;
        self
    }

    pub fn by_text(mut self) -> Self {
        self.by_text = true;
        self
    }

    pub fn first_key(&self) -> &[u8] {
        let at = if self.script.is_some() { 0 } else { 1 };
        self.words().nth(at).unwrap_or_default()
    }

    /// Calls of the same shape can run as one command. Plain commands have none.
    pub fn shape(&self) -> Option<impl Ord + use<>> {
        let ((script, keys), words) = (self.script?, self.commands[0].args_iter().len());
        Some((ptr::from_ref(script).addr(), keys, words, self.by_text))
    }

    fn words(&self) -> impl Iterator<Item = &[u8]> {
        self.commands[0].args_iter().filter_map(|arg| match arg {
            Arg::Simple(word) => Some(word),
            _ => None,
        })
    }

    fn bytes(&self) -> usize {
        self.words().map(<[u8]>::len).sum()
    }
}

pub(super) fn command(words: &[&str]) -> Cmd {
    let mut command = Cmd::with_capacity(words.len(), words.iter().map(|it| it.len()).sum());
    command.arg(words);
    command
}

/// The calls of one round trip, in groups that each run as one command of `run.lua`.
pub(super) struct Packed<'a>(Vec<&'a [Arc<Call>]>);

impl<'a> Packed<'a> {
    /// Groups the neighbours of the same shape, if the server `merges` them.
    pub fn new(calls: &'a [Arc<Call>], merges: bool) -> Self {
        let mut bytes = 0;
        let groups = calls.chunk_by(|last, next| {
            bytes += last.bytes();
            let is_alike = merges && last.script.is_some() && last.shape() == next.shape();
            let joins = is_alike && bytes + next.bytes() <= MERGED_BYTES;
            bytes = if joins { bytes } else { 0 };
            joins
        });
        Self(groups.collect())
    }

    pub fn pipeline(&self) -> Pipeline {
        let mut pipeline = Pipeline::with_capacity(self.0.len());
        for &group in &self.0 {
            let first = &group[0];
            let Some((script, keys)) = first.script else {
                for command in &first.commands {
                    pipeline.add_command(command.clone());
                }
                continue;
            };
            let mut eval = Cmd::with_capacity(16 * group.len(), 64 + first.bytes() * group.len());
            match first.by_text {
                true => eval.arg("EVAL").arg(script.text),
                false => eval.arg("EVALSHA").arg(&*script.sha),
            };
            eval.arg(keys * group.len());
            let all_keys = group.iter().flat_map(|call| call.words().take(keys));
            let all_args = group.iter().flat_map(|call| call.words().skip(keys));
            all_args.fold(
                all_keys.fold(&mut eval, Cmd::arg).arg(group.len()),
                Cmd::arg,
            );
            pipeline.add_command(eval);
        }
        pipeline
    }

    /// Gives each call its reply. An error of its first command is the whole call's.
    pub fn unpack(&self, replies: Vec<Value>) -> Vec<Value> {
        let (mut replies, mut each) = (replies.into_iter(), Vec::new());
        for &group in &self.0 {
            let mut own = Vec::from_iter(replies.by_ref().take(group[0].commands.len()));
            match &mut own[..] {
                [Value::Array(results)] if group[0].script.is_some() => {
                    results.resize(group.len(), Value::Nil);
                    each.append(results);
                }
                [_] | [Value::ServerError(_), ..] => {
                    each.resize(each.len() + group.len(), own.swap_remove(0));
                }
                _ => each.push(Value::Array(own)),
            }
        }
        each
    }
}
