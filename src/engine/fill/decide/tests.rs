use super::*;

const FIRST: Before = before(false, false);
const SECOND: Before = before(true, false);
const FIRST_OVER_A_VALUE: Before = before(false, true);
const SECOND_OVER_A_VALUE: Before = before(true, true);

const fn before(inconclusive: bool, has_value: bool) -> Before {
    Before {
        inconclusive,
        has_value,
    }
}

#[track_caller]
fn always(ending: Ending, keep: Keep, waiters: Waiters) {
    for before in [FIRST, SECOND, FIRST_OVER_A_VALUE, SECOND_OVER_A_VALUE] {
        assert_eq!(decide(ending, before), (keep, waiters), "{before:?}");
    }
}

#[test]
fn a_value_is_stored_and_shared() {
    always(Ending::Value, Keep::Result, Waiters::Stay);
}

#[test]
fn a_private_answer_leaves_a_marker_even_over_a_value() {
    for reason in [Reason::SetCookie, Reason::Streaming, Reason::TooBig] {
        let marker = Keep::Marker(reason, MarkerLife::Usual);
        let ending = Ending::unshared(Class::Value, reason);
        always(ending, marker, Waiters::GoSideBySide(reason));
    }
}

#[test]
fn an_ordinary_answer_leaves_a_short_marker_the_second_time_but_never_over_a_value() {
    let ending = Ending::unshared(Class::Particular, Reason::NoStore);
    for before in [FIRST, FIRST_OVER_A_VALUE] {
        assert_eq!(decide(ending, before), (Keep::Nothing, Waiters::Stay));
    }
    let go = Waiters::GoSideBySide(Reason::Status);
    let marker = Keep::Marker(Reason::Status, MarkerLife::Short);
    assert_eq!(decide(ending, SECOND), (marker, go));
    assert_eq!(decide(ending, SECOND_OVER_A_VALUE), (Keep::Nothing, go));
}

#[test]
fn a_failure_that_can_be_shared_is_not_stored() {
    always(Ending::SharedFailure, Keep::Nothing, Waiters::Stay);
}

#[test]
fn after_any_other_failure_the_waiters_take_turns() {
    for class in [Class::Failed, Class::Refused] {
        for reason in [Reason::NoStore, Reason::SetCookie, Reason::BuffersFull] {
            let ending = Ending::unshared(class, reason);
            always(ending, Keep::Nothing, Waiters::Stay);
        }
    }
}

#[test]
fn a_slow_body_frees_its_waiters_and_costs_no_value() {
    let go = Waiters::GoSideBySide(Reason::Streaming);
    let marker = Keep::Marker(Reason::Streaming, MarkerLife::WholeFill);
    assert_eq!(decide(Ending::Slow, FIRST), (marker, go));
    assert_eq!(
        decide(Ending::Slow, FIRST_OVER_A_VALUE),
        (Keep::Nothing, go)
    );
}

#[test]
fn full_buffers_leave_no_marker() {
    let ending = Ending::unshared(Class::Value, Reason::BuffersFull);
    assert_eq!(decide(ending, FIRST), (Keep::Nothing, Waiters::Stay));
    assert_eq!(decide(ending, SECOND), (Keep::Nothing, Waiters::GoUnderCap));
}

#[test]
fn a_dropped_ticket_goes_to_the_next_waiter() {
    always(Ending::Abandoned, Keep::Nothing, Waiters::Stay);
}
