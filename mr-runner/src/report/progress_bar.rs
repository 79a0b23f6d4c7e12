//! The progress bar, a consumer of [`ProgressEvent`]s.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::progress::{ProgressEvent, ProgressEventKind};
use super::units::escape_control_characters;

const TEMPLATE_WITH_TOTAL: &str =
    "{prefix} [{wide_bar}] {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left";
const TEMPLATE_WITHOUT_TOTAL: &str = "{prefix}  {elapsed}";

/// A progress bar on standard error. It has no thread: events redraw it.
#[derive(Clone)]
pub(super) struct TerminalProgressBar(ProgressBar);

impl TerminalProgressBar {
    /// Creates a bar that is hidden until a phase starts.
    pub fn new() -> Self {
        Self(ProgressBar::hidden().with_finish(ProgressFinish::AndClear))
    }

    /// Whether standard error is a terminal that can show the bar.
    pub fn is_supported() -> bool {
        !ProgressDrawTarget::stderr().is_hidden()
    }

    pub fn draw_event(&self, event: &ProgressEvent) {
        let bar = &self.0;
        match event.kind {
            ProgressEventKind::PhaseStarted => {
                let has_total = event.total_bytes > 0;
                let template = if has_total { TEMPLATE_WITH_TOTAL } else { TEMPLATE_WITHOUT_TOTAL };
                let style =
                    ProgressStyle::with_template(template).expect("the templates are valid");
                bar.set_style(style.progress_chars("=> "));
                let label = format!("{}: {}", event.step_name, event.phase);
                bar.set_prefix(escape_control_characters(&label));
                bar.set_length(event.total_bytes);
                bar.reset();
                // The tasks of an earlier run do not count towards the rate.
                bar.update(|state| state.set_pos(event.completed_bytes));
                bar.reset_eta();
                bar.set_draw_target(ProgressDrawTarget::stderr_with_hz(10));
                bar.tick();
            }
            ProgressEventKind::Advanced => bar.set_position(event.completed_bytes),
            ProgressEventKind::PhaseEnded => {
                bar.finish_and_clear();
                bar.set_draw_target(ProgressDrawTarget::hidden());
            }
        }
    }

    /// Prints a line above the bar, even if standard error is not a terminal.
    pub fn print_line(&self, text: &str) {
        // A write error on standard error must not fail the run.
        let _ = self.0.suspend(|| writeln!(io::stderr(), "{text}"));
    }
}
