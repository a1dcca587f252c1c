//! A call to the origin, and what becomes of its result.
//!
//! A request that has no entry gets a [`Grant`], which says why it may call. From that and what the
//! call runs with, a [`ticket`] is made, once. The protocol completes it with an [`outcome`], and
//! [`decide`] says what is stored and what the other waiters get. The call runs in a task of its own
//! ([`origin`]), or for a `Values` in its caller's (`batch` and `load`).

pub(super) mod audit;
#[cfg(feature = "serde")]
pub(super) mod batch;
mod conclude;
pub(super) mod context;
pub(super) mod decide;
#[cfg(feature = "serde")]
pub(super) mod load;
pub(super) mod origin;
pub(super) mod outcome;
pub(super) mod refresh;
#[cfg(feature = "serde")]
mod set;
pub(super) mod ticket;

use std::sync::Arc;

use tokio::sync::oneshot;

use self::{context::FillContext, outcome::Observed};
use super::{
    admit::Permit,
    entry::{Entry, Kind, key::Selector},
    flight::{Lead, Lease, Mode, Turn, Waiter},
    hit::{Hit, MAX_HOPS},
    lookup::{Fallback, Lookup, Request},
};
use crate::{
    observe::{Decision, Explanation, Reason, Shed},
    store::{Claim, KeyHash},
};

pub(crate) enum Acquired {
    Entry(Hit),
    Grant(Box<Grant>),
    Shed(Shed),
    /// Another request is at work on the key, and this one does not wait.
    Busy,
}

/// The right to call the origin for one key.
pub(crate) struct Grant {
    request: Request,
    pub miss: Miss,
    purpose: Purpose,
    permit: Option<Arc<Permit>>,
    /// The entry that the request could not take.
    earlier: Option<Arc<Entry>>,
}

/// What a call's result is for.
enum Purpose {
    /// To be stored, and given to the key's waiters: a miss or a refresh.
    Lead(Lead),
    /// For its own caller. A value is also stored if the store has this entry still.
    Pass(Option<Arc<Entry>>),
    /// To be compared with an entry: an audit or a dry run.
    Audit(oneshot::Sender<Observed>),
    /// To be stored in place of whatever is there. It is not from the origin.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    Set(Claim, Option<Lease>),
}

/// Why a request goes to the origin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    Cold,
    Expired,
    Invalidated,
    /// Other variants are stored, but not its own.
    Variant,
    /// It could not share a fill with others, and goes by itself under the cap.
    Alone,
    /// It goes past the cache.
    Passed(Reason),
}

impl Miss {
    pub fn explanation(self) -> Explanation {
        let (decision, reason) = match self {
            Self::Cold => (Decision::Miss, "cold"),
            Self::Expired => (Decision::Miss, "expired"),
            Self::Invalidated => (Decision::Miss, "invalidated"),
            Self::Variant => (Decision::Miss, "variant"),
            Self::Alone => (Decision::Miss, "alone"),
            Self::Passed(reason) => (Decision::Bypass, reason.name()),
        };
        Explanation {
            reason: Some(reason),
            ..Explanation::of(decision)
        }
    }
}

/// Gets a request an entry, or the right to call the origin. Leaves `lookup` on the variant that it
/// looked for last.
pub(crate) fn acquire<'a>(
    lookup: &'a mut Arc<Lookup>,
    selector: &'a dyn Selector,
) -> impl Future<Output = Acquired> + Send + 'a {
    acquire_as(lookup, selector, Mode::Single)
}

