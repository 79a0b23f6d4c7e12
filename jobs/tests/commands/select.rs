//! `mr select`, and `--where`.

use crate::sales::{Sale, format_city, generate_sales, run_under_every_plan};
use crate::support::TestDirectory;

#[test]
fn rows_keep_their_order_and_their_values() {
    let expected =
        Sale::HEADER.to_owned() + &generate_sales().iter().map(Sale::to_csv).collect::<String>();
    run_under_every_plan("select", |result, plan| assert_eq!(result, expected, "{plan}"));
}

#[test]
fn a_filter_may_name_columns_that_are_not_kept() {
    let mut expected = String::from("city,id\n");
    for sale in generate_sales().iter().filter(|sale| sale.amount > Some(9) && sale.city.is_some())
    {
        expected += &format!("{},{}\n", format_city(sale.city), sale.id);
    }
    run_under_every_plan(
        "select --columns city,id --where `amount > 9 and city is not null`",
        |result, plan| {
            assert_eq!(result, expected, "{plan}");
        },
    );
}

#[test]
fn formats_convert_and_json_keys_are_united() {
    let directory =
        TestDirectory::with(&[("a.jsonl", "{\"a\":1.50}\n{\"b\":[1, 2],\"a\":\"x\\ty\"}\n")]);
    assert_eq!(
        directory.run("select a.jsonl --output-format csv"),
        "a,b\n1.50,\nx\ty,\"[1, 2]\"\n"
    );
    assert_eq!(directory.run("select a.jsonl --columns b"), "{\"b\":null}\n{\"b\":[1, 2]}\n");
}

#[test]
fn directories_are_columns_and_a_filter_skips_them() {
    let directory =
        TestDirectory::with(&[("in/day=1/a.csv", "v\nx\n"), ("in/day=2/a.csv", "v\ny\n")]);
    directory.run("select in --where `day >= 2` -o out");
    assert_eq!(directory.run("cat out"), "v,day\ny,2\n");
    assert_eq!(directory.report("out")["counters"]["input.skipped_files"], 1);
    assert_eq!(directory.run("select in --where `day > 2`"), "v,day\n");
}

#[test]
fn an_unknown_column_is_an_error_that_lists_the_known_ones() {
    let directory = TestDirectory::with(&[("a.csv", "id,state\n1,status\n2,x\n")]);
    for command in ["select a.csv --columns status", "select a.csv --where `status = 1`"] {
        directory.assert_fails(command, &["status", "id", "state"]);
    }
}

#[test]
fn binary_formats_are_printed_as_csv() {
    let directory = TestDirectory::with(&[("a.csv", "k,v\na,1\n")]);
    for format in ["records"].into_iter().chain(cfg!(feature = "parquet").then_some("parquet")) {
        directory.run(&format!("select a.csv --output-format {format} -o {format}"));
        assert_eq!(directory.run(&format!("select {format}")), "k,v\na,1\n");
    }
}

/// Writes the column `v` of these JSON values as a Parquet file.
#[cfg(feature = "parquet")]
fn write_parquet(directory: &TestDirectory, name: &str, values: &[&str]) {
    directory
        .write("v.jsonl", values.iter().map(|it| format!("{{\"v\":{it}}}\n")).collect::<String>());
    directory.run("select v.jsonl --output-format parquet -o made");
    std::fs::rename(directory.path("made/part-00000.parquet"), directory.path(name)).unwrap();
    std::fs::remove_dir_all(directory.path("made")).unwrap();
}

#[test]
#[cfg(feature = "parquet")]
fn files_that_disagree_on_a_type_lose_nothing() {
    let directory = TestDirectory::new();
    write_parquet(&directory, "a.parquet", &["0.5"]);
    write_parquet(&directory, "b.parquet", &["9007199254740993"]);
    directory.run("select a.parquet b.parquet --columns v -o out");
    assert_eq!(directory.run("cat out"), "v\n0.5\n9007199254740993.0\n");
}

#[test]
#[cfg(feature = "parquet")]
fn parquet_without_an_extension_is_a_typed_table() {
    let directory = TestDirectory::new();
    write_parquet(&directory, "000000_0", &["2", "1"]);
    assert_eq!(directory.run("sort 000000_0"), "v\n1\n2\n");
    let groups = directory.run("aggregate 000000_0 --by v --output-format jsonl");
    assert_eq!(groups, "{\"v\":1}\n{\"v\":2}\n");
}

#[test]
fn quotes_in_unquoted_tsv_survive_plain_and_partitioned_outputs() {
    let text = "k\tv\n\"Night\" 5\"\ta\n5\" pipe\ta\n\"Best of\ta\n\"Heroes\"\ta\n";
    let directory = TestDirectory::with(&[("a.tsv", text)]);
    let expected = directory.run("select a.tsv --quote none --output-format jsonl");
    assert!(expected.contains(r#"{"k":"\"Heroes\"","v":"a"}"#), "{expected}");
    for (output, flags) in [("plain", ""), ("partitioned", " --partition-by v")] {
        directory.run(&format!("select a.tsv --quote none -o {output}{flags}"));
        assert_eq!(directory.run(&format!("select {output} --output-format jsonl")), expected);
    }
}
