use std::collections::{HashMap, HashSet};

use super::*;

fn same<T: CacheValue>(stored: T, fresh: T) -> bool {
    is_same::<T>(&encoding(&stored).unwrap(), &encoding(&fresh).unwrap())
}

#[test]
fn the_order_of_a_map_or_a_set_is_no_difference() {
    let map = || HashMap::<_, _>::from_iter((0..20).map(|key| (key, Some(-key))));
    assert!(same(map(), map()));
    let sets = || vec![HashSet::<_>::from_iter(0..20), HashSet::from_iter(5..25)];
    assert!(same(sets(), sets()));
}

#[test]
fn the_order_of_a_list_is_one_and_so_are_swapped_values() {
    assert!(!same(vec![1, 2], vec![2, 1]));
    assert!(!same(
        HashMap::from([(1, 'a'), (2, 'b')]),
        HashMap::from([(1, 'b'), (2, 'a')])
    ));
    assert!(!same(HashSet::from([1, 2]), HashSet::from([1, 3])));
    assert!(!same(None, Some(0)));
}