async fn acquire_as(lookup: &mut Arc<Lookup>, selector: &dyn Selector, mode: Mode) -> Acquired {
    let came = lookup.engine.log.arrive().await;
    let mut request = Request::new(lookup.clone(), came);
    let mut hops = 0..MAX_HOPS;
    loop {
        // A fill that joined its own flight would wait for itself.
        let (turn, earlier) = match FillContext::is_filling(&lookup.engine, lookup.hash) {
            true => (Turn::Pass(Reason::Reentrant), None),
            false => Waiter::join(&request, selector, mode, None).wait().await,
        };
        match turn {
            Turn::Elsewhere(key) if hops.next().is_some() => {
                let own = Arc::make_mut(lookup);
                (own.hash, own.key) = (own.engine.hasher.hash(&key), *key);
                request.lookup = lookup.clone();
            }
            Turn::Alone if mode == Mode::Single => {
                return Box::pin(alone(request, selector, earlier)).await;
            }
            turn => return Acquired::new(request, turn, earlier),
        }
    }
}

async fn alone(request: Request, selector: &dyn Selector, earlier: Option<Arc<Entry>>) -> Acquired {
    let fallback = (earlier.as_ref()).and_then(|it| request.fallback(it, selector));
    let ends = fallback.as_ref().map(|it| it.1);
    let permit = match request.ask_for_permit() {
        Ok(permit) => Some(permit),
        Err(queued) => request.wait_for(queued, ends).await,
    };
    if permit.is_none() {
        let stale = fallback.and_then(|it| it.serve(&request.lookup));
        return stale.map_or(Acquired::Shed(Shed::Cap), Acquired::Entry);
    }
    let mut grant = Grant::new(request, Miss::Alone, Purpose::Pass(None), earlier);
    grant.permit = permit;
    Acquired::Grant(grant)
}

impl Acquired {
    fn new(request: Request, turn: Turn, earlier: Option<Arc<Entry>>) -> Self {
        let (lookup, engine) = (&*request.lookup, &request.lookup.engine);
        let pass = |reason, marker| (Miss::Passed(reason), Purpose::Pass(marker), None);
        let (miss, purpose, permit) = match turn {
            Turn::Serve(entry, source) => match entry.head.kind {
                Kind::Pass(reason) => pass(reason, lookup.role.fills().then_some(entry)),
                _ => return Self::Entry(lookup.hand_out(entry, source)),
            },
            Turn::Fill(lead, permit) => {
                let miss = match earlier.clone().or_else(|| engine.local.get(&lookup.key)) {
                    Some(entry) if engine.mirror.rules_out(&entry, &lookup.policy) => {
                        Miss::Invalidated
                    }
                    Some(_) => Miss::Expired,
                    None if lookup.key.is_selected() => Miss::Variant,
                    None => Miss::Cold,
                };
                (miss, Purpose::Lead(lead), permit)
            }
            Turn::Elsewhere(_) => pass(Reason::Vary, None),
            Turn::Pass(reason) => pass(reason, None),
            Turn::Alone => (Miss::Alone, Purpose::Pass(None), None),
            Turn::Shed(why) => return Self::Shed(why),
            Turn::Busy => return Self::Busy,
        };
        let mut grant = Grant::new(request, miss, purpose, earlier);
        grant.permit = permit;
        Self::Grant(grant)
    }
}

impl Grant {
    /// A grant that has no permit yet.
    fn new(
        request: Request,
        miss: Miss,
        purpose: Purpose,
        earlier: Option<Arc<Entry>>,
    ) -> Box<Self> {
        Box::new(Self {
            request,
            miss,
            purpose,
            permit: None,
            earlier,
        })
    }

    /// The entry that may stand in for its result.
    fn fallback(&self, selector: &dyn Selector) -> Option<Fallback> {
        self.request.fallback(self.earlier.as_ref()?, selector)
    }

    /// The key for which others wait on this call, if they do.
    fn awaited_key(&self) -> Option<KeyHash> {
        matches!(self.purpose, Purpose::Lead(_)).then_some(self.request.lookup.hash)
    }

    /// A context for this call alone.
    fn context(&self) -> Arc<FillContext> {
        let Request { lookup, outer, .. } = &self.request;
        let keys = Vec::from_iter(self.awaited_key());
        FillContext::new(&lookup.engine, keys, outer.clone(), lookup.key.tenant())
    }
}
