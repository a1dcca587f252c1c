//! The origin cap: how many fills a process runs at once, and who gets a place when it is full.
//!
//! Fills queue in the order they came. Refreshes together get at most half of the places. A fill
//! nested in another never queues: it borrows the outer fill's place (a *loan*), or takes a free
//! one.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

pub(crate) fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}

/// A count of those who wait for something, which others can watch.
#[derive(Default)]
pub(super) struct Crowd {
    size: AtomicUsize,
    grew: Notify,
    emptied: Notify,
}

/// Counts in a [`Crowd`] until it is dropped.
pub(super) struct Member(Arc<Crowd>);

impl Crowd {
    pub fn join(self: &Arc<Self>) -> Member {
        self.size.fetch_add(1, SeqCst);
        self.grew.notify_one();
        Member(self.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.size.load(SeqCst) == 0
    }

    pub async fn emptied(&self) {
        loop {
            let emptied = pin!(self.emptied.notified());
            if self.is_empty() {
                return;
            }
            emptied.await;
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if self.0.size.fetch_sub(1, SeqCst) == 1 {
            self.0.emptied.notify_waiters();
        }
    }
}

pub(super) struct Cap {
    fills: Places,
    refreshes: Places,
    freed: Notify,
}

struct Places {
    free: Arc<Semaphore>,
    /// The queued fills that may take the place of a running fill whose callers have all left.
    pressing: Arc<Crowd>,
}

/// For whom a place is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Caller,
    /// Only a refresh on its first try can make another refresh give up its place.
    Refresh {
        first_try: bool,
    },
}

/// The right to call the origin.
pub(in crate::engine) struct Permit {
    /// Places under the cap, or the loan of `lender`.
    held: Mutex<[Option<OwnedSemaphorePermit>; 2]>,
    lender: Option<Arc<Self>>,
    /// Lets one nested fill at a time run on this permit.
    loan: Arc<Semaphore>,
    for_refresh: bool,
    cap: Arc<Cap>,
}

impl Places {
    fn new(size: usize) -> Self {
        Self {
            free: semaphore(size),
            pressing: Arc::default(),
        }
    }

    fn try_take(&self) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().ok()
    }

    async fn queue(&self, presses: bool) -> Option<OwnedSemaphorePermit> {
        if let Some(place) = self.try_take() {
            return Some(place);
        }
        let _pressing = presses.then(|| self.pressing.join());
        self.free.clone().acquire_owned().await.ok()
    }

    /// Ends once `pressing` has a member while `callers` is empty. Each new member wakes one fill:
    /// the one that has been without callers longest. If `frees_one` says that stopping that fill
    /// frees no place, the next is woken too.
    async fn wanted(&self, callers: &Crowd, frees_one: impl Fn() -> bool) {
        loop {
            callers.emptied().await;
            if self.pressing.is_empty() {
                self.pressing.grew.notified().await;
            }
            let pressed = !self.pressing.is_empty();
            if pressed && !(callers.is_empty() && frees_one()) {
                self.pressing.grew.notify_one();
            }
            if pressed && callers.is_empty() {
                return;
            }
        }
    }
}

impl Cap {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            fills: Places::new(size),
            refreshes: Places::new((size / 2).max(1)),
            freed: Notify::new(),
        })
    }

    /// Takes a place if one is free, without waiting.
    pub fn try_take(self: &Arc<Self>, for_refresh: bool) -> Option<Arc<Permit>> {
        let share = match for_refresh {
            true => Some(self.refreshes.try_take()?),
            false => None,
        };
        Some(self.permit([Some(self.fills.try_take()?), share], None, for_refresh))
    }

    /// Waits for a place, for as long as it takes.
    pub async fn queue(self: &Arc<Self>, need: Need) -> Arc<Permit> {
        let share = match need {
            Need::Caller => None,
            Need::Refresh { first_try } => self.refreshes.queue(first_try).await,
        };
        let place = self.fills.queue(need == Need::Caller).await;
        self.permit([place, share], None, need != Need::Caller)
    }

    /// Waits for the loan of any of `lenders`, which must not be empty, or for a free place.
    pub async fn borrow(self: &Arc<Self>, lenders: &[Arc<Permit>]) -> Arc<Permit> {
        let loans = lenders.iter().map(|lender| {
            Box::pin(async move {
                let loan = lender.loan.clone().acquire_owned().await.ok();
                self.permit([loan, None], Some(lender.clone()), lender.for_refresh)
            })
        });
        let for_refresh = lenders.iter().all(|lender| lender.for_refresh);
        let spare = async {
            loop {
                match self.try_take(for_refresh) {
                    Some(permit) => return permit,
                    None => self.freed.notified().await,
                }
            }
        };
        tokio::select! {
            biased;
            (permit, ..) = select_all(loans) => permit,
            permit = spare => permit,
        }
    }

    fn permit(
        self: &Arc<Self>,
        held: [Option<OwnedSemaphorePermit>; 2],
        lender: Option<Arc<Permit>>,
        for_refresh: bool,
    ) -> Arc<Permit> {
        Arc::new(Permit {
            held: held.into(),
            lender,
            loan: semaphore(1),
            for_refresh,
            cap: self.clone(),
        })
    }
}

impl Permit {
    pub(super) fn is_loan(&self) -> bool {
        self.lender.is_some()
    }

    pub(super) fn give_back(&self) {
        *self.held.lock() = [None, None];
    }

    /// Ends once the fill that holds this permit should stop: none of its `callers` is left, and
    /// another fill needs the place. It does not keep the permit alive.
    pub(super) fn gives_way(
        self: &Arc<Self>,
        callers: Arc<Crowd>,
    ) -> impl Future<Output = ()> + use<> {
        let (cap, permit) = (self.cap.clone(), Arc::downgrade(self));
        let for_refresh = self.for_refresh;
        async move {
            let frees_one = || {
                let permit = permit.upgrade();
                permit.is_some_and(|it| !it.is_loan() && it.loan.available_permits() > 0)
            };
            tokio::select! {
                biased;
                () = cap.fills.wanted(&callers, frees_one) => {}
                () = cap.refreshes.wanted(&callers, frees_one), if for_refresh => {}
            }
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.give_back();
        if !self.is_loan() {
            self.cap.freed.notify_one();
        }
    }
}
