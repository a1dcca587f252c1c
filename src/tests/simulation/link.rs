//! One process's way to the store, which delays, loses and fails what travels on it.
//!
//! A pause holds up all of a process's calls, replies, rings and fills. Its timers run on, since
//! the tasks of one runtime cannot be stopped apart. Lag, as in an overloaded runtime, holds up each
//! of them by a time of its own.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    fleet::World,
    history::{Cause, Contact, Leased},
    origin,
    plan::{ms, pick},
};
use crate::{
    StoreError,
    store::{
        Appended, BitmapStore, Claim, Doorbell, EntryStore, Epoch, KeyHash, Lease, LogStore, Name,
        Page, Patch, Position, Read, Record, Reply, Store, Tag, Token, View,
        bitmap::{Fingerprint, GuardId, Header, Swap},
    },
};

/// Far more than any run needs. A loop that takes no time would otherwise never end.
const MAX_CALLS: usize = 50_000;

#[derive(Clone)]
pub(super) struct Link {
    pub world: Arc<World>,
    pub process: usize,
    store: Arc<dyn Store>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    paused_until: Duration,
    lags_until: Duration,
    /// The longest that lag holds anything up, in ms.
    lag: u64,
    down_until: Duration,
    next_failure: Option<(Call, Failure)>,
    calls: usize,
}

/// What a scripted failure is aimed at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    Sync,
    Leave,
    Other,
}

#[derive(Clone, Copy)]
pub(super) enum Failure {
    Refused,
    RequestLost,
    ReplyLost,
    /// It takes effect after its caller has given up.
    Late,
}

impl Link {
    pub fn new(world: Arc<World>, process: usize, store: Arc<dyn Store>) -> Self {
        Self {
            world,
            process,
            store,
            state: Arc::default(),
        }
    }

    pub fn pause_until(&self, until: Duration) {
        let mut state = self.state.lock();
        state.paused_until = state.paused_until.max(until);
    }

    pub fn lag_until(&self, until: Duration, most: u64) {
        let mut state = self.state.lock();
        (state.lags_until, state.lag) = (until, most);
    }

    pub fn cut_until(&self, until: Duration) {
        let mut state = self.state.lock();
        state.down_until = state.down_until.max(until);
    }

    pub fn fail_next(&self, call: Call, failure: Failure) {
        self.state.lock().next_failure = Some((call, failure));
    }

    pub async fn awake(&self) {
        let lag = {
            let state = self.state.lock();
            (self.world.now() < state.lags_until).then_some(state.lag)
        };
        if let Some(most) = lag {
            self.world.idle(most).await;
        }
        loop {
            let until = self.state.lock().paused_until;
            match until.saturating_sub(self.world.now()) {
                Duration::ZERO => return,
                left => sleep(left).await,
            }
        }
    }

    fn is_down(&self) -> bool {
        self.world.now() < self.state.lock().down_until
    }

    async fn travel(&self) {
        self.world.idle(self.world.plan.latency).await;
    }

    fn failure(&self, call: Call) -> Option<Failure> {
        use Failure::*;
        if let Some((_, failure)) = self.state.lock().next_failure.take_if(|it| it.0 == call) {
            return Some(failure);
        }
        let choices: &[_] = if self.is_down() {
            &[Refused, RequestLost]
        } else if self.world.chance(self.world.plan.failed_calls) {
            &[Refused, RequestLost, ReplyLost, ReplyLost, Late]
        } else {
            return None;
        };
        Some(pick(&mut self.world.rng(), choices))
    }

    fn call<T, F>(&self, step: impl FnOnce(Arc<dyn Store>) -> F + Send + 'static) -> Reply<'_, T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        self.call_as(Call::Other, step)
    }

    fn call_as<T, F>(
        &self,
        call: Call,
        step: impl FnOnce(Arc<dyn Store>) -> F + Send + 'static,
    ) -> Reply<'_, T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        Box::pin(async move {
            self.count_call().await;
            self.awake().await;
            let (world, store) = (&self.world, self.store.clone());
            let (sent, deadline) = (world.now(), world.plan.settings.redis_timeout);
            self.travel().await;
            let reply = match self.failure(call) {
                None => step(store).await,
                Some(failure) => {
                    match failure {
                        Failure::Refused | Failure::RequestLost => {}
                        Failure::ReplyLost => drop(step(store).await),
                        Failure::Late => {
                            let delay = deadline + ms(world.rng().u64(..300));
                            world.trouble(Cause::FailedCall, sent, delay + world.plan.slack);
                            tokio::spawn(async move {
                                sleep(delay).await;
                                drop(step(store).await);
                            });
                        }
                    }
                    if !matches!(failure, Failure::Refused) {
                        sleep((sent + deadline).saturating_sub(world.now())).await;
                    }
                    Err(StoreError::new("the simulated network failed"))
                }
            };
            self.travel().await;
            let took = world.now() - sent;
            if reply.is_err() {
                world.trouble(Cause::FailedCall, sent, took);
            } else if took > world.plan.slack / 2 {
                world.trouble(Cause::Stall, sent, took);
            }
            self.awake().await;
            reply
        })
    }

    async fn count_call(&self) {
        let calls = {
            let mut state = self.state.lock();
            state.calls += 1;
            state.calls
        };
        if calls > MAX_CALLS {
            self.world.violate("nobody polls", self.process);
            std::future::pending().await
        }
    }
}

