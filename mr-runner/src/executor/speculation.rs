//! Decides which attempts are stragglers, and which workers have timed out.

use std::time::Duration;

/// A worker without a heartbeat for this long is unresponsive: it gets no assignment, its tasks are
/// speculated, and it does not count against `Options::workers`.
pub const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// By default, a worker without a heartbeat for this long is cancelled. One that sends heartbeats but
/// reads nothing for this long is stalled, and is not cancelled: it may be computing.
pub const DEFAULT_WORKER_TIMEOUT: Duration = Duration::from_secs(600);
/// An attempt is slow after this multiple of its expected duration, and [`MIN_SLOW_DURATION`].
const SLOW_FACTOR: f64 = 2.0;
const MIN_SLOW_DURATION: Duration = Duration::from_secs(10);
/// The minimum time without progress after which a first attempt is speculated.
const MIN_INACTIVE_DURATION: Duration = Duration::from_secs(30);
/// Maximum number of successive speculative attempts of a task whose workers all send heartbeats.
const MAX_GENERATION: usize = 2;

/// The time since a worker last showed each sign of activity.
#[derive(Clone, Copy, Default)]
pub struct Inactivity {
    pub since_heartbeat: Duration,
    /// Since the assignment at most. Zero for an idle worker.
    pub since_progress: Duration,
}

impl Inactivity {
    pub fn is_unresponsive(self) -> bool {
        self.since_heartbeat > UNRESPONSIVE_TIMEOUT
    }

    pub fn is_stalled(self) -> bool {
        self.since_progress > DEFAULT_WORKER_TIMEOUT
    }

    /// Returns why the worker must be cancelled under `Options::worker_timeout`, if it must.
    pub fn find_timeout(self, worker_timeout: Option<Duration>) -> Option<String> {
        let timeout = worker_timeout.unwrap_or(DEFAULT_WORKER_TIMEOUT);
        let seconds = timeout.as_secs();
        if self.since_heartbeat > timeout {
            return Some(format!("sent no heartbeat for {seconds} s"));
        }
        (worker_timeout.is_some() && self.since_progress > timeout)
            .then(|| format!("made no progress for {seconds} s"))
    }
}

/// A running attempt at a shard.
#[derive(Clone, Copy, Default)]
pub struct AttemptStatus {
    pub bytes: u64,
    pub elapsed: Duration,
    /// 0 for a regular attempt, 1 for a speculative attempt at one of those, and so on.
    pub generation: usize,
    pub inactivity: Inactivity,
}

/// The totals of a phase's successful attempts, which predict the duration of the others.
#[derive(Default)]
pub struct AttemptStatistics {
    count: u32,
    bytes: u64,
    duration: Duration,
}

impl AttemptStatistics {
    pub fn add_attempt(&mut self, bytes: u64, duration: Duration) {
        self.count += 1;
        self.bytes += bytes;
        self.duration += duration;
    }

    /// Returns why `attempt` is a straggler, if it is one.
    pub fn find_straggler_cause(&self, attempt: AttemptStatus) -> Option<&'static str> {
        let AttemptStatus { bytes, elapsed, generation, inactivity } = attempt;
        let mean_seconds = (self.duration / self.count.max(1)).as_secs_f64();
        let scaled_seconds = self.duration.as_secs_f64() * bytes as f64 / self.bytes.max(1) as f64;
        let exceeds = |actual: Duration, minimum: Duration, expected_seconds: f64| {
            actual > minimum && actual.as_secs_f64() > SLOW_FACTOR * expected_seconds
        };
        let is_inactive = exceeds(inactivity.since_progress, MIN_INACTIVE_DURATION, mean_seconds);
        let is_slow = exceeds(elapsed, MIN_SLOW_DURATION, mean_seconds.max(scaled_seconds));
        match generation {
            _ if inactivity.is_unresponsive() => Some("sends no heartbeat"),
            0 if is_inactive => Some("makes no progress"),
            0 if is_slow && self.count > 0 => Some("is slow"),
            1..MAX_GENERATION if inactivity.is_stalled() => Some("makes no progress"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_inactivity(heartbeat_seconds: u64, progress_seconds: u64) -> Inactivity {
        let [since_heartbeat, since_progress] =
            [heartbeat_seconds, progress_seconds].map(Duration::from_secs);
        Inactivity { since_heartbeat, since_progress }
    }

    #[test]
    fn by_default_only_a_worker_without_heartbeats_times_out() {
        let find_timeout = |heartbeat, progress, timeout: Option<u64>| {
            create_inactivity(heartbeat, progress).find_timeout(timeout.map(Duration::from_secs))
        };
        assert_eq!(find_timeout(1, 1_000_000, None), None);
        assert_eq!(find_timeout(600, 600, None), None);
        assert_eq!(find_timeout(601, 601, None).unwrap(), "sent no heartbeat for 600 s");
        assert_eq!(find_timeout(1, 61, Some(60)).unwrap(), "made no progress for 60 s");
        assert_eq!(find_timeout(601, 601, Some(3600)), None);
    }

    #[test]
    fn a_straggler_is_judged_against_the_finished_attempts() {
        let (no_peers, mut peers) = (AttemptStatistics::default(), AttemptStatistics::default());
        peers.add_attempt(100, Duration::from_secs(60));
        for (statistics, bytes, seconds, generation, (heartbeat, progress), expected) in [
            (&no_peers, 100, 9999, 0, (1, 1), None),
            (&no_peers, 100, 31, 0, (1, 31), Some("makes no progress")),
            (&no_peers, 100, 11, 5, (11, 11), Some("sends no heartbeat")),
            (&peers, 100, 120, 0, (1, 120), None),
            (&peers, 100, 121, 0, (1, 1), Some("is slow")),
            (&peers, 1, 120, 0, (1, 1), None),
            (&peers, 1000, 1200, 0, (1, 1), None),
            (&peers, 100, 600, 1, (1, 600), None),
            (&peers, 100, 601, 1, (1, 601), Some("makes no progress")),
            (&peers, 100, 9999, 2, (1, 9999), None),
        ] {
            let (elapsed, inactivity) =
                (Duration::from_secs(seconds), create_inactivity(heartbeat, progress));
            let attempt = AttemptStatus { bytes, elapsed, generation, inactivity };
            assert_eq!(statistics.find_straggler_cause(attempt), expected, "{bytes} {seconds}");
        }
    }
}
