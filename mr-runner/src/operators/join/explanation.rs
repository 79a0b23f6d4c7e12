//! Describes the strategy that a join has chosen.

use super::options::Strategy;
use super::planner::{JoinPlanner, RoutingPlan};
use super::{RawJoiner, format_input_name};
use crate::driver::Driver;
use crate::report::model::JoinReport;

/// Prints the choice under `Options::explain`, and returns it for the report.
pub fn explain_join(
    driver: &Driver,
    planner: &JoinPlanner<impl RawJoiner>,
    (configured, requested, strategy): (Strategy, Strategy, Strategy),
    routing: &RoutingPlan,
    shuffled: &[usize],
    merged_inputs: &[usize],
) -> JoinReport {
    let requested = match (configured, requested) {
        (_, Strategy::Auto) => None,
        (Strategy::Auto, Strategy::Repartition | Strategy::Replicated) => {
            Some("the first choice exceeded a memory limit".to_owned())
        }
        _ => Some("as asked".to_owned()),
    };
    let reason = requested.iter().chain(&planner.reasons).cloned().collect::<Vec<_>>().join("; ");
    driver.explainer.print_line(&format!("join: {strategy} ({reason})"));
    for input in 0..planner.samples.len() {
        let role = match shuffled.contains(&input) {
            false => "cached",
            true if strategy == Strategy::Replicated => "streamed",
            true if merged_inputs.contains(&input) => "merged",
            true => "shuffled",
        };
        driver.explainer.print_line(&format!(
            "  {}: {role}; {}",
            format_input_name(input),
            planner.describe_input(input)
        ));
    }
    for (_, grid, hot) in &routing.hot {
        let shard_counts: Vec<_> =
            grid.0[..planner.samples.len()].iter().map(u32::to_string).collect();
        driver.explainer.print_line(&format!(
            "  hot key {}: {:.1}% of left, {:.1}% of right; cut {}",
            crate::report::units::escape_control_characters(&hot.key),
            hot.left_share * 100.0,
            hot.right_share * 100.0,
            shard_counts.join(" x "),
        ));
    }
    let hot_keys = routing.hot.iter().map(|(.., hot)| hot.clone()).collect();
    JoinReport { strategy: strategy.to_string(), reason, hot_keys, ..JoinReport::default() }
}
