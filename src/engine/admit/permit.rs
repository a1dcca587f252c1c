//! The right to call the origin: a place under the cap, or the loan of another fill's place.
//!
//! A page that loads rows only waits for them. So one of those loads at a time borrows the page's
//! place, and nested fills get on however full the cap is.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{sleep, timeout},
};

use super::{CallId, Gate, Need, Reply, Review, Signals};

/// A call's entry at the gate, queued or running, which ends when this is dropped.
pub(super) struct Place {
    gate: Arc<Gate>,
    id: CallId,
    need: Need,
    signals: Arc<Signals>,
    is_reported: AtomicBool,
}

pub(crate) struct Permit {
    source: Source,
    /// Lets one nested fill at a time run on this permit.
    loan: Arc<Semaphore>,
}

enum Source {
    Own(Place),
    Loan(Arc<Permit>, Mutex<Option<OwnedSemaphorePermit>>),
}

/// A call that waits for its permit.
pub(crate) struct Queued {
    place: Place,
    lender: Option<Arc<Permit>>,
}

impl Place {
    pub fn new(gate: Arc<Gate>, id: CallId, need: Need, signals: Arc<Signals>) -> Self {
        Self {
            gate,
            id,
            need,
            signals,
            is_reported: AtomicBool::new(false),
        }
    }

    pub fn into_permit(self, lender: Option<Arc<Permit>>) -> Result<Arc<Permit>, Queued> {
        match self.signals.started.is_raised() {
            true => Ok(Permit::new(Source::Own(self))),
            false => Err(Queued {
                place: self,
                lender,
            }),
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.gate.apply(self.id, |cap, now| cap.leave(self.id, now));
    }
}

impl Queued {
    pub fn is_for_callers(&self) -> bool {
        self.place.need == Need::Caller
    }

    /// Says how many callers wait for it now, which is its rank in a standing queue.
    pub fn count_callers(&self, callers: usize) {
        let Place { gate, id, .. } = &self.place;
        gate.cap.lock().count_callers(*id, callers);
    }

    /// Says that one of them has left without an answer.
    pub fn note_giving_up(&self) {
        self.place.gate.cap.lock().note_giving_up(self.place.id);
    }

    /// Waits for its turn, and gives `false` if it is shed. A nested fill never is.
    pub fn turn(&self) -> impl Future<Output = bool> + use<> {
        let (gate, id) = (self.place.gate.clone(), self.place.id);
        let signals = self.place.signals.clone();
        async move {
            loop {
                let called = signals.called.notified();
                match gate.apply(id, |cap, now| cap.review(id, now)) {
                    Review::Wait(until) => _ = timeout(until.since(gate.clock.now()), called).await,
                    review => return review == Review::Start,
                }
            }
        }
    }

    pub fn has_had_its_turn(&self) -> bool {
        self.place.signals.started.is_raised()
    }

    /// Its permit, once it has had its turn.
    pub fn into_permit(self) -> Option<Arc<Permit>> {
        self.place.into_permit(None).ok()
    }

    /// Waits for its turn or for a loan, whichever comes first. `None` if it is shed.
    pub async fn wait(self) -> Option<Arc<Permit>> {
        let borrowed = async {
            let lender = self.lender.as_ref()?;
            let loan = lender.loan.clone().acquire_owned().await.ok();
            Some(Permit::new(Source::Loan(lender.clone(), loan.into())))
        };
        tokio::select! {
            biased;
            Some(loan) = borrowed => return Some(loan),
            _ = self.turn() => {}
        }
        self.into_permit()
    }
}

impl Permit {
    fn new(source: Source) -> Arc<Self> {
        let loan = Arc::new(Semaphore::new(1));
        Arc::new(Self { source, loan })
    }

    pub(super) fn try_lend(self: &Arc<Self>) -> Option<Arc<Self>> {
        let loan = self.loan.clone().try_acquire_owned().ok()?;
        Some(Self::new(Source::Loan(self.clone(), Some(loan).into())))
    }

    fn place(&self) -> &Place {
        match &self.source {
            Source::Own(place) => place,
            Source::Loan(lender, _) => lender.place(),
        }
    }

    pub(super) fn is_refresh(&self) -> bool {
        self.place().need.is_refresh()
    }

    /// Those of the place that it runs in, be that its own or borrowed.
    pub fn signals(&self) -> Arc<Signals> {
        self.place().signals.clone()
    }

    /// Tells the route's pace how the call ended. A batch's tickets share one call, so only the
    /// first report counts.
    pub fn report(&self, reply: Reply, took: Duration) {
        if let Source::Own(place) = &self.source
            && !place.is_reported.swap(true, Relaxed)
        {
            let now = place.gate.clock.now();
            place.gate.cap.lock().report(place.id, reply, took, now);
        }
    }

    /// Gives a loan back if this future stops being polled. Poll it beside a load that runs in its
    /// caller's task. A buffered stream stops polling both while its consumer is busy, and the
    /// consumer may be waiting for that very loan.
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    pub fn hold(self: &Arc<Self>) -> impl Future<Output = Infallible> + use<> {
        const PARKED: Duration = Duration::from_secs(1);
        let is_loan = matches!(self.source, Source::Loan(..));
        let permit = Arc::downgrade(self);
        async move {
            if !is_loan {
                return pending().await;
            }
            let (beat, mut beats) = watch::channel(());
            tokio::spawn(async move {
                while let Ok(Ok(())) = timeout(PARKED, beats.changed()).await {}
                if let Some(permit) = permit.upgrade().filter(|_| beats.has_changed().is_ok())
                    && let Source::Loan(_, loan) = &permit.source
                {
                    *loan.lock() = None;
                }
            });
            loop {
                sleep(PARKED / 4).await;
                beat.send_replace(());
            }
        }
    }
}
