use super::*;
use crate::tests::hex;

/// With another layout, a release would reject ids that the one before it added.
#[test]
fn the_hashes_and_the_bit_layout_are_pinned() {
    assert_eq!(hex(&guard_id("shops").0), "e5333e9f31272688");
    assert_eq!(hex(&fingerprint(7).0), "22f36339ae3058eeaf19");
    assert_eq!(fingerprint("7"), fingerprint(7));

    let shape = shape(1000, 0.01).unwrap();
    assert_eq!(Some(shape), Shape::new(1199, 7));
    let mut bits = vec![0; shape.bytes()];
    shape.insert(&mut bits, fingerprint(7));
    let set = (0..8 * bits.len()).filter(|bit| bits[bit / 8] & (0x80 >> (bit % 8)) != 0);
    assert_eq!(
        Vec::from_iter(set),
        [595, 1832, 3380, 4617, 5854, 7402, 8639]
    );
}
