//! Tuning suggestions that are derived from a report.

use mr_core::{Message, Setting, message};

use crate::report::model::{Report, StepReport};
use crate::report::skew::Skew;
use crate::report::units::{format_duration, format_percent, format_quantity, format_size};
use crate::sys::console::format_message;

/// Returns suggestions for the slowest step and for the worst skew. The list is never empty.
pub(super) fn list_advice(report: &Report) -> Vec<String> {
    let slowest = report.steps.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let rules = [check_map_straggler, check_merge_passes, check_small_reducers];
    let slowest_step_advice = slowest.into_iter().flat_map(|step| {
        let messages = rules.iter().filter_map(|rule| rule(report, step));
        messages.map(|text| message!("In {}, {}", step.name, text))
    });
    let mut advice: Vec<_> =
        check_skew(report).into_iter().chain(slowest_step_advice).map(format_message).collect();
    if advice.is_empty() {
        advice.push("Nothing stands out: no lopsided reducer and no extra merging.".into());
    }
    advice
}

fn check_skew(report: &Report) -> Option<Message> {
    let (step, skew) = Skew::find_worst(report)?;
    let suggestion = match report.join().as_ref().map(|join| join.strategy.as_str()) {
        Some("repartition") => message!(
            "Try {} skewed, which spreads each hot key over many reducers.",
            Setting::Using
        ),
        Some("salted") => message!("Try a larger {}, or {} skewed.", Setting::Salt, Setting::Using),
        Some("skewed") => {
            message!("If the sample missed a hot key, name it with {}.", Setting::Hot)
        }
        _ => "A few keys probably hold most values: add a combiner, or salt those keys and finish \
             them in a second step. More reducers will not split one key."
            .into(),
    };
    Some(message!("In {}, {skew}. {}", step.name, suggestion))
}

fn check_map_straggler(report: &Report, step: &StepReport) -> Option<Message> {
    let tasks = &step.phase("map")?.tasks;
    let longest = tasks.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let seconds_per_thread =
        tasks.iter().map(|task| task.seconds).sum::<f64>() / report.threads.max(1) as f64;
    (longest.seconds > (1.5 * seconds_per_thread).max(step.seconds / 4.0).max(1.0)).then(|| {
        message!(
            "map task {} ran for {} ({} of the step) while threads stood idle. A compressed file \
             is read by one task, so use several; otherwise try a smaller {}.",
            longest.index,
            format_duration(longest.seconds),
            format_percent(longest.seconds / step.seconds.max(longest.seconds)),
            Setting::SplitSize
        )
    })
}

fn check_merge_passes(report: &Report, step: &StepReport) -> Option<Message> {
    let tasks = step.sum_metric(|task| u64::from(task.merge_passes > 0));
    (tasks > 0).then(|| {
        message!(
            "{} had too many spills to merge at once, and wrote them again. Try a {} above \
             {}, or a higher limit on open files.",
            format_quantity(tasks, "task"),
            Setting::Memory,
            format_size(report.memory)
        )
    })
}

fn check_small_reducers(_: &Report, step: &StepReport) -> Option<Message> {
    let reducers = step.phase("reduce")?;
    let count = reducers.tasks.len() as u64;
    let mean = reducers.sum_metric(|task| task.bytes_in).checked_div(count)?;
    (count > 256 && mean < 1 << 20).then(|| {
        let (count, mean) = (format_quantity(count, "reducer"), format_size(mean));
        message!(
            "{count} got {mean} each on average. Fewer {} mean fewer small files.",
            Setting::Reducers
        )
    })
}
