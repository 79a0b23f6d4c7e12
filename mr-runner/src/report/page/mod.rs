//! Renders a report as one HTML page that needs no script and no other file.
//!
//! `maud` escapes all interpolated text.

pub(crate) mod advice;
pub(crate) mod reducers;
pub(crate) mod timeline;

use maud::{DOCTYPE, Html, html};

use super::model::{JoinReport, Report};
use super::units::{
    escape_control_characters, format_count, format_duration, format_percent, format_quantity,
    format_size,
};

/// Maximum number of rows in a table. `_report.json` has all of them.
const MAX_ROWS: usize = 200;

impl Report {
    /// Renders the run as one self-contained HTML page.
    pub fn to_html(&self) -> String {
        let title = format!("Report of {}", self.steps.last().map_or("run", |step| &step.name));
        // The templates contain no control characters, so this changes only the user's text.
        let body = escape_control_characters(&render_body(self, &title).into_string());
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (escape_control_characters(&title)) }
                    style { (Html::from_already_escaped_const(include_str!("style.css"))) }
                }
                body { (Html::from_already_escaped(body)) }
            }
        };
        page.into_string() + "\n"
    }
}

fn render_body(report: &Report, title: &str) -> Html {
    let arguments = report.command.iter().map(String::as_str);
    // NUL is the only input that fails to quote.
    let command_line = shlex::Quoter::new().allow_nul(true).join(arguments).unwrap_or_default();
    let advice = html! { ul { @for text in advice::list_advice(report) { li { (text) } } } };
    let counters =
        report.counters.iter().map(|(name, amount)| [name.to_owned(), format_count(amount)]);
    let sections = [
        ("What to try next", advice),
        ("Bytes per reducer", reducers::render_charts(report)),
        ("Timeline", timeline::render_chart(report)),
        ("Join", report.join().map_or_default(|join| render_join(&join))),
        ("Steps", render_steps(report)),
        ("Counters", render_table(["Counter", "Count"], counters)),
        ("Notes", render_notes(report)),
    ];
    html! {
        h1 { (title) }
        code { (command_line) }
        (render_totals(report))
        @for (heading, content) in sections {
            @if !content.clone().into_string().is_empty() {
                section { h2 { (heading) } (content) }
            }
        }
    }
}

fn render_totals(report: &Report) -> Html {
    let (records, bytes) = report.get_input_totals();
    let threads = format_quantity(report.threads as u64, "thread");
    let tiles = [
        (format_duration(report.seconds), format!("on {threads}")),
        (format_size(bytes), format!("read, in {}", format_quantity(records, "record"))),
        (format_size(report.sum_metric(|task| task.bytes_out)), "spilled".to_owned()),
        (format_count(report.count_rows()), "rows written".to_owned()),
        (format_size(report.memory), "memory budget".to_owned()),
    ];
    html! { div.totals { @for (value, label) in tiles { div { b { (value) } (label) } } } }
}

fn render_steps(report: &Report) -> Html {
    let rows = report.steps.iter().map(|step| {
        let (records, bytes) = step.get_input_totals();
        let count_tasks = |name| step.phase(name).map_or(0, |phase| phase.tasks.len() as u64);
        [
            step.name.clone(),
            if step.resumed { "resumed".to_owned() } else { format_duration(step.seconds) },
            format_count(count_tasks("map")),
            format_count(count_tasks("reduce")),
            format_size(bytes),
            format_count(records),
            format_count(step.sum_metric(|task| task.records_out)),
            format_size(step.sum_metric(|task| task.bytes_out)),
            format_count(step.count_rows()),
        ]
    });
    let headers =
        ["Step", "Time", "Mappers", "Reducers", "Read", "Records", "Shuffled", "Spilled", "Rows"];
    render_table(headers, rows)
}

fn render_join(join: &JoinReport) -> Html {
    let rows = join.hot_keys.iter().map(|hot| {
        let grid = format!("{} × {}", hot.grid.0, hot.grid.1);
        [hot.key.clone(), format_percent(hot.left_share), format_percent(hot.right_share), grid]
    });
    html! {
        p { b { (join.strategy) } ": " (join.reason) }
        (render_table(["Hot key", "Of left rows", "Of right rows", "Reducers"], rows))
        @if join.left_null_share > 0.0 || join.right_null_share > 0.0 {
            p.note {
                "NULL keys match nothing: " (format_percent(join.left_null_share)) " of left rows, "
                (format_percent(join.right_null_share)) " of right rows."
            }
        }
    }
}

/// Renders the notes that have no section of their own.
fn render_notes(report: &Report) -> Html {
    html! {
        @for (name, note) in &report.notes {
            @if name != "join" || report.join().is_none() {
                h3 { (name) }
                code { (note.to_string()) }
            }
        }
    }
}

/// Renders up to [`MAX_ROWS`] rows as a table, or nothing if there is no row.
fn render_table<const N: usize>(
    headers: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> Html {
    let shown_rows: Vec<_> = rows.by_ref().take(MAX_ROWS).collect();
    let omitted_count = rows.count();
    html! {
        @if !shown_rows.is_empty() {
            div.scroll {
                table {
                    tr { @for header in headers { th { (header) } } }
                    @for row in shown_rows { tr { @for cell in row { td { (cell) } } } }
                }
            }
        }
        @if omitted_count > 0 { p.note { (omitted_count) " more are in _report.json." } }
    }
}
