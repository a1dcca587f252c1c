use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use super::{super::excerpt::GENERATION, *};
use crate::{
    engine::{
        clock::Clock,
        entry::{Head, Kind, lifetime::Lifetime},
    },
    store::KeyHash,
};

const FULL: u64 = GENERATION as u64;

fn tag(number: u64) -> Tag {
    Tag(u128::from(number).to_be_bytes())
}

fn at(position: Position) -> Stamp {
    let epoch = Epoch(1);
    Stamp { epoch, position }
}

fn entry(stamp: Stamp, serial: u64, number: u64) -> Arc<Entry> {
    let head = Head {
        id: 1,
        kind: Kind::Value,
        stamp,
        life: Lifetime::fixed(Duration::from_secs(1)),
        cost: Duration::ZERO,
        variant: None,
        tags: [tag(number)].into(),
    };
    Entry::new(head, KeyHash([0; 24]), None, Clock::new().now(), serial)
}

impl Mirror {
    fn starting_at(position: Position) -> Self {
        let mut mirror = Self::new(1);
        mirror.apply(at(position), 0, None);
        mirror
    }

    /// Invalidates each tag at the position of its number.
    fn follow(&mut self, numbers: RangeInclusive<u64>) {
        let head = at(*numbers.end());
        let records = Vec::from_iter(numbers.map(|it| (Record::Invalidated(tag(it)), it)));
        self.apply(head, 0, Some(&records));
    }

    /// On an entry with one tag, stamped at `position`.
    fn verdict(&self, position: Position, number: u64) -> Verdict {
        self.check(&entry(at(position), 0, number))
    }
}

fn unknown(number: u64) -> Verdict {
    Verdict::Unknown(vec![tag(number)])
}

#[test]
fn an_entry_is_valid_unless_its_tag_was_invalidated_after_its_fill_began() {
    let mut mirror = Mirror::starting_at(0);
    mirror.follow(5..=5);
    assert_eq!(mirror.verdict(4, 5), Verdict::Invalid);
    assert_eq!(mirror.verdict(5, 5), Verdict::Valid);
    assert_eq!(mirror.verdict(4, 6), Verdict::Valid);
}

#[test]
fn below_the_horizon_every_entry_is_invalid() {
    let mut mirror = Mirror::starting_at(0);
    mirror.apply(at(9), 5, Some(&[]));
    assert_eq!(mirror.verdict(4, 1), Verdict::Invalid);
    assert_eq!(mirror.verdict(5, 1), Verdict::Valid);
}

#[test]
fn an_entry_of_an_ended_epoch_is_invalid_and_one_of_an_unknown_epoch_needs_a_sync() {
    let of = |epoch| Stamp {
        epoch: Epoch(epoch),
        position: 9,
    };
    let mut mirror = Mirror::starting_at(0);
    mirror.apply(of(2), 0, None);
    let verdicts = [0, 1, 2, 3].map(|epoch| mirror.check(&entry(of(epoch), 0, 1)));
    use Verdict::*;
    assert_eq!(verdicts, [Invalid, Invalid, Valid, OtherEpoch]);
}

#[test]
fn an_entry_older_than_the_mirror_is_judged_once_the_store_has_answered() {
    let mut mirror = Mirror::starting_at(10);
    assert_eq!(mirror.verdict(10, 1), Verdict::Valid);
    assert_eq!(mirror.verdict(5, 1), unknown(1));
    mirror.learn(at(10), [(tag(1), 5)].into_iter());
    assert_eq!(mirror.verdict(5, 1), Verdict::Valid);
    assert_eq!(mirror.verdict(4, 1), Verdict::Invalid);
}

#[test]
fn a_late_answer_does_not_undo_a_newer_record() {
    let mut mirror = Mirror::starting_at(10);
    mirror.follow(11..=11);
    mirror.learn(at(10), [(tag(11), 0)].into_iter());
    assert_eq!(mirror.verdict(5, 11), Verdict::Invalid);

    // Nor one that has since been forgotten.
    mirror.follow(12..=11 + 2 * FULL);
    mirror.learn(at(10), [(tag(11), 0)].into_iter());
    assert_eq!(mirror.verdict(5, 11), unknown(11));
}

#[test]
fn a_forgotten_generation_makes_its_tags_unknown_and_never_valid() {
    let mut mirror = Mirror::starting_at(0);
    mirror.follow(1..=2 * FULL - 1);
    assert_eq!(mirror.verdict(0, 1), Verdict::Invalid);
    assert_eq!(mirror.verdict(0, u64::MAX), Verdict::Valid);

    mirror.follow(2 * FULL..=3 * FULL + 1);
    for number in [1, FULL, FULL + 1, 2 * FULL] {
        assert_eq!(mirror.verdict(number - 1, number), unknown(number));
    }
    for number in [2 * FULL + 1, 3 * FULL, 3 * FULL + 1] {
        assert_eq!(mirror.verdict(number - 1, number), Verdict::Invalid);
    }
    assert_eq!(mirror.verdict(2 * FULL, 1), Verdict::Valid);
}

#[test]
fn an_entry_that_keeps_passing_checks_never_falls_behind_the_mirror() {
    let mut mirror = Mirror::starting_at(0);
    let (hot, cold) = (entry(at(0), 0, 0), entry(at(0), 0, 0));
    for generation in 0..2 {
        mirror.follow(generation * FULL + 1..=(generation + 1) * FULL);
        assert_eq!(mirror.check(&hot), Verdict::Valid);
    }
    assert_eq!(mirror.check(&cold), unknown(0));
}

