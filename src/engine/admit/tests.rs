//! The rules of the cap, one call at a time. `tests::recovery` has them under load.

use std::{sync::Arc, time::Duration};

use super::{
    CallId, Need, Reply, Signals,
    call::Call,
    cap::{Cap, Review},
};
use crate::{engine::clock::Time, settings::Settings};

const TIMEOUT: Duration = ms(30_000);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

struct Rig {
    cap: Cap,
    now: Time,
    /// The calls that take their turn when it comes.
    polled: Vec<CallId>,
}

struct Asked(CallId, Arc<Signals>);

impl Asked {
    fn runs(&self) -> bool {
        self.1.started.is_raised() && !self.1.stopped.is_raised()
    }
}

fn running(calls: &[Asked]) -> usize {
    calls.iter().filter(|it| it.runs()).count()
}

impl Rig {
    fn new(max_origin_calls: usize) -> Self {
        let settings = Settings {
            max_origin_calls,
            queue_wait: ms(1000),
            ..Settings::default()
        };
        Self {
            cap: Cap::new(&settings),
            polled: Vec::new(),
            now: Time::DAWN + Duration::from_secs(86_400),
        }
    }

    fn ask_as(&mut self, route: &str, need: Need) -> Asked {
        let call = Call::new(need, TIMEOUT, self.now);
        let signals = call.signals.clone();
        let id = self.cap.enter(route, call, self.now);
        self.polled.push(id);
        Asked(id, signals)
    }

    fn ask<const N: usize>(&mut self, route: &str) -> [Asked; N] {
        std::array::from_fn(|_| self.ask_as(route, Need::Caller))
    }

    fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
    }

    fn end(&mut self, call: &Asked, reply: Reply, took: Duration) {
        self.cap.report(call.0, reply, took, self.now);
        self.leave(call);
    }

    fn leave(&mut self, call: &Asked) {
        self.cap.leave(call.0, self.now);
        self.poll();
    }

    fn poll(&mut self) {
        for &id in &self.polled {
            if self.cap.route_of(id).running.contains_key(&id.number) {
                self.cap.review(id, self.now);
            }
        }
    }

    fn is_shed(&mut self, call: &Asked) -> bool {
        self.cap.review(call.0, self.now) == Review::Shed
    }

    fn pace(&self) -> usize {
        self.cap.routes()[0].pace.limit()
    }

    /// Has a burst of calls answered, each after what `latency` makes of its place in the burst.
    fn burst<const N: usize>(&mut self, latency: impl Fn(u64) -> u64) {
        let began = self.now;
        for (call, place) in self.ask::<N>("rows").iter().zip(0..) {
            self.now = began + ms(latency(place));
            self.end(call, Reply::Value, ms(latency(place)));
        }
    }
}

#[test]
fn a_short_queue_is_first_come_first_served() {
    let mut rig = Rig::new(1);
    let [first, second, third] = rig.ask("rows");
    rig.cap.count_callers(third.0, 5);
    rig.end(&first, Reply::Value, ms(10));
    assert!(second.runs() && !third.runs());
}

#[test]
fn a_standing_queue_goes_by_callers_and_then_the_newest() {
    let mut rig = Rig::new(1);
    let [first, leaves, old, popular, new] = rig.ask("rows");
    rig.cap.count_callers(popular.0, 2);
    rig.wait(ms(100));
    rig.leave(&leaves);
    for (ends, next) in [(&first, &popular), (&popular, &new), (&new, &old)] {
        assert!(!next.runs());
        rig.end(ends, Reply::Value, ms(10));
        assert!(next.runs());
    }
}

#[test]
fn a_free_place_goes_to_the_route_that_has_fewest() {
    let mut rig = Rig::new(2);
    let [first, _, third] = rig.ask("busy");
    let [other] = rig.ask("other");
    rig.end(&first, Reply::Value, ms(10));
    assert!(other.runs() && !third.runs());
}

#[test]
fn a_call_that_lets_its_turn_pass_keeps_no_place_and_is_not_shed() {
    let mut rig = Rig::new(1);
    let [first, parked, other] = rig.ask("rows");
    rig.polled.clear();
    rig.end(&first, Reply::Value, ms(10));
    rig.wait(ms(500));
    assert!(!rig.is_shed(&other) && other.runs());
    rig.wait(ms(60_000));
    assert!(!rig.is_shed(&parked));
    rig.end(&other, Reply::Value, ms(10));
    assert!(!rig.is_shed(&parked) && parked.runs());
}

