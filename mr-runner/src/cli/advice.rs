//! Formats the options that an error names as command-line flags.

use mr_core::{Remedy, RemedyAction, Setting};

/// Formats `remedy` as `--memory`, `add --pad-rows` or `add --format jsonl`.
pub(super) fn format_as_flag(remedy: &Remedy) -> String {
    let flag = get_flag(remedy.setting);
    match &remedy.action {
        RemedyAction::Mention => flag,
        RemedyAction::Enable => format!("add {flag}"),
        RemedyAction::Set(value) if remedy.setting == Setting::TotalsRow => {
            format!("add {flag} {}", if value == "true" { "skip" } else { "keep" })
        }
        RemedyAction::Set(value) => {
            // A separate argument that starts with a hyphen would be parsed as a flag.
            let separator = if value.len() > 1 && value.starts_with('-') { '=' } else { ' ' };
            format!("add {flag}{separator}{}", quote_for_shell(value))
        }
    }
}

/// Returns the flag of `setting`: by default its name in kebab case.
fn get_flag(setting: Setting) -> String {
    match setting {
        Setting::Filter => "--where".into(),
        // A compiled job cannot change its record type, but its input can be rewritten.
        Setting::RecordType => "`mr select --columns NAME`".into(),
        Setting::Output => "-o".into(),
        _ => format!("{setting:?}").chars().fold("-".into(), |mut flag: String, letter| {
            flag.extend(letter.is_ascii_uppercase().then_some('-'));
            flag.push(letter.to_ascii_lowercase());
            flag
        }),
    }
}

/// Single-quotes `value` unless it is a plain word. `shlex` would print `'\'` as `"\\"`.
fn quote_for_shell(value: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "/.-_".contains(letter);
    match !value.is_empty() && value.chars().all(is_plain) {
        true => value.to_owned(),
        false => format!("'{}'", value.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command};

    use super::*;
    use crate::cli::Flags;

    #[test]
    fn every_setting_of_a_run_has_its_flag() {
        let help = Flags::augment_args(Command::new("job")).render_help().to_string();
        let words: Vec<_> = help.split([' ', ',', '\n']).collect();
        for &setting in Setting::ALL.iter().filter(|it| it.field_name().contains("Options::")) {
            assert!(words.contains(&&*get_flag(setting)), "{setting:?}");
        }
    }

    #[test]
    fn a_boolean_option_takes_the_keywords_of_its_flag() {
        let flags = ["true", "false"].map(|it| format_as_flag(&Setting::TotalsRow.set_to(it)));
        assert_eq!(flags, ["add --totals-row skip", "add --totals-row keep"]);
    }

    #[test]
    fn values_can_be_pasted_into_a_shell() {
        for (value, expected) in [
            ("NA", "add --null NA"),
            ("", "add --null ''"),
            ("-", "add --null -"),
            ("--", "add --null=--"),
            (r"\N", r"add --null '\N'"),
            ("it's", r"add --null 'it'\''s'"),
        ] {
            assert_eq!(format_as_flag(&Setting::Null.set_to(value)), expected);
        }
    }
}
