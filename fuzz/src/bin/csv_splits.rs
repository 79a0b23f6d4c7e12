//! At any split size, a CSV file has the same records as in a sequential read.
#![no_main]

use mr_core::Shape;
use mr_core::format::{Cut, Quote, Request, exact_splits};
use mr_fuzz::{read, scan, splits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [size, flags, text @ ..] = bytes else { return };
    let mut request = Request::new(Shape::Any);
    request.options.no_header = flags & 1 != 0;
    request.options.delimiter = (flags & 2 != 0).then_some(b',');
    request.options.quote =
        [None, Some(Quote::None), Some(Quote::Byte(b'"')), Some(Quote::Byte(b'\''))]
            [usize::from(flags >> 6)];
    request.options.escape = (flags & 8 != 0).then_some(b'\\');
    request.options.comment = (flags & 16 != 0).then(|| "#".into());
    request.options.pad_rows = flags & 32 != 0;
    if flags & 4 != 0 {
        request.record_limit = 64;
    }
    let open = || scan("in.csv", text, &request);
    let (Ok(mut single_pass), mut whole) = (open(), Vec::new()) else { return };
    let outcome = read(&mut single_pass, splits(text.len(), text.len())[0], &mut whole);
    let mut scan = open().unwrap();
    if scan.cut() == Cut::Whole {
        return;
    }

    // Speculative splits are valid only if each starts where the previous one ended.
    let (splits, mut actual, mut next) = (splits(text.len(), *size as usize), Vec::new(), None);
    let confirmed = splits.iter().all(|&split| {
        let is_read = read(&mut scan, split, &mut actual).is_ok();
        let (first, after) = scan.edges();
        is_read && next.replace(after).is_none_or(|expected| expected == first)
    });
    if confirmed {
        outcome.as_ref().expect("the splits gave no error");
        assert_eq!(actual, whole);
    }

    let (mut scan, mut actual) = (open().unwrap(), Vec::new());
    let crossings: Result<Vec<_>, _> = splits.iter().map(|&split| scan.crossing(split)).collect();
    let exact_result = crossings.and_then(|crossings| {
        let splits = exact_splits(&splits, &crossings);
        splits.into_iter().try_for_each(|split| read(&mut scan, split, &mut actual))
    });
    assert_eq!(
        exact_result.is_ok(),
        outcome.is_ok(),
        "{exact_result:?} in splits, {outcome:?} whole"
    );
    if outcome.is_ok() {
        assert_eq!(actual, whole);
    }
});
