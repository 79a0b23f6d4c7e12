//! Detection of the delimiter, quoting and header of one file, at every split size.

use mr_core::format::{Dialect, Quote};

use crate::driver::{Input, assert_contains};

fn create_headerless_input(text: &str) -> Input {
    Input::csv(text).with_options(|options| options.no_header = true)
}

fn create_input_with_header(text: &str) -> Input {
    Input::csv(text).with_options(|options| options.header = true)
}

#[test]
fn clean_files_need_no_flags() {
    for (text, expected) in [
        ("id,tags\n1,a|b\n2,c|d\n", &["1|a|b", "2|c|d"][..]),
        ("id,note\n1,a;b\n2,c;d\n", &["1|a;b", "2|c;d"]),
        ("name\nann\nbob\n", &["ann", "bob"]),
        ("name,city\nann,Oslo\nbob,Rome\n", &["ann|Oslo", "bob|Rome"]),
        ("id,2025,2026\n", &[]),
        ("id,2025\n1,5\n2,6\n", &["1|5", "2|6"]),
        (",x1,q2\n0,1,2\n", &["0|1|2"]),
        ("#,name\n1,ann\n", &["1|ann"]),
        ("# id,v\n1,2\n", &["1|2"]),
        ("#tag,n\n#rust,5\nplain,3\n", &["#rust|5", "plain|3"]),
        ("a,b\nNA,NA\n1,2\n3,4\n", &["NA|NA", "1|2", "3|4"]),
    ] {
        assert_eq!(Input::csv(text).rows(), expected, "{text:?}");
    }
}

#[test]
fn a_bar_loses_a_tie_only_where_it_joins_lists() {
    for text in ["1,a|b\n2,c|d\n", "x,a|b\ny,c|d\n"] {
        assert_eq!(create_headerless_input(text).columns(&["2"]).rows(), ["a|b", "c|d"]);
    }
    for text in ["1|Doe, Jan|10|x\n2|Roe, Kim|20|y\n", "a|Doe, Jan\nb|Roe, Kim\n", "1|3,5\n2|4,5\n"]
    {
        assert_contains(create_headerless_input(text).error(), "`ReadOptions::delimiter`");
    }
}

#[test]
fn ctrl_a_wins_a_tie() {
    let input = create_headerless_input("1\x01red, dark\x015\n2\x01blue, pale\x016\n");
    assert_eq!(input.rows(), ["1|red, dark|5", "2|blue, pale|6"]);
}

#[test]
fn rows_of_one_column_are_not_silently_titles() {
    let text = "tags\nred\nred;blue\nsize;10\n";
    assert_contains(Input::csv(text).error(), "`ReadOptions::delimiter`");
    assert_eq!(create_input_with_header(text).rows(), ["red", "red;blue", "size;10"]);
    assert_eq!(Input::csv(text).with_options(|options| options.skip_lines = 2).rows(), ["size|10"]);
    assert_eq!(Input::csv(text).columns(&["tags"]).rows().len(), 3);
}

#[test]
fn a_padded_title_may_be_the_header() {
    let text = "name,\nann,x\nbob,2\n";
    assert_contains(Input::csv(text).error(), "`ReadOptions::skip_lines`");
    assert_eq!(create_input_with_header(text).rows(), ["ann|x", "bob|2"]);
    assert_eq!(Input::csv(text).with_options(|options| options.skip_lines = 1).rows(), ["bob|2"]);
    assert_eq!(Input::csv("Sales,\nk,sales\na,1\n").columns(&["sales"]).rows(), ["1"]);
}

#[test]
fn a_narrow_first_row_or_a_second_header_names_skip_lines() {
    for text in ["Staff\nname,city\nann,Oslo\n", "k,mass,length\n,kg,m\na,1,2\nb,3,4\n"] {
        assert_contains(Input::csv(text).error(), "`ReadOptions::skip_lines`");
    }
}

#[test]
fn a_row_of_units_is_data_only_on_request() {
    let text = "k,price,n\n,$,-\na,1,2\nb,3,4\nc,5,6\n";
    assert_contains(Input::csv(text).error(), "a row of units");
    assert_contains(Input::csv(text).columns(&["k"]).error(), "a row of units");
    let filtered = create_input_with_header(text).columns(&["price"]).filter("k is not null");
    assert_eq!(filtered.rows(), ["1", "3", "5"]);
}