impl EntryStore for Link {
    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    fn is_private(&self) -> bool {
        self.store.is_private()
    }

    fn read(&self, key: KeyHash, rejected: Option<Name>, lease: Option<Lease>) -> Reply<'_, Read> {
        self.call(async move |store| store.read(key, rejected, lease).await)
    }

    fn seize(&self, key: KeyHash, lease: Lease) -> Reply<'_, ()> {
        self.call(async move |store| store.seize(key, lease).await)
    }

    fn renew(&self, key: KeyHash, lease: Lease) -> Reply<'_, bool> {
        self.call(async move |store| store.renew(key, lease).await)
    }

    fn write(&self, key: KeyHash, claim: Claim, entry: Bytes, life: Duration) -> Reply<'_, bool> {
        let (world, fill) = (self.world.clone(), origin::fill_in(&entry));
        self.call(async move |store| {
            let written = store.write(key, claim, entry, life).await?;
            if written && let Some(fill) = fill {
                world.record(|history, now| {
                    let fill = &mut history.fills[fill];
                    fill.written = Some(now);
                    fill.leased = matches!(claim, Claim::Lease(_)).then_some(Leased(key));
                });
            }
            Ok(written)
        })
    }

    fn patch(&self, key: KeyHash, patch: Patch) -> Reply<'_, bool> {
        self.call(async move |store| store.patch(key, patch).await)
    }

    fn release(&self, key: KeyHash, token: Token, failed: bool) -> Reply<'_, ()> {
        if !failed {
            self.world
                .record(|history, now| history.given_back.push((now, Leased(key))));
        }
        self.call(async move |store| store.release(key, token, failed).await)
    }
}

impl LogStore for Link {
    fn sync(&self, view: View, process: Token, after: Option<Position>) -> Reply<'_, Page> {
        Box::pin(async move {
            let (world, sent) = (&self.world, self.world.event_time());
            let mut page = self
                .call_as(Call::Sync, async move |store| {
                    store.sync(view, process, after).await
                })
                .await;
            // What a late process hears may be a failure that was over long ago.
            if world.now() - sent.at > 2 * world.plan.settings.redis_timeout && world.chance(0.5) {
                page = Err(StoreError::new("the store failed for a moment"));
            }
            world.record(|history, ended| {
                history.contacts.push(Contact {
                    process: self.process,
                    sent,
                    ended,
                    failed: page.is_err(),
                });
            });
            page
        })
    }

    fn acknowledge(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.call(async move |store| store.acknowledge(view, process).await)
    }

    fn leave(&self, view: View, process: Token) -> Reply<'_, ()> {
        self.call_as(Call::Leave, async move |store| {
            store.leave(view, process).await
        })
    }

    fn append<'a>(&'a self, view: View, records: &'a [Record], clear: bool) -> Reply<'a, Appended> {
        let records = records.to_vec();
        self.call(async move |store| store.append(view, &records, clear).await)
    }

    fn ask<'a>(&'a self, view: View, tags: &'a [Tag]) -> Reply<'a, (Epoch, Vec<Position>)> {
        let tags = tags.to_vec();
        self.call(async move |store| store.ask(view, &tags).await)
    }
}

impl BitmapStore for Link {
    fn add_ids<'a>(&'a self, view: View, guard: GuardId, ids: &'a [Fingerprint]) -> Reply<'a, ()> {
        let ids = ids.to_vec();
        self.call(async move |store| store.add_ids(view, guard, &ids).await)
    }

    fn read_bitmap(
        &self,
        guard: GuardId,
        offset: usize,
        len: usize,
    ) -> Reply<'_, Option<(Header, Bytes)>> {
        self.call(async move |store| store.read_bitmap(guard, offset, len).await)
    }

    fn write_draft<'a>(
        &'a self,
        guard: GuardId,
        header: Header,
        offset: usize,
        bits: &'a [u8],
    ) -> Reply<'a, bool> {
        let bits = bits.to_vec();
        self.call(async move |store| store.write_draft(guard, header, offset, &bits).await)
    }

    fn swap_draft(
        &self,
        view: View,
        guard: GuardId,
        header: Header,
        cursor: Position,
    ) -> Reply<'_, Swap> {
        self.call(async move |store| store.swap_draft(view, guard, header, cursor).await)
    }
}

impl Store for Link {
    fn run(&self, doorbell: Doorbell) -> BoxFuture<'_, Infallible> {
        if !self.is_shared() {
            return self.store.run(doorbell);
        }
        let link = self.clone();
        self.store.run(Arc::new(move |ring| {
            if link.is_down() || link.world.chance(link.world.plan.lost_rings) {
                return;
            }
            let (link, doorbell) = (link.clone(), doorbell.clone());
            tokio::spawn(async move {
                link.travel().await;
                if link.world.chance(0.1) {
                    link.world.idle(400).await;
                }
                link.awake().await;
                doorbell(ring);
            });
        }))
    }
}
