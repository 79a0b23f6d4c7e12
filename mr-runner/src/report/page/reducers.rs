//! Bar charts of the bytes per reducer, with a line at the mean.

use maud::{Html, html};

use crate::report::model::{Report, StepReport, TaskReport};
use crate::report::skew::Skew;
use crate::report::units::{format_duration, format_percent, format_quantity, format_size};

const MAX_CHARTS: usize = 4;
const MAX_BARS: usize = 128;
/// The y coordinates of the tallest bar's top and of the baseline, in pixels.
const TOP_Y: f64 = 20.0;
const BASELINE_Y: f64 = 160.0;
const LABEL_Y: f64 = BASELINE_Y + 16.0;

/// Renders a chart for each of the steps with the largest reducers. Steps with one reducer are
/// skipped.
pub(super) fn render_charts(report: &Report) -> Html {
    let mut steps: Vec<_> =
        report.steps.iter().filter_map(|step| Some((step, Skew::measure(step)?))).collect();
    steps.retain(|(_, skew)| skew.tasks.len() > 1);
    steps.sort_by_key(|(_, skew)| std::cmp::Reverse(skew.largest.bytes_in));
    html! {
        @for (step, skew) in steps.iter().take(MAX_CHARTS) {
            (render_chart(step, skew, report.threads))
        }
        @if steps.len() > MAX_CHARTS {
            @let omitted = format_quantity((steps.len() - MAX_CHARTS) as u64, "more step");
            p.note { "Not shown: " (omitted) " with smaller reducers." }
        }
    }
}

fn render_chart(step: &StepReport, skew: &Skew, threads: usize) -> Html {
    let is_skewed = skew.is_significant(threads);
    let mean = skew.total_bytes / skew.tasks.len() as f64;
    // The axis extends to at least twice the mean, so that balanced reducers get half-height bars.
    let scale = (BASELINE_Y - TOP_Y) / (skew.largest.bytes_in as f64).max(2.0 * mean);
    // A bar for several reducers shows their maximum: a mean would hide the skew.
    let tasks_per_bar = skew.tasks.len().div_ceil(MAX_BARS);
    let chunks = skew.tasks.chunks(tasks_per_bar);
    let slot_width = 100.0 / chunks.len() as f64;
    let bars = chunks.filter_map(|tasks| tasks.iter().max_by_key(|task| task.bytes_in));

    let render_bar = |index: usize, task: &TaskReport| {
        let is_largest = std::ptr::eq(task, skew.largest);
        let is_hot = is_skewed && (is_largest || task.bytes_in as f64 > 2.0 * mean);
        let (width, height) = (slot_width * 0.8, (task.bytes_in as f64 * scale).max(1.0));
        let (x, y) = (slot_width * (index as f64 + 0.1), BASELINE_Y - height);
        html! {
            rect class=(if is_hot { "hot" } else { "reduce" })
                x=(format!("{x:.2}%")) y=(format!("{y:.1}"))
                width=(format!("{width:.2}%")) height=(format!("{height:.1}")) {
                title { (format_tooltip(task)) }
            }
            @if is_largest {
                @let (x, anchor) = if x < 50.0 { (x, "start") } else { (x + width, "end") };
                text.peak x=(format!("{x:.2}%")) y=(format!("{:.1}", y - 6.0)) text-anchor=(anchor) {
                    (format_size(task.bytes_in)) ", " (format_percent(skew.get_largest_fraction()))
                }
            }
        }
    };
    let mean_y = format!("{:.1}", BASELINE_Y - mean * scale);
    html! {
        h3 { (step.name) }
        @if is_skewed {
            p.warning { "Lopsided: " (maud::display(skew)) "." }
        } @else {
            p.note { "No skew that matters: " (maud::display(skew)) "." }
        }
        svg role="img" aria-label="Bytes per reducer" height=(LABEL_Y + 4.0) {
            @for (index, task) in bars.enumerate() { (render_bar(index, task)) }
            line.even x1="0" x2="100%" y1=(mean_y) y2=(mean_y) {}
            text y=(LABEL_Y) { "reducer 0" }
            text x="100%" y=(LABEL_Y) text-anchor="end" {
                (skew.tasks.last().map_or(0, |task| task.index))
            }
            text x="50%" y=(LABEL_Y) text-anchor="middle" {
                "dashed: an even share, " (format_size(mean as u64))
                @if tasks_per_bar > 1 { "; each bar is the largest of " (tasks_per_bar) " reducers" }
            }
        }
    }
}

fn format_tooltip(task: &TaskReport) -> String {
    let (bytes, records) = (format_size(task.bytes_in), format_quantity(task.records_in, "record"));
    format!("reducer {}: {bytes}, {records}, {}", task.index, format_duration(task.seconds))
}
