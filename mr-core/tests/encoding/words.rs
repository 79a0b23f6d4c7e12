use mr_core::words;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::create_seeded_config;

const SPACES: &[u8] = b" \t\n\x0b\x0c\r";

fn assert_matches_split(text: &[u8]) {
    let expected = text.split(|byte| SPACES.contains(byte)).filter(|word| !word.is_empty());
    let mut actual = words(text);
    assert_eq!(Vec::from_iter(&mut actual), Vec::from_iter(expected), "{text:?}");
    assert_eq!(actual.next(), None);
}

proptest! {
    #![proptest_config(create_seeded_config())]

    #[test]
    fn words_match_the_standard_split(text in vec(prop_oneof![select(SPACES), any::<u8>()], 0..300)) {
        assert_matches_split(&text);
    }
}

#[test]
fn words_and_whitespace_may_end_at_any_offset() {
    for first in 0..140 {
        for second in 0..140 {
            assert_matches_split(&[vec![b'x'; first], vec![b' '; second]].concat());
            assert_matches_split(&[vec![b' '; first], vec![0; second]].concat());
        }
    }
}

#[test]
fn only_ascii_white_space_splits_text() {
    assert!(words("né\u{a0}e\u{85} \x0b日本").eq(["né\u{a0}e\u{85}", "日本"]));
}