#[test]
fn a_first_row_like_the_data_needs_confirmation() {
    for text in [
        "1,10\n2,20\n",
        "1,10\n",
        "ann,-1.5e3\nbob,NA\ncy,2\n",
        "ann,,5\nbob,1,6\n",
        "ann,2027-01-02T10:00:00Z\nbob,2027-01-03T10:00:00Z\n",
        "ann,02-Jan-2027\nbob,03-Feb-2027\n",
        "ann;1,5\nbob;2\n",
        "ann,true\nbob,FALSE\n",
        "ann,ann@example.org\nbob,bob@example.org\n",
    ] {
        assert_contains(
            Input::csv(text).error(),
            "`ReadOptions::no_header` if it is data, or set `ReadOptions::header`",
        );
        assert_eq!(create_headerless_input(text).rows().len(), text.lines().count());
        assert_eq!(create_input_with_header(text).rows().len(), text.lines().count() - 1);
    }
    assert_eq!(Input::csv("id,2025,2026\na,1,2\n").columns(&["2026"]).rows(), ["2"]);
}

#[test]
fn any_number_of_comments_may_precede_the_header() {
    for comment in ["##contig=<ID=c,length=10>\n", "# key\tvalue\n", "#note\r\n"] {
        for line_count in [1, 40, 5000] {
            let input = Input::csv(comment.repeat(line_count) + "#CHROM\tPOS\nc1\t5\nc1\t2\n");
            assert_eq!(input.names(), ["#CHROM", "POS"]);
            let outcome = if line_count == 1 {
                input.read()
            } else {
                input.read_with_split_size(99).unwrap()
            };
            assert_eq!(outcome.rows, ["c1|5", "c1|2"]);
            assert_eq!(outcome.counters.get("input.comment_rows"), line_count as u64);
        }
    }
}

#[test]
fn a_comment_with_the_field_count_of_the_table_needs_confirmation() {
    let text = "# Exported Jan 5, by ann\nk,v\na,1\n";
    assert_contains(Input::csv(text).error(), "`ReadOptions::comment`");
    assert_eq!(
        Input::csv(text).with_options(|options| options.comment = Some("#".into())).rows(),
        ["a|1"]
    );
    assert_eq!(Input::csv(text).columns(&["k", "v"]).rows(), ["a|1"]);
}

#[test]
fn skipped_lines_and_comments_are_not_tokenized() {
    let input = Input::csv("\"open\n// \"a\n\n// b\nk;v\na;1\n").with_options(|options| {
        (options.skip_lines, options.comment) = (1, Some("//".into()));
    });
    assert_eq!(input.rows(), ["a|1"]);
}

#[test]
fn quotes_in_tsv_may_be_plain_text() {
    let tsv = |text| Input::new("a.tsv", text);
    assert_eq!(tsv("k\tv\n1\t\"Night\" Shift\n").rows(), ["1|\"Night\" Shift"]);
    assert_eq!(tsv("k\tv\n1\t\"Best of\n2\tx\n").rows(), ["1|\"Best of", "2|x"]);
    assert_eq!(tsv("k\tv\n1\t\"a\tb\"\n").rows(), ["1|a\tb"]);
    let mixed = tsv("k\tv\n1\t\"Night\" Shift\n2\t\"Heroes\"\n");
    assert_contains(mixed.error(), "set `ReadOptions::quote` to `none`");
    let unquoted = mixed.with_options(|options| options.quote = Some(Quote::None));
    assert_eq!(unquoted.rows(), ["1|\"Night\" Shift", "2|\"Heroes\""]);
}

#[test]
fn backslash_escapes_name_their_flag() {
    assert_contains(
        Input::csv("k,n\n\"say \\\"hi\\\", now\",5\n").error(),
        "`ReadOptions::escape`",
    );
    assert_eq!(Input::csv("k,n\n\"C:\\\",5\n").rows(), ["C:\\|5"]);
}

#[test]
fn a_manifest_replaces_detection_but_not_flags() {
    let listed = |text, header| {
        let mut input = Input::new("part-0", text);
        input.file.dialect = Some(Dialect { format: "csv".into(), delimiter: Some(b';'), header });
        input
    };
    assert_eq!(listed("1;2,5\n3;4,5\n", false).rows(), ["1|2,5", "3|4,5"]);
    assert_eq!(listed("1; 2\n1; 2\n", true).rows(), ["1| 2"]);
    assert_eq!(listed("## a;\n#b;1\n", true).names(), ["## a", ""]);
    let with_comma =
        listed("1;2,5\n", false).with_options(|options| options.delimiter = Some(b','));
    assert_eq!(with_comma.rows(), ["1;2|5"]);
    assert_eq!(
        listed("k;v\na;1\n", false).with_options(|options| options.header = true).rows(),
        ["a|1"]
    );
}

#[test]
fn placeholders_in_the_first_data_row_are_not_a_second_header() {
    let rows = Input::csv("name,a,b\nann,TBD,TBD\nbob,1,2\ncy,3,4\n").rows();
    assert_eq!(rows, ["ann|TBD|TBD", "bob|1|2", "cy|3|4"]);
}
