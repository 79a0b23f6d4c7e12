//! A last row that holds the totals of the rows above it.

use std::io::Write;

use crate::driver::{Input, assert_contains};

const TABLE: &str = "city,item,n\nOslo,pen,10\nRome,ink,22.5\nLima,cap,(2)\n";

#[test]
fn a_totals_row_is_an_error_unless_it_is_skipped_or_kept() {
    for last_row in [
        "Total,,30.5\n",
        "TOTAL:,,\n",
        "Total sales,all,$30.50",
        "All,,30.5\n",
        "Total,,30.5\nAverage,,10.17\n\nSource: shop,,\n",
        ",Grand Total,61\r\n,,\r\n",
        "\"Summe\",\"\",\"30.5\"\n",
        ",,30.5\n",
    ] {
        let create_input = |skip| {
            let input = Input::csv(format!("{TABLE},,\n{last_row}")).columns(&["city"]);
            input.with_options(|options| options.skip_totals_row = skip)
        };
        assert_contains(create_input(None).error(), "line 6: the row");
        assert_contains(create_input(None).error(), "`ReadOptions::skip_totals_row`");
        let outcome = create_input(Some(true)).read();
        assert_eq!(outcome.rows, ["Oslo", "Rome", "Lima"], "{last_row}");
        assert_eq!(outcome.counters.get("input.totals_rows"), 1);
        assert_eq!(create_input(Some(false)).rows()[3], "∅");
    }
}

#[test]
fn an_ordinary_last_row_is_data_even_with_skip() {
    for text in [
        "word,n\nand,7\nthe,9\ntotal,40\n",
        "word\nmean\nmedian\nsum\n",
        "name,kind\nlen,builtin\nmax,builtin\nsum,builtin\n",
        "title,genre,year\nUp,comedy,2009\nJaws,horror,1975\nTotal Recall,,1990\n",
        "year,sex,n\n1,F,1\n1,Total,1\n2,F,4\n2,Total,4\n",
        "city,n\nOslo,1\nRome,1\n,2\n",
        "city,n\nOslo,1\nRome,1\nLima,1\n,3\n",
        "city,id,n\nOslo,1,10\nRome,2,10\nLima,3,10\n,4,30\n",
        "name,n\nAl Li,1\nBo Wu,1\nKim Sum,2\n",
        "word,n\nand,1\nthe,1\ntotal,2\nzoo,1\n",
        "city,n\nOslo,1\nRome,2\nLima,3\n",
    ] {
        for skip in [None, Some(true)] {
            let input = Input::csv(text).with_options(|options| options.skip_totals_row = skip);
            assert_eq!(input.rows().len(), text.lines().count() - 1, "{text}");
        }
    }
}

#[test]
fn a_totals_row_is_found_in_large_and_compressed_files() {
    for (last_row, is_totals) in [
        ("Total,150000", true),
        ("total,7", false),
        (",150000", true),
        (",7", false),
        ("Total sales,150000", true),
        ("Total Recall,7", false),
    ] {
        let text = format!("city,n\n{}{last_row}\n", "Oslo,3\n".repeat(50_000));
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        for bytes in [text.into_bytes(), encoder.finish().unwrap()] {
            let count_rows = |skip| {
                let input =
                    Input::csv(&bytes).with_options(|options| options.skip_totals_row = skip);
                input.read_with_split_size(100_000).map(|outcome| outcome.rows.len())
            };
            assert_eq!(count_rows(Some(true)).unwrap(), 50_001 - usize::from(is_totals));
            match count_rows(None) {
                Ok(row_count) => assert_eq!((row_count, is_totals), (50_001, false)),
                Err(error) => assert!(is_totals && error.to_string().contains("line 50002")),
            }
        }
    }
}
