//! Columns whose types differ between Parquet files.

use mr_runner::Type;

use super::tables::{INT, get_timestamp_type, read_types, write_parquet};
use crate::support::{TestDirectory, sort_lines};

#[test]
fn nested_values_without_a_common_type_are_kept() {
    let directory = TestDirectory::with(&[("ids.csv", "id\n1\n2\n")]);
    write_parquet(&directory, "t/1", &[INT, Type::List(&INT)], "id,v\n1,[1]\n");
    write_parquet(&directory, "t/2", &[INT, Type::List(&Type::Text)], "id,v\n2,[\"a\"]\n");
    for job in [
        "select t",
        "sort t --key id",
        "join t ids.csv --on id --using repartition",
        "join t ids.csv --on id --using replicated",
        "select t --partition-by id",
    ] {
        directory.run(&format!("{job} -o o.parquet --overwrite"));
        let values = directory.run("select o.parquet --columns v --output-format jsonl");
        assert_eq!(sort_lines(&values), sort_lines("{\"v\":[1]}\n{\"v\":[\"a\"]}\n"), "{job}");
    }
}

#[test]
fn instants_stay_instants_beside_local_times_in_any_file_order() {
    let directory = TestDirectory::new();
    let instant_type = Type::Timestamp { digits: 6, utc: true };
    write_parquet(&directory, "instant", &[instant_type], "t\n2027-01-02T09:30:00Z\n");
    write_parquet(&directory, "local", &[get_timestamp_type(3)], "t\n2027-01-01T09:30:00\n");
    write_parquet(&directory, "date", &[Type::Date], "t\n2027-01-01\n");
    for inputs in ["instant local", "local instant", "date instant", "date local instant"] {
        directory.run(&format!("aggregate {inputs} --by t -o o.parquet --overwrite"));
        assert_eq!(read_types(&directory, "o.parquet"), [instant_type], "{inputs}");
    }
}