#[test]
fn one_caller_who_leaves_a_slow_route_does_not_pace_it() {
    let mut rig = Rig::new(512);
    let calls = rig.ask::<50>("rows");
    rig.wait(ms(600));
    rig.end(&calls[0], Reply::None, ms(600));
    rig.wait(ms(400));
    rig.end(&calls[1], Reply::Value, ms(1000));
    assert_eq!(rig.pace(), 512);
}

#[test]
fn refreshes_take_half_of_the_cap_at_most() {
    let mut rig = Rig::new(4);
    let refreshes = [(); 3].map(|()| rig.ask_as("rows", Need::Refresh));
    assert_eq!(
        (running(&refreshes), running(&rig.ask::<2>("rows"))),
        (2, 2)
    );
}

#[test]
fn a_route_that_makes_progress_keeps_its_places() {
    let mut rig = Rig::new(4);
    let busy = rig.ask::<5>("busy");
    rig.wait(ms(900));
    rig.end(&busy[0], Reply::Value, ms(900));
    let [other] = rig.ask("other");
    rig.wait(ms(900));
    assert!(!rig.is_shed(&other));
    assert_eq!((running(&busy[1..]), other.runs()), (4, false));
}

#[test]
fn a_stalled_route_gives_up_half_of_the_cap_and_does_not_take_it_back() {
    let mut rig = Rig::new(4);
    let hung = rig.ask::<4>("hung");
    rig.wait(ms(1000));
    let healthy = rig.ask::<3>("healthy");
    for call in &healthy {
        assert!(!rig.is_shed(call));
        for stopped in hung.iter().filter(|it| !it.runs()) {
            rig.leave(stopped);
        }
    }
    assert_eq!((running(&hung), running(&healthy)), (2, 2));
    for call in &healthy {
        rig.end(call, Reply::Value, ms(10));
    }
    assert_eq!(running(&rig.ask::<1>("hung")), 0);
}

#[test]
fn the_pace_falls_when_latency_grows_with_concurrency_and_a_rest_restores_it() {
    let mut rig = Rig::new(512);
    rig.burst::<100>(|place| 50 * (1 + place / 10));
    assert!((10..30).contains(&rig.pace()), "{}", rig.pace());
    rig.wait(ms(1000));
    assert_eq!(running(&rig.ask::<512>("rows")), 512);
}

#[test]
fn the_pace_holds_when_calls_are_only_slow() {
    let mut rig = Rig::new(512);
    rig.burst::<8>(|_| 50);
    rig.burst::<100>(|_| 5000);
    assert_eq!(rig.pace(), 512);
}

#[test]
fn a_call_that_the_pace_holds_back_is_sent_at_its_timeout_and_never_shed() {
    let mut rig = Rig::new(512);
    rig.burst::<100>(|place| 50 * (1 + place / 10));
    let [.., last] = rig.ask::<100>("rows");
    rig.wait(TIMEOUT / 2);
    assert!(!rig.is_shed(&last) && rig.cap.routes()[0].stats().queued > 0);
    rig.wait(TIMEOUT / 2);
    assert!(!rig.is_shed(&last) && last.runs());
}

#[test]
fn lost_calls_hold_their_route_back_until_it_has_an_answer() {
    let mut rig = Rig::new(512);
    let lost = rig.ask::<10>("rows");
    rig.wait(ms(2000));
    for call in &lost {
        rig.end(call, Reply::None, ms(2000));
    }
    let waiting = rig.ask::<3>("rows");
    assert_eq!(running(&waiting), 0);
    rig.wait(ms(2000));
    assert!(waiting.iter().all(|it| !rig.is_shed(it)));
    rig.poll();
    assert_eq!(running(&waiting), 1);
    let probe = waiting.iter().find(|it| it.runs()).unwrap();
    rig.end(probe, Reply::Value, ms(50));
    assert_eq!(running(&waiting), 2);
}

#[test]
fn routes_are_bounded_however_many_are_busy() {
    let mut rig = Rig::new(2000);
    let calls = Vec::from_iter((0..1000).flat_map(|it| rig.ask::<1>(&format!("/{it}"))));
    rig.ask::<1>(&"long".repeat(100));
    assert_eq!((running(&calls), rig.cap.routes().len()), (1000, 257));
}
