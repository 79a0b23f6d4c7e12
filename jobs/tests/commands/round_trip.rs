//! Values survive any chain of runs, through output directories and through pipes.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value};

use crate::support::TestDirectory;

/// Column names. Some generated rows equal them.
const NAMES: &[&str] = &["k", "#k", "# k", "##k", "\u{feff}k", " v", "v", "a;b", "x,y", "q\""];
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "", " ", " a", "a ", "7", "007", "NULL", "\\N", "#", "#a", "# a", "##a", "#a\nb", "\u{feff}",
    "\u{feff}a", "a,b", "a;b", "a|b", "a\tb", "a\nb", "a\r\nb", "a\r", "\n", "\"", "\"\"", "\"a\"",
    "\"Night\" Shift", "\"Night\" 5\"", "5\" pipe", "\"Best of", "a\\\"", "a\\", "=\"1\"", "é",
];

#[derive(Clone, Debug, PartialEq)]
struct Table {
    names: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
}

/// How the rows of one run reach the next.
#[derive(Clone, Copy, Debug)]
enum Transport {
    Directory,
    /// An output directory whose rows are written pre-encoded, by `mr sort`.
    SortedDirectory,
    Pipe,
    /// An output directory that `mr cat` writes to a pipe.
    CatPipe,
}

fn generate_table() -> impl Strategy<Value = Table> {
    let names = subsequence(NAMES, 1..=3).prop_shuffle();
    names.prop_flat_map(|names| {
        let value = prop::option::weighted(0.85, select(VALUES).prop_map(String::from));
        let header_row: Vec<_> = names.iter().map(|&name| Some(name.to_owned())).collect();
        // If every name needs quotes, no quoting can tell such a row from a repeated header.
        let can_equal_header = names.len() == 1 || names.iter().any(|it| ["k", "v"].contains(it));
        let header_row = if can_equal_header { header_row } else { vec![None; names.len()] };
        let row = prop_oneof![5 => vec(value, names.len()), 1 => Just(header_row)];
        let names: Vec<_> = names.into_iter().map(String::from).collect();
        vec(row, 1..6).prop_map(move |rows| Table { names: names.clone(), rows })
    })
}

impl Table {
    fn format_jsonl(&self) -> String {
        let format_row = |row: &Vec<Option<String>>| {
            let pairs = self.names.iter().zip(row);
            let pairs = pairs.map(|(name, value)| {
                format!("{}:{}", Value::from(&**name), Value::from(value.clone()))
            });
            format!("{{{}}}\n", pairs.collect::<Vec<_>>().join(","))
        };
        self.rows.iter().map(format_row).collect()
    }

    /// Returns the table as TSV without quoting, if it can be written so.
    fn format_unquoted_tsv(&self) -> Option<String> {
        let mut lines = vec![self.names.clone()];
        lines.extend(
            self.rows
                .iter()
                .map(|row| row.iter().map(|it| it.clone().unwrap_or_default()).collect()),
        );
        let is_writable = |line: &Vec<String>| {
            line[0].starts_with(|first: char| first.is_alphanumeric() || first == '"')
                && line.iter().all(|value| !value.contains(['\t', '\n', '\r']))
        };
        let is_unambiguous =
            !lines[1..].contains(&self.names) && !self.names.concat().contains(' ');
        (is_unambiguous && lines.iter().all(is_writable))
            .then(|| lines.iter().map(|line| line.join("\t") + "\n").collect())
    }
}

/// Parses JSON Lines into a sorted list of rows.
fn parse_rows(text: &str, is_empty_text_null: bool) -> Vec<String> {
    let parse_row = |line: &str| {
        let mut row: Map<String, Value> = serde_json::from_str(line).unwrap();
        row.values_mut()
            .filter(|it| is_empty_text_null && **it == "")
            .for_each(|it| *it = Value::Null);
        Value::from(row).to_string()
    };
    let mut rows: Vec<_> = text.lines().map(parse_row).collect();
    rows.sort();
    rows
}

