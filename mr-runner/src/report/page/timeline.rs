//! A Gantt chart of the tasks, with one lane per worker.

use std::collections::BTreeMap;

use maud::{Html, html};

use crate::report::model::{Report, TaskReport};
use crate::report::skew::Skew;
use crate::report::units::{format_duration, format_quantity, format_size};

/// With more workers than this, several share a lane.
const MAX_LANES: usize = 64;
/// Adjacent tasks that are narrower than this fraction of the chart are merged into one bar.
const MIN_BAR_FRACTION: f64 = 0.005;
/// The CSS classes of bars: one per phase, and `hot` for a skewed reducer.
const CLASSES: [&str; 5] = ["sample", "map", "reduce", "regroup", "hot"];

/// One task, or consecutive short tasks.
#[derive(Clone, Copy)]
struct Bar<'a> {
    step: &'a str,
    phase: &'a str,
    class: &'static str,
    first_task: &'a TaskReport,
    task_count: u64,
    end: f64,
}

/// Renders the tasks that this run executed, which excludes resumed steps.
pub(super) fn render_chart(report: &Report) -> Html {
    let workers = group_bars_by_worker(report);
    if workers.is_empty() {
        return Html::default();
    }
    let iter_bars = || workers.iter().flat_map(|(_, bars)| bars);
    let total_seconds = iter_bars().map(|bar| bar.end).fold(report.seconds.max(1e-3), f64::max);
    let used_classes = CLASSES.into_iter().filter(|&it| iter_bars().any(|bar| bar.class == it));
    html! {
        p.legend {
            @for class in used_classes {
                span { i class=(class) {} (if class == "hot" { "lopsided reducer" } else { class }) }
            }
        }
        div.lanes.(if workers.len() > 16 { "thin" } else { "thick" }) {
            @for lane in workers.chunks(workers.len().div_ceil(MAX_LANES)) {
                (render_lane(lane, total_seconds))
            }
            div {}
            div.axis {
                @for fraction in [0.0, 0.25, 0.5, 0.75, 1.0] {
                    span { (format_duration(total_seconds * fraction)) }
                }
            }
        }
    }
}

/// Renders one lane for `workers`, which must not be empty.
fn render_lane(workers: &[(&str, Vec<Bar>)], total_seconds: f64) -> Html {
    let label = match (workers[0].0, workers.len() - 1) {
        (name, 0) => name.to_owned(),
        (name, other_count) => format!("{name} +{other_count}"),
    };
    let bars = workers.iter().flat_map(|(_, bars)| bars).copied().collect();
    let mut bars = merge_narrow_bars(bars, total_seconds * MIN_BAR_FRACTION);
    // Later bars are painted over earlier ones.
    bars.sort_by_key(|bar| bar.class == "hot");
    html! {
        div title=(label) { (label) }
        svg { @for bar in bars { (bar.render(total_seconds)) } }
    }
}

fn group_bars_by_worker(report: &Report) -> Vec<(&str, Vec<Bar<'_>>)> {
    // Shorter names first, so that "thread 2" comes before "thread 10".
    let mut workers = BTreeMap::<_, Vec<_>>::new();
    for step in report.steps.iter().filter(|step| !step.resumed) {
        let skewed_task = Skew::find_significant(step, report.threads).map(|skew| skew.largest);
        for phase in &step.phases {
            let class = CLASSES.into_iter().find(|class| *class == phase.name).unwrap_or("sample");
            for task in &phase.tasks {
                let is_hot = skewed_task.is_some_and(|largest| std::ptr::eq(largest, task));
                workers.entry((task.worker.len(), task.worker.as_str())).or_default().push(Bar {
                    step: &step.name,
                    phase: &phase.name,
                    class: if is_hot { "hot" } else { class },
                    first_task: task,
                    task_count: 1,
                    end: task.started + task.seconds,
                });
            }
        }
    }
    workers.into_iter().map(|((_, name), bars)| (name, bars)).collect()
}

fn merge_narrow_bars(mut bars: Vec<Bar>, min_seconds: f64) -> Vec<Bar> {
    bars.sort_by(|a, b| a.first_task.started.total_cmp(&b.first_task.started));
    bars.dedup_by(|next, previous| {
        let is_mergeable = (next.step, next.class) == (previous.step, previous.class)
            && next.first_task.seconds.max(previous.first_task.seconds) < min_seconds
            && next.first_task.started - previous.end < min_seconds;
        if is_mergeable {
            previous.task_count += 1;
            previous.end = previous.end.max(next.end);
        }
        is_mergeable
    });
    bars
}

impl Bar<'_> {
    fn render(&self, total_seconds: f64) -> Html {
        let Self { step, phase, class, first_task, task_count, end } = *self;
        let description = match task_count {
            1 => format!("{phase} {}, {}", first_task.index, format_size(first_task.bytes_in)),
            _ => format_quantity(task_count, &format!("short {phase} task")),
        };
        let seconds = end - first_task.started;
        let x = first_task.started / total_seconds * 100.0;
        let width = (seconds / total_seconds * 100.0).max(0.25);
        html! {
            rect class=(class) x=(format!("{x:.2}%")) width=(format!("{width:.2}%")) height="100%" {
                title { (step) ": " (description) ", " (format_duration(seconds)) }
            }
        }
    }
}
