use std::{ops::RangeInclusive, sync::Arc};

use super::{
    super::{excerpt::GENERATION, moment::Standing, pending::MAX_PENDING},
    *,
};
use crate::{
    engine::{
        clock::Clock,
        entry::{Head, Kind, lifetime::Lifetime},
    },
    store::KeyHash,
};

const FULL: u64 = GENERATION as u64;

fn tag(number: u64) -> Tag {
    Tag((u128::from(number) + 1).to_be_bytes())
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

impl Records {
    fn starting_at(position: Position) -> Self {
        let mut mirror = Self::default();
        mirror.apply(at(position), 0, None);
        mirror
    }

    /// Invalidates each tag at the position of its number.
    fn follow(&mut self, numbers: RangeInclusive<u64>) {
        let head = at(*numbers.end());
        let records = Vec::from_iter(numbers.map(|it| (Record::Invalidated(tag(it)), it)));
        self.apply(head, 0, Some(&records));
    }

    fn invalidate(&mut self, tags: &[Tag], clear: bool) -> u64 {
        let all = clear.then_some(Tag::ALL);
        self.pending
            .add(&[tags, all.as_slice()].concat(), Time::DAWN)
    }

    fn moment(&self) -> Moment {
        Moment::new(Time::DAWN, Standing::Informed, self)
    }

    /// On an entry with one tag, stamped at `position`.
    fn verdict(&self, position: Position, number: u64) -> Verdict {
        self.check(&entry(at(position), 0, number))
    }
}

fn unknown(number: u64) -> Verdict {
    Verdict::Unknown(vec![tag(number)])
}

/// For an entry from before the mirror's start, which may have missed a soft invalidation too.
fn wholly_unknown(number: u64) -> Verdict {
    Verdict::Unknown(vec![tag(number), tag(number).soft()])
}

/// The store's answer that a tag was last invalidated at `position`, and never softly.
fn answer(number: u64, position: Position) -> impl Iterator<Item = (Tag, Position)> {
    [(tag(number), position), (tag(number).soft(), 0)].into_iter()
}

#[test]
fn an_entry_is_valid_unless_its_tag_was_invalidated_after_its_fill_began() {
    let mut mirror = Records::starting_at(0);
    mirror.follow(5..=5);
    assert_eq!(mirror.verdict(4, 5), Verdict::Invalid);
    assert_eq!(mirror.verdict(5, 5), Verdict::Valid);
    assert_eq!(mirror.verdict(4, 6), Verdict::Valid);
}

#[test]
fn below_the_horizon_every_entry_is_invalid() {
    let mut mirror = Records::starting_at(0);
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
    let mut mirror = Records::starting_at(0);
    mirror.apply(of(2), 0, None);
    let verdicts = [0, 1, 2, 3].map(|epoch| mirror.check(&entry(of(epoch), 0, 1)));
    use Verdict::*;
    assert_eq!(verdicts, [Invalid, Invalid, Valid, OtherEpoch]);
}

#[test]
fn an_entry_older_than_the_mirror_is_judged_once_the_store_has_answered() {
    let mut mirror = Records::starting_at(10);
    assert_eq!(mirror.verdict(10, 1), Verdict::Valid);
    assert_eq!(mirror.verdict(5, 1), wholly_unknown(1));
    mirror.learn(at(10), answer(1, 5));
    assert_eq!(mirror.verdict(5, 1), Verdict::Valid);
    assert_eq!(mirror.verdict(4, 1), Verdict::Invalid);
}

#[test]
fn a_late_answer_does_not_undo_a_newer_record() {
    let mut mirror = Records::starting_at(10);
    mirror.follow(11..=11);
    mirror.learn(at(10), answer(11, 0));
    assert_eq!(mirror.verdict(5, 11), Verdict::Invalid);

    // Nor one that has since been forgotten.
    mirror.follow(12..=11 + 2 * FULL);
    mirror.learn(at(10), answer(11, 0));
    assert_eq!(mirror.verdict(5, 11), wholly_unknown(11));
}

#[test]
fn a_forgotten_generation_makes_its_tags_unknown_and_never_valid() {
    let mut mirror = Records::starting_at(0);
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
    let mut mirror = Records::starting_at(0);
    let (hot, cold) = (entry(at(0), 0, 0), entry(at(0), 0, 0));
    for generation in 0..2 {
        mirror.follow(generation * FULL + 1..=(generation + 1) * FULL);
        assert_eq!(mirror.check(&hot), Verdict::Valid);
    }
    assert_eq!(mirror.check(&cold), unknown(0));
}

#[test]
fn an_own_invalidation_holds_before_the_log_has_it() {
    let mut mirror = Records::starting_at(0);
    let serial = mirror.invalidate(&[tag(1)], false);
    assert_eq!(mirror.verdict(0, 1), Verdict::Invalid);
    assert_eq!(mirror.check(&entry(at(0), serial, 1)), Verdict::Valid);
    let batch = mirror.pending.unsent().unwrap();
    assert_eq!(batch.records, [Record::Invalidated(tag(1))]);
    mirror.pending.note_sent(batch.serial, at(1));
    assert!(mirror.pending.unsent().is_none());

    // Confirming the first must not forget a second.
    let again = mirror.invalidate(&[tag(1)], false);
    mirror.pending.confirm(serial);
    assert_eq!(mirror.check(&entry(at(0), serial, 1)), Verdict::Invalid);
    mirror.follow(1..=1);
    mirror.pending.confirm(again);
    assert_eq!(mirror.verdict(1, 1), Verdict::Valid);
}

#[test]
fn a_fill_elsewhere_that_began_after_an_own_invalidation_serves_the_requests_before_it() {
    let mut mirror = Records::starting_at(0);
    let serial = mirror.invalidate(&[tag(1)], false);
    let came = mirror.moment();
    let [early, late] = [4, 5].map(|position| entry(at(position), 0, 1));
    assert!(!mirror.began_since(&late, &came));

    mirror.pending.note_sent(serial, at(5));
    assert_eq!(mirror.check(&late), Verdict::Valid);
    for position in 6..2000 {
        let serial = mirror.invalidate(&[tag(1)], false);
        mirror.pending.note_sent(serial, at(position));
    }
    assert_eq!(mirror.check(&late), Verdict::Invalid);
    assert!(mirror.began_since(&late, &came));
    assert!(!mirror.began_since(&early, &came));
}

#[test]
fn a_soft_invalidation_makes_an_entry_expire_and_undoes_no_hard_one() {
    let mut mirror = Records::starting_at(0);
    let records = [(tag(1), 1), (tag(1).soft(), 2), (tag(2).soft(), 3)];
    let records = records.map(|(tag, position)| (Record::Invalidated(tag), position));
    mirror.apply(at(3), 0, Some(&records));
    assert_eq!(mirror.verdict(0, 1), Verdict::Invalid);
    assert_eq!(mirror.verdict(2, 1), Verdict::Valid);

    let expired = entry(at(0), 0, 2);
    for _ in 0..2 {
        assert_eq!(mirror.check(&expired), Verdict::Expired);
    }
    mirror.invalidate(&[tag(3).soft()], false);
    assert_eq!(mirror.verdict(3, 3), Verdict::Expired);
}

#[test]
fn too_many_own_invalidations_become_one_clear() {
    let mut mirror = Records::starting_at(0);
    mirror.invalidate(&Vec::from_iter((1..=MAX_PENDING as u64).map(tag)), false);
    assert!(!mirror.pending.collapse());
    mirror.invalidate(&[tag(0)], false);
    assert!(mirror.pending.collapse());

    let batch = mirror.pending.unsent().unwrap();
    assert!(batch.clear && batch.records.is_empty());
    assert_eq!(mirror.verdict(0, u64::MAX), Verdict::Invalid);
}

#[test]
fn forgetting_the_log_revives_no_entry_from_before_the_first_sync() {
    let mut mirror = Records::default();
    for _ in 0..2 {
        let unsynced = mirror.moment();
        let early = entry(unsynced.stamp, 0, 1);
        assert_eq!(mirror.check(&early), Verdict::Valid);
        assert!(mirror.began_since(&early, &unsynced));

        mirror.apply(at(5), 0, None);
        let synced = mirror.moment();
        mirror.forget_log();
        assert_eq!(mirror.check(&early), Verdict::Invalid);
        assert!(!mirror.began_since(&early, &synced));
        assert!(!mirror.began_since(&early, &mirror.moment()));
    }
}

impl Records {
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
    let mut mirror = Records::starting_at(3);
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
    let mut mirror = Records::starting_at(100);
    let loss = mirror.restart(2, 7);
    assert_eq!(mirror.lost_verdict(100, 1), Err(wholly_unknown(1)));
    let head = mirror.moment().stamp;
    mirror.learn(head, answer(1, 0).chain(answer(2, 1)));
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
        let mut mirror = Records::starting_at(0);
        let serial = mirror.invalidate(&[tag(1)], clear);
        mirror.restart(2, 0);
        mirror.pending.confirm(serial);
        assert_eq!(mirror.lost_verdict(0, 1), Err(Verdict::Invalid));
        assert_eq!(mirror.lost_verdict(0, 2).is_ok(), other_survives);

        mirror.invalidate(&[tag(2)], false);
        assert_eq!(mirror.lost_verdict(0, 2), Err(Verdict::Invalid));
    }
}

#[test]
fn a_second_loss_revives_nothing_and_gives_no_more_time() {
    let mut mirror = Records::starting_at(0);
    let first = mirror.restart(2, 0);
    let head = mirror.moment().stamp;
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