/// The input of a run.
struct RunInput {
    /// The arguments that name it.
    arguments: String,
    /// The format and the bytes of standard input.
    piped: Option<(&'static str, Vec<u8>)>,
}

impl RunInput {
    /// Runs `mr command` on this input and returns its standard output. If piped text is rejected
    /// as ambiguous, the run is repeated with the flags that state its dialect.
    fn run(&self, directory: &TestDirectory, command: &str, flags: &str) -> Vec<u8> {
        let arguments = format!("{command} {} {flags} --threads 1", self.arguments);
        let Some((format, bytes)) = &self.piped else { return directory.run_bytes(&arguments) };
        let run_piped = |dialect: &str| {
            let command = directory.command(&format!("{arguments} --format {format} {dialect}"));
            assert_cmd::Command::from_std(command).write_stdin(&**bytes).output().unwrap()
        };
        let mut output = run_piped("");
        if !output.status.success() && *format != "jsonl" {
            assert!(String::from_utf8_lossy(&output.stderr).contains(" --"), "{output:?}");
            let delimiter = if *format == "csv" { "," } else { "\t" };
            output = run_piped(&format!("--header --quote \" --delimiter `{delimiter}`"));
        }
        assert!(output.status.success(), "{:?}: {output:?}", String::from_utf8_lossy(bytes));
        output.stdout
    }
}

fn check_chain(table: &Table, chain: &[(&'static str, Transport)], starts_as_tsv: bool) {
    let directory = TestDirectory::new();
    let tsv = table.format_unquoted_tsv().filter(|_| starts_as_tsv);
    directory.write("in", tsv.clone().unwrap_or_else(|| table.format_jsonl()));
    let format = if tsv.is_some() { "tsv --delimiter `\t` --header --quote none" } else { "jsonl" };
    let mut input = RunInput { arguments: format!("in --format {format}"), piped: None };
    let mut trace = Vec::new();
    for (index, &(format, transport)) in chain.iter().enumerate() {
        let (flags, output) = (format!("--output-format {format}"), format!("out{index}"));
        let piped = match transport {
            Transport::Pipe => Some(input.run(&directory, "select", &flags)),
            Transport::SortedDirectory => {
                let key = &table.names[0];
                let command = if key.contains([',', '"']) {
                    "select".into()
                } else {
                    format!("sort `--key={key}`")
                };
                input.run(&directory, &command, &format!("{flags} -o {output}"));
                None
            }
            Transport::Directory | Transport::CatPipe => {
                input.run(&directory, "select", &format!("{flags} -o {output}"));
                let is_piped = matches!(transport, Transport::CatPipe);
                is_piped.then(|| directory.run_bytes(&format!("cat {output}")))
            }
        };
        trace.extend(piped.iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()));
        let arguments = if piped.is_some() { "-".into() } else { output };
        input = RunInput { arguments, piped: piped.map(|bytes| (format, bytes)) };
    }
    let actual =
        String::from_utf8(input.run(&directory, "select", "--output-format jsonl")).unwrap();
    // CSV and TSV have one empty field for both NULL and empty text.
    let is_empty_text_null = tsv.is_some() || chain.iter().any(|(format, _)| *format != "jsonl");
    let expected = parse_rows(&table.format_jsonl(), is_empty_text_null);
    assert_eq!(parse_rows(&actual, false), expected, "piped: {trace:?}");
}

#[test]
fn rows_that_a_reader_would_skip_or_alter_are_quoted() {
    for (jsonl, expected) in [
        (r#"{"city":"city","n":"n"}"#, "city,n\ncity,\"n\"\n"),
        (r###"{"# a":"##b","n":"1"}"###, "\"# a\",n\n\"##b\",1\n"),
        (r##"{"#CHROM":"#1","n":"1"}"##, "#CHROM,n\n#1,1\n"),
        (r#"{"k":"\ufeffa"," v":" b"}"#, "k,\" v\"\n\"\u{feff}a\", b\n"),
        (r#"{"a;b":"x;y"}"#, "\"a;b\"\nx;y\n"),
    ] {
        let directory = TestDirectory::with(&[("a.jsonl", jsonl), ("b.csv", expected)]);
        assert_eq!(directory.run("select a.jsonl --output-format csv"), expected);
        let actual = directory.run("select b.csv --header --output-format jsonl");
        assert_eq!(parse_rows(&actual, false), parse_rows(jsonl, false));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), max_shrink_iters: 30, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn values_survive_a_chain_of_runs(
        table in generate_table(),
        chain in vec((
            select(&["csv", "tsv", "tsv", "jsonl"][..]),
            select(&[Transport::Directory, Transport::SortedDirectory, Transport::Pipe, Transport::CatPipe][..]),
        ), 1..=3),
        starts_as_tsv in any::<bool>(),
    ) {
        check_chain(&table, &chain, starts_as_tsv);
    }
}
