use super::*;

#[test]
fn a_ring_whose_details_cannot_be_read_still_rings() {
    let record = Record::Invalidated(Tag([b' '; 16]));
    let whole = [&b"A00000000000000ff 3 9 1 2 "[..], &announced(&[record])].concat();
    let Some(Ring::Appended(Some(announcement))) = parse_ring(&whole) else {
        panic!("a whole ring was not read");
    };
    assert_eq!(
        (announcement.after, announcement.records),
        (3, vec![(record, 9)])
    );
    for len in 1..whole.len() {
        assert_eq!(parse_ring(&whole[..len]), Some(Ring::Appended(None)));
    }
    for message in ["R", "R00000000000000ff", "R00000000000000ff -1", "Rff 1"] {
        assert_eq!(parse_ring(message.as_bytes()), Some(Ring::Reached(None)));
    }
}
