//! What a flight's state means for one of its waiters.

use std::{mem, sync::Arc};

use super::{
    Lead, Mode,
    state::{State, Verdict},
};
use crate::{
    engine::{
        admit::Permit,
        clock::Time,
        entry::{
            Entry,
            key::{Key, Selector},
        },
        fill::decide::Waiters,
        hit::Source,
        lookup::{Fallback, Request, Role},
    },
    observe::{Reason, Shed},
};

/// How a wait ends.
pub(in crate::engine) enum Turn {
    Serve(Arc<Entry>, Source),
    /// The entry here is another variant; this request's is under that key.
    Elsewhere(Box<Key>),
    /// Fill the key. A request in a batch has no permit yet.
    Fill(Lead, Option<Arc<Permit>>),
    /// Go to the origin, outside the cap.
    Pass(Reason),
    /// Go to the origin, under the cap.
    Alone,
    Shed(Shed),
    /// Another request is at work on the key, and this one does not wait.
    Busy,
}

pub(super) struct Judge<'a> {
    request: &'a Request,
    selector: &'a dyn Selector,
    /// The newest entry that the request has seen and could not take.
    pub earlier: Option<Arc<Entry>>,
    /// When it takes that entry after all, by its policy's `stale_after`.
    pub stale_at: Option<Time>,
    /// The id of the last entry that the log was asked about.
    examined: Option<u64>,
    /// The flight's counts of verdicts and of failures, when it last looked.
    verdicts: u64,
    failures: u64,
    strikes: Strikes,
}

/// How long the origin has been failing while the request waited.
#[derive(Clone, Copy)]
enum Strikes {
    None,
    One,
    /// Two or more. The first failure from this time on sheds it.
    Out(Time),
}

impl<'a> Judge<'a> {
    pub fn new(request: &'a Request, selector: &'a dyn Selector, state: &State) -> Self {
        Self {
            request,
            selector,
            earlier: None,
            stale_at: None,
            examined: None,
            verdicts: state.verdict.0,
            failures: state.failures,
            strikes: Strikes::None,
        }
    }

    pub fn has_news(&self, state: &State) -> bool {
        state.verdict.0 != self.verdicts
    }

    /// The [earlier](Self::earlier) entry, once. The mirror alone may not know whether it is valid.
    pub fn unexamined(&mut self) -> Option<Arc<Entry>> {
        let entry = self.earlier.as_ref()?;
        (self.examined.replace(entry.head.id) != Some(entry.head.id)).then(|| entry.clone())
    }

    /// `None` if the request has to wait on.
    pub fn turn(&mut self, state: &State, mode: Mode, now: Time) -> Option<Turn> {
        self.by_entries(state, now)
            .or_else(|| self.by_news(state, mode, now))
            .or_else(|| self.by_time(now))
    }

    /// The earlier entry, if it may stand in for a fill that failed.
    pub fn stale(&self) -> Option<Turn> {
        Some(Turn::Serve(self.fallback()?.0, Source::Fallback))
    }

    fn fallback(&self) -> Option<Fallback> {
        self.request.fallback(self.earlier.as_ref()?, self.selector)
    }

    fn by_entries(&mut self, state: &State, now: Time) -> Option<Turn> {
        let lookup = &*self.request.lookup;
        let local = lookup.engine.local.get(&lookup.key);
        let local = local.filter(|it| lookup.codec.fits_or_warns(it) && now < it.kept_until());
        let known = state.known.clone().filter(|it| lookup.codec.fits(&it.0));
        let mut entries = [known, local.map(|it| (it, Source::Local))];
        entries.sort_by_key(|it| std::cmp::Reverse(it.as_ref().map(|it| it.0.stored)));
        let mut kept = entries.iter().flatten().map(|it| &it.0);
        self.earlier = kept.find(|it| now < it.kept_until()).cloned();
        entries.into_iter().flatten().find_map(|(entry, source)| {
            match lookup.elsewhere(&entry, self.selector) {
                Some(key) => Some(Turn::Elsewhere(Box::new(key))),
                None => self.serve(entry, source),
            }
        })
    }

    fn serve(&self, entry: Arc<Entry>, source: Source) -> Option<Turn> {
        let source = self.request.takes(&entry, source)?;
        Some(Turn::Serve(entry, source))
    }

    fn by_news(&mut self, state: &State, mode: Mode, now: Time) -> Option<Turn> {
        let (lookup, has_news) = (&*self.request.lookup, self.has_news(state));
        self.verdicts = state.verdict.0;
        let failures = state.failures - mem::replace(&mut self.failures, state.failures);
        if failures > 0 && lookup.role.refreshes() {
            return Some(Turn::Shed(Shed::Failing));
        }
        let stale = (failures > 0).then(|| self.stale()).flatten();
        let by_verdict = || match (state.verdict.1.as_ref().filter(|_| has_news)?, lookup.role) {
            (Verdict::NoEntry, Role::ReadOnly(reason)) => Some(Turn::Pass(reason)),
            // A batch and a nested fill have ways of their own to a permit.
            (Verdict::Shed, _) if mode == Mode::Single && self.request.lender().is_none() => {
                self.stale().or(Some(Turn::Shed(Shed::Cap)))
            }
            (Verdict::NoEntry | Verdict::Shed, _) | (_, Role::Rebuild) => None,
            (Verdict::Filled(Waiters::GoSideBySide(reason), _), _) => Some(Turn::Pass(*reason)),
            (Verdict::Filled(Waiters::GoUnderCap, _), _) => Some(Turn::Alone),
            // Only a stored entry may send a waiter on to another variant's key.
            (Verdict::Filled(_, result), _) => {
                let result = result.clone().filter(|it| lookup.suits(it, self.selector));
                self.serve(result?, Source::Coalesced)
            }
        };
        let turn = stale.or_else(by_verdict);
        // Failures in other processes count only once this one has seen the origin fail too.
        if turn.is_some() || failures == 0 || !state.is_failing || !lookup.role.reads() {
            return turn;
        }
        self.strikes = match self.strikes {
            Strikes::None if failures == 1 => Strikes::One,
            Strikes::None | Strikes::One => Strikes::Out(now + lookup.engine.settings.queue_wait),
            out @ Strikes::Out(_) => out,
        };
        matches!(self.strikes, Strikes::Out(from) if now >= from)
            .then_some(Turn::Shed(Shed::Failing))
    }

    fn by_time(&mut self, now: Time) -> Option<Turn> {
        self.stale_at = None;
        let at = self.request.stale_at()?;
        let fallback = self.fallback()?;
        self.stale_at = Some(at);
        // `Source::Stale` makes the caller start a refresh, in case no fill has begun yet.
        (now >= at).then_some(Turn::Serve(fallback.0, Source::Stale))
    }
}
