//! The origin of every suite: it replies by a script, keeps a record of its calls, and can be held.
//!
//! Each suite adds its protocol: what a reply is, and how to turn one into a response.

use std::{collections::VecDeque, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

/// `Seen` is what it notes of each request.
#[derive(Clone)]
pub struct ScriptedOrigin<Reply = (), Seen = ()>(watch::Sender<Record<Reply, Seen>>);

struct Record<Reply, Seen> {
    next: VecDeque<Reply>,
    /// The reply once `next` has run out.
    usual: Reply,
    held: bool,
    calls: Vec<(Instant, Seen)>,
    running: usize,
    peak: usize,
    ended: usize,
    produced: usize,
}

/// A call that counts as running until it is dropped.
pub struct OriginCall<Reply, Seen> {
    /// From 1.
    pub number: u64,
    pub reply: Reply,
    origin: ScriptedOrigin<Reply, Seen>,
}

impl<Reply: Clone, Seen: Clone> ScriptedOrigin<Reply, Seen> {
    /// Each call takes the next reply, and the last one repeats.
    pub fn new(script: impl Into<Vec<Reply>>) -> Self {
        let mut script = script.into();
        Self(watch::Sender::new(Record {
            usual: script.pop().expect("a reply"),
            next: script.into(),
            held: false,
            calls: Vec::new(),
            running: 0,
            peak: 0,
            ended: 0,
            produced: 0,
        }))
    }

    pub fn switch_to(&self, script: impl Into<Vec<Reply>>) {
        let mut script = script.into();
        let usual = script.pop().expect("a reply");
        self.0
            .send_modify(|it| (it.next, it.usual) = (script.into(), usual));
    }

    /// Puts `replies` before the one that repeats.
    pub fn then(&self, replies: impl IntoIterator<Item = Reply>) {
        self.0.send_modify(|it| it.next.extend(replies));
    }

    /// No call ends until [`open`](Self::open).
    pub fn hold(&self) {
        self.0.send_modify(|it| it.held = true);
    }

    pub fn open(&self) {
        self.0.send_modify(|it| it.held = false);
    }

    pub fn begin(&self, seen: Seen) -> OriginCall<Reply, Seen> {
        let mut begun = None;
        self.0.send_modify(|it| {
            it.calls.push((Instant::now(), seen));
            it.running += 1;
            it.peak = it.peak.max(it.running);
            begun = Some(OriginCall {
                number: it.calls.len() as u64,
                reply: it.next.pop_front().unwrap_or_else(|| it.usual.clone()),
                origin: self.clone(),
            });
        });
        begun.unwrap()
    }

    pub fn produce(&self, bytes: usize) {
        self.0.send_modify(|it| it.produced += bytes);
    }

    pub fn calls(&self) -> usize {
        self.0.borrow().calls.len()
    }

    /// The calls that came to their reply, and were not dropped on the way.
    pub fn ended(&self) -> usize {
        self.0.borrow().ended
    }

    /// The most calls that ran at once.
    pub fn peak(&self) -> usize {
        self.0.borrow().peak
    }

    /// The bytes of filler that have been read from its bodies.
    pub fn produced(&self) -> usize {
        self.0.borrow().produced
    }

    pub fn call_times(&self) -> Vec<Instant> {
        self.0.borrow().calls.iter().map(|call| call.0).collect()
    }

    pub fn last_seen(&self) -> Seen {
        self.0.borrow().calls.last().expect("a call").1.clone()
    }

    pub async fn until_called(&self, times: usize) {
        let called = self.until(|it| it.calls.len() >= times);
        let in_time = timeout(Duration::from_secs(60), called).await;
        in_time.expect("the origin is called");
    }

    pub async fn until_open(&self) {
        self.until(|it| !it.held).await;
    }

    async fn until(&self, condition: impl FnMut(&Record<Reply, Seen>) -> bool) {
        drop(self.0.subscribe().wait_for(condition).await);
    }
}

impl<Reply: Clone + Default, Seen: Clone> Default for ScriptedOrigin<Reply, Seen> {
    fn default() -> Self {
        Self::new([Reply::default()])
    }
}

impl<Reply: Clone, Seen: Clone> OriginCall<Reply, Seen> {
    /// Takes `latency`, and then for as long as the origin is held.
    pub async fn end_after(self, latency: Duration) -> (u64, Reply) {
        sleep(latency).await;
        self.end().await
    }

    pub async fn end(self) -> (u64, Reply) {
        self.origin.until_open().await;
        self.origin.0.send_modify(|it| it.ended += 1);
        (self.number, self.reply.clone())
    }
}

impl<Reply, Seen> Drop for OriginCall<Reply, Seen> {
    fn drop(&mut self) {
        self.origin.0.send_modify(|it| it.running -= 1);
    }
}
