//! The summary that is printed at the end of a run.

use std::path::Path;

use super::model::{PublishedResult, Report};
use super::skew::Skew;
use super::units::{
    escape_control_characters, format_count, format_duration, format_quantity, format_size,
};

/// Maximum number of counters on one line. The report has all of them.
const MAX_COUNTERS: usize = 12;

/// Describes a finished run, without a final newline.
pub(crate) fn format_summary(report: &Report, output: Option<&Path>) -> String {
    let (records, bytes) = report.get_input_totals();
    let results = report.list_results().unwrap_or_else(|| {
        let path = output.map(|directory| directory.display().to_string());
        vec![PublishedResult { path, rows: report.count_rows() }]
    });
    let describe_result = |PublishedResult { path, rows }| {
        format_quantity(rows, "row") + &path.map_or_default(|path| format!(" to {path}"))
    };
    let mut lines = vec![format!(
        "Done in {}: read {} ({}), spilled {}, wrote {}",
        format_duration(report.seconds),
        format_quantity(records, "record"),
        format_size(bytes),
        format_size(report.sum_metric(|task| task.bytes_out)),
        Vec::from_iter(results.into_iter().map(describe_result)).join(", "),
    )];
    if report.steps.len() > 1 {
        let resumed = report.steps.iter().filter(|step| step.resumed).count();
        let resumed = if resumed > 0 { format!(", {resumed} resumed") } else { String::new() };
        lines.push(format!("  steps: {}{resumed}", report.steps.len()));
    }
    if let Some(join) = report.join() {
        let hot = format_quantity(join.hot_keys.len() as u64, "hot key");
        let hot = if join.hot_keys.is_empty() { String::new() } else { format!(", {hot}") };
        lines.push(format!("  strategy: {}{hot} ({})", join.strategy, join.reason));
    }
    if let count @ 1.. = report.sum_metric(|task| task.speculative.into()) {
        lines.push(format!("  speculative attempts: {}", format_quantity(count, "task")));
    }
    lines.extend(format_counter_lines(report));
    if let Some((step, skew)) = Skew::find_worst(report) {
        lines.push(format!("  lopsided: in {}, {skew}", step.name));
    }
    lines.iter().map(|line| escape_control_characters(line)).collect::<Vec<_>>().join("\n")
}

/// Formats one line each for the `input.*` counters, the `join.*` counters and all others.
fn format_counter_lines(report: &Report) -> impl Iterator<Item = String> {
    let mut groups = ["input", "join", "counters"].map(|label| (label, Vec::new()));
    for (name, amount) in report.counters.iter() {
        let (group, name) = match name.split_once('.') {
            Some(("input" | "join", _)) if amount == 0 => continue,
            Some(("input", rest)) => (0, rest.replace(['.', '_'], " ")),
            Some(("join", rest)) => (1, rest.replace(['.', '_'], " ")),
            _ => (2, name.to_owned()),
        };
        groups[group].1.push(format!("{name} {}", format_count(amount)));
    }
    groups.into_iter().filter(|(_, items)| !items.is_empty()).map(|(label, mut items)| {
        if items.len() > MAX_COUNTERS {
            let omitted_count = items.drain(MAX_COUNTERS..).count();
            items.push(format!("and {omitted_count} more"));
        }
        format!("  {label}: {}", items.join("; "))
    })
}
