//! The values of `--cmdenv` and `--executor-args` reach workers, and nothing stored or printed.

use crate::support::{TestDirectory, assert_mentions};

const SECRET: &str = "s3cr3t-value";

#[track_caller]
fn assert_no_secret(text: &str) {
    assert!(!text.contains(SECRET), "{text}");
}

#[test]
fn reports_plans_and_errors_hold_no_secret() {
    let directory = TestDirectory::with(&[("in.txt", "a\n")]);
    for flag in [format!("--cmdenv TOKEN={SECRET}"), format!("--cmdenv=TOKEN={SECRET}")] {
        let job = format!("stream in.txt {flag} -o out --overwrite --mapper");
        assert_no_secret(&directory.run(&format!("{job} cat --explain")));
        assert_no_secret(&directory.stderr(0, &format!("{job} `cat # {SECRET}`")));
        assert_no_secret(&directory.read("out/_report.json"));
        assert_no_secret(&directory.run("report out"));
        let error = directory.stderr(1, &format!("{job} `echo token $TOKEN >&2; exit 3`"));
        assert_mentions(&error, &["token ***"]);
        assert_no_secret(&error);
    }
    for flag in [format!("--cmdenv {SECRET}"), format!("--executor-args '{SECRET}")] {
        assert_no_secret(&directory.stderr(2, &format!("stream in.txt --mapper cat {flag}")));
    }
}

#[test]
fn a_version_1_report_is_shown_without_its_secrets() {
    let report = serde_json::json!({
        "version": 1, "seconds": 1, "threads": 1, "memory": 1,
        "steps": [], "counters": {}, "notes": {},
        "command": ["mr", "--cmdenv", format!("A={SECRET}"), format!("--cmdenv=B={SECRET}"),
                    "--executor-args", format!("--token {SECRET}"), "in.txt"],
    });
    let page = TestDirectory::with(&[("out/_report.json", &report.to_string())]).run("report out");
    assert_no_secret(&page);
    assert_mentions(&page, &["--cmdenv", "in.txt"]);
}

#[test]
fn workers_get_secrets_from_the_environment_or_standard_input_and_not_from_files() {
    for start_worker in [r#""$@" </dev/null"#, r#"env -i PATH="$PATH" "$@""#] {
        // The search skips the copy of the binary, and the rows, which hold the secret here.
        let launcher = format!(
            "echo \"started with $1\"; shift; {start_worker}\n\
             grep -rl --exclude=mr --exclude=*.part-* {SECRET} .out.mr-work >>leaks"
        );
        let directory = TestDirectory::with(&[("in.txt", "a\n"), ("launch", &launcher)]);
        let value = format!("{SECRET} 'b' \"$c\" \\\nd");
        directory.run(&format!(
            "stream in.txt --mapper `printenv TOKEN` --reducer NONE --cmdenv `TOKEN={value}` \
             -o out --executor command --executor-args `sh launch --password={SECRET}`"
        ));
        assert_eq!(directory.run("cat out").replace('\t', ""), format!("{value}\n"));
        assert_eq!(directory.read("leaks"), "");
        assert_no_secret(&directory.read("out/_report.json"));
    }
}

#[test]
fn a_failing_launcher_is_quoted_without_secrets() {
    let directory = TestDirectory::with(&[("in.txt", "a\n")]);
    let job = "--executor command --executor-args `sh launch --token";
    directory.write("launch", r#"echo "rejected $2"; exit 1"#);
    let error = directory.stderr(1, &format!("wordcount in.txt {job} {SECRET}`"));
    assert_mentions(&error, &["rejected ***"]);
    assert_no_secret(&error);

    directory.write("launch", r#"shift 2; env -i "$@" </dev/null"#);
    let job = format!("stream in.txt --mapper cat --cmdenv A={SECRET} {job} x`");
    directory.assert_fails(&job, &["MR_SECRET_ARGUMENTS", "must forward"]);
}

#[test]
fn a_counter_name_holds_no_secret() {
    let directory = TestDirectory::with(&[("in.txt", "a\n")]);
    let mapper = "`echo reporter:counter:login,$TOKEN,1 >&2`";
    let job = format!("stream in.txt --cmdenv TOKEN={SECRET} -o out --mapper {mapper}");
    assert_no_secret(&directory.stderr(0, &job));
    assert_mentions(&directory.read("out/_report.json"), &["login.***"]);
}

#[test]
fn a_short_value_is_masked_in_a_programs_text_and_not_in_mrs_own() {
    let directory = TestDirectory::with(&[("in.txt", "a\n")]);
    let mapper = "`echo pin $PIN of 72 >&2; echo reporter:status:at $PIN >&2; exit $PIN`";
    let error = directory.stderr(1, &format!("stream in.txt --cmdenv PIN=7 --mapper {mapper}"));
    assert_mentions(&error, &["pin *** of 72", "last status: at ***", "status: 7"]);
    assert!(!error.contains("pin 7") && !error.contains("at 7"), "{error}");
}

#[test]
fn a_secret_is_masked_where_a_long_line_is_split() {
    let directory = TestDirectory::with(&[("in.txt", "a\n")]);
    let mapper = "`printf '%4090s%s\\n' '' $TOKEN >&2; exit 1`";
    let error =
        directory.stderr(1, &format!("stream in.txt --cmdenv TOKEN={SECRET} --mapper {mapper}"));
    assert!(error.contains("***") && !error.contains(&SECRET[..6]), "{error}");
}