#[test]
fn an_own_invalidation_holds_before_the_log_has_it() {
    let mut mirror = Mirror::starting_at(0);
    let serial = mirror.invalidate(&[tag(1)], false);
    assert_eq!(mirror.verdict(0, 1), Verdict::Invalid);
    assert_eq!(mirror.check(&entry(at(0), serial, 1)), Verdict::Valid);
    let batch = mirror.unsent(0).unwrap();
    assert_eq!(batch.records, [Record::Invalidated(tag(1))]);
    assert!(mirror.unsent(batch.serial).is_none());

    // Confirming the first must not forget a second.
    let again = mirror.invalidate(&[tag(1)], false);
    mirror.confirm(serial);
    assert_eq!(mirror.check(&entry(at(0), serial, 1)), Verdict::Invalid);
    mirror.follow(1..=1);
    mirror.confirm(again);
    assert_eq!(mirror.verdict(1, 1), Verdict::Valid);
}

#[test]
fn too_many_own_invalidations_become_one_clear() {
    let mut mirror = Mirror::starting_at(0);
    mirror.invalidate(&Vec::from_iter((1..=MAX_OWN as u64).map(tag)), false);
    assert!(!mirror.overflows());
    mirror.invalidate(&[tag(0)], false);
    assert!(mirror.overflows());

    mirror.collapse_own();
    let batch = mirror.unsent(0).unwrap();
    assert!(batch.clear && batch.records.is_empty());
    assert_eq!(mirror.verdict(0, u64::MAX), Verdict::Invalid);
}

#[test]
fn forgetting_the_log_revives_no_entry_from_before_the_first_sync() {
    let mut mirror = Mirror::new(1);
    for _ in 0..2 {
        let unsynced = mirror.moment();
        let early = entry(unsynced.stamp, 0, 1);
        assert_eq!(mirror.check(&early), Verdict::Valid);
        assert!(mirror.began_since(&early, unsynced));

        mirror.apply(at(5), 0, None);
        let synced = mirror.moment();
        mirror.forget_log();
        assert_eq!(mirror.check(&early), Verdict::Invalid);
        assert!(!mirror.began_since(&early, synced));
        assert!(!mirror.began_since(&early, mirror.moment()));
    }
}

impl Mirror {
    /// Goes on to a new epoch, whose log is at `head`.
    fn restart(&mut self, epoch: u64, head: Position) -> Loss {
        let (contact, noticed) = (Time::DAWN, Time::DAWN + Duration::from_secs(epoch));
        let (epoch, position) = (Epoch(epoch), head);
        self.lose_log(Loss { contact, noticed });
        self.apply(Stamp { epoch, position }, 0, None);
        Loss { contact, noticed }
    }

    /// On an entry of the first epoch with one tag.
    fn lost_verdict(&self, position: Position, number: u64) -> Result<Loss, Verdict> {
        self.check_lost(&entry(at(position), 0, number))
    }
}

#[test]
fn an_entry_of_a_lost_log_is_unverified_only_if_that_log_vouched_for_it() {
    let mut mirror = Mirror::starting_at(3);
    mirror.follow(5..=5);
    let loss = mirror.restart(2, 0);
    assert_eq!(mirror.verdict(4, 1), Verdict::Invalid);
    assert_eq!(mirror.lost_verdict(4, 1), Ok(loss));
    assert_eq!(mirror.lost_verdict(4, 5), Err(Verdict::Invalid));
    assert_eq!(mirror.lost_verdict(2, 1), Err(Verdict::Invalid), "too old");

    mirror.forget_log();
    assert_eq!(mirror.lost_verdict(4, 1), Err(Verdict::Invalid));
}

#[test]
fn any_record_in_the_new_log_holds_for_an_entry_of_the_lost_one() {
    let mut mirror = Mirror::starting_at(100);
    let loss = mirror.restart(2, 7);
    assert_eq!(mirror.lost_verdict(100, 1), Err(unknown(1)));
    let head = mirror.seen().0;
    mirror.learn(head, [(tag(1), 0), (tag(2), 1)].into_iter());
    assert_eq!(mirror.lost_verdict(100, 1), Ok(loss));
    assert_eq!(mirror.lost_verdict(100, 2), Err(Verdict::Invalid));

    mirror.apply(head, 7, Some(&[]));
    assert_eq!(
        mirror.lost_verdict(100, 1),
        Err(Verdict::Invalid),
        "a clear"
    );
}

#[test]
fn an_own_invalidation_that_went_down_with_the_log_still_holds() {
    for (clear, other_survives) in [(false, true), (true, false)] {
        let mut mirror = Mirror::starting_at(0);
        let serial = mirror.invalidate(&[tag(1)], clear);
        mirror.restart(2, 0);
        mirror.confirm(serial);
        assert_eq!(mirror.lost_verdict(0, 1), Err(Verdict::Invalid));
        assert_eq!(mirror.lost_verdict(0, 2).is_ok(), other_survives);

        mirror.invalidate(&[tag(2)], false);
        assert_eq!(mirror.lost_verdict(0, 2), Err(Verdict::Invalid));
    }
}

#[test]
fn a_second_loss_revives_nothing_and_gives_no_more_time() {
    let mut mirror = Mirror::starting_at(0);
    let first = mirror.restart(2, 0);
    let head = mirror.seen().0;
    let records = [(Record::Invalidated(tag(1)), 1)];
    mirror.apply(
        Stamp {
            position: 1,
            ..head
        },
        0,
        Some(&records),
    );
    mirror.restart(3, 0);
    assert_eq!(mirror.lost_verdict(0, 1), Err(Verdict::Invalid));
    assert_eq!(mirror.lost_verdict(0, 2), Ok(first));

    mirror.restart(4, 0);
    assert_eq!(mirror.lost_verdict(0, 2), Err(Verdict::Invalid));
}
