use std::path::Path;

use mr_core::Error;

use super::*;
use crate::runtime::options::Options;

fn parse(line: &str) -> Result<Options, clap::Error> {
    let words = ["job", "in"].into_iter().chain(line.split(' '));
    let matches = build_command::<Inputs>().try_get_matches_from(words)?;
    Ok(Flags::from_arg_matches(&matches)?.into_options())
}

#[test]
fn flags_become_options() {
    let line = "--memory 1.5GiB --split-size 1 --max-file-size 2kb --work-dir a --work-dir b \
                --null NA --null -999 --null - -o out --overwrite";
    let options = parse(line).unwrap();
    assert_eq!((options.memory, options.split_size), (Some(3 << 29), Some(1)));
    assert_eq!(options.write.max_file_size, Some(2000));
    assert_eq!(options.work_dirs, ["a", "b"].map(Path::new));
    assert_eq!(options.read.nulls, ["NA", "-999", "-"]);
    assert!(options.overwrite && !options.resume);
    assert!(parse("--overwrite").unwrap().overwrite, "it applies to `run_to` without --output");
    for (text, byte) in [(r"\t", b'\t'), ("tab", b'\t'), ("\t", b'\t'), (";", b';')] {
        assert_eq!(parse(&format!("--delimiter {text}")).unwrap().read.delimiter, Some(byte));
    }
}

#[test]
fn invalid_values_are_usage_errors_with_a_cause() {
    for (line, cause) in [
        ("--threads 0", "1..=4096"),
        ("--memory lots", "such as"),
        ("--memory 99999999PiB", "too large"),
        ("--split-size 0", "at least 1 byte"),
        ("--delimiter é", "one ASCII character"),
        ("--delimiter \"", "cannot separate"),
        ("--compress rar", "gzip or zstd"),
        ("--resume", "--output"),
    ] {
        let error = parse(line).unwrap_err();
        assert_eq!(error.exit_code(), 2);
        assert!(error.to_string().contains(cause), "{line}: {error}");
    }
}

#[test]
fn help_shows_the_job_first_and_only_its_flags() {
    /// Counts words.
    #[derive(Args)]
    #[command(mut_args = Flags::for_lines)]
    struct Count {
        #[command(flatten)]
        inputs: Inputs,
        #[arg(long)]
        top: Option<u32>,
    }
    let help = build_command::<Count>().render_long_help().to_string();
    let sections = ["Counts words", "<INPUT>...", "--top", "Running:", "Reading:", "Writing:"];
    assert!(sections.map(|text| help.find(text).expect(text)).is_sorted(), "{help}");
    assert!(!help.contains("--pad-rows"), "{help}");
    assert!(help.contains("--where"), "it selects whole files by `path`: {help}");
    let help = build_command::<Inputs>().render_long_help().to_string();
    assert!(help.starts_with("Usage:") && help.contains("--pad-rows"), "{help}");
}

#[test]
fn exit_status_depends_on_the_error_kind() {
    assert_eq!(exit(Ok(())), ExitCode::SUCCESS);
    for (kind, status) in
        [(ErrorKind::BadRecord, 1), (ErrorKind::Usage, 2), (ErrorKind::Interrupted, 130)]
    {
        assert_eq!(exit(Err(Error::of(kind, "expected by a test"))), ExitCode::from(status));
    }
}
