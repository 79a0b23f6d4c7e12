use std::path::Path;

use super::model::*;
use super::summary::format_summary;

const MIB: u64 = 1 << 20;

/// Creates the report of a join with 8 map tasks of 100 MiB and reducers of these sizes in bytes.
/// Every task runs at 100 MiB/s.
fn create_report(threads: usize, reducers: &[u64]) -> Report {
    let mut clocks = vec![0.0_f64; threads];
    let mut create_phase = |name: &str, sizes: &[u64]| {
        let tasks = sizes.iter().enumerate().map(|(index, &bytes_in)| {
            let worker = (0..threads).min_by(|&a, &b| clocks[a].total_cmp(&clocks[b])).unwrap();
            let (started, seconds) = (clocks[worker], bytes_in as f64 / (100 * MIB) as f64);
            clocks[worker] += seconds;
            let worker = format!("thread {worker}");
            let task =
                TaskReport { index, worker, started, seconds, bytes_in, ..Default::default() };
            match name {
                "map" => TaskReport { records_in: 1000, bytes_out: bytes_in / 2, ..task },
                _ => TaskReport { rows: 300, ..task },
            }
        });
        let tasks = tasks.collect();
        let barrier = clocks.iter().copied().fold(0.0, f64::max);
        clocks.fill(barrier);
        PhaseReport { name: name.into(), tasks }
    };
    let phases = vec![create_phase("map", &[100 * MIB; 8]), create_phase("reduce", reducers)];
    let seconds = clocks[0];
    let steps = vec![StepReport { name: "join".into(), seconds, phases, ..Default::default() }];
    let version = Report::VERSION;
    Report { version, seconds, threads, memory: 256 * MIB, steps, ..Default::default() }
}

fn add_join_note(report: &mut Report, strategy: &str, key: &str) {
    let hot = HotKey { key: key.into(), left_share: 0.7, right_share: 0.001, grid: (4, 1) };
    let (strategy, reason) = (strategy.into(), format!("{key} is hot"));
    let join = JoinReport { strategy, reason, hot_keys: vec![hot], ..Default::default() };
    report.notes.insert("join".into(), serde_json::to_value(join).unwrap());
}

#[test]
fn summary_lists_totals_counters_and_skew() {
    let mut report = create_report(2, &[20 * MIB, 340 * MIB, 20 * MIB, 20 * MIB]);
    for (name, amount) in [("input.blank_rows", 1200), ("input.title_rows", 0), ("my\x1b[2J", 3)] {
        report.counters.add(name, amount);
    }
    let expected = "\
Done in 7.4 s: read 8,000 records (800.0 MiB), spilled 400.0 MiB, wrote 1,200 rows to out
  input: blank rows 1,200
  counters: my\\u{1b}[2J 3
  lopsided: in join, reducer 1 got 85% of the shuffle (340.0 MiB, 3.4 s); an even share among 4 is 25%";
    assert_eq!(format_summary(&report, Some(Path::new("out"))), expected);
}

#[test]
fn summary_reports_only_significant_skew() {
    let reports_skew = |threads, sizes: &[u64]| {
        format_summary(&create_report(threads, sizes), None).contains("lopsided")
    };
    let one_of_many = [&[10 * MIB], &[MIB; 99][..]].concat();
    assert!(reports_skew(2, &[9 * MIB, MIB]));
    assert!(reports_skew(32, &one_of_many));
    assert!(!reports_skew(2, &one_of_many));
    assert!(!reports_skew(2, &[9000, 10]));
    assert!(!reports_skew(2, &[9 * MIB]));
    assert!(!reports_skew(2, &[9 * MIB, 8 * MIB, 7 * MIB]));
}

#[test]
fn page_gives_skew_advice_only_for_skew() {
    let mut skewed = create_report(2, &[90 * MIB, MIB, MIB]);
    add_join_note(&mut skewed, "repartition", "7");
    let (skewed, balanced) = (skewed.to_html(), create_report(2, &[30 * MIB; 3]).to_html());
    assert!(skewed.contains("Try `Join::using` skewed") && skewed.contains(r#"<rect class="hot""#));
    assert!(balanced.contains("Nothing stands out") && !balanced.contains(r#"<rect class="hot""#));
    assert!(!create_report(2, &[30 * MIB]).to_html().contains("Bytes per reducer"));
}

#[test]
fn page_escapes_user_text() {
    let text = "\"><zz>&\x1b";
    let mut report = create_report(2, &[90 * MIB, MIB]);
    add_join_note(&mut report, text, text);
    report.command = vec![text.into()];
    report.counters.add(text, 1);
    report.notes.insert(text.into(), text.into());
    let step = &mut report.steps[0];
    step.name = text.into();
    step.phases[0].name = text.into();
    step.phases[0].tasks[0].worker = text.into();
    let page = report.to_html();
    assert!(!page.contains("<zz") && !page.contains('\x1b'));
    assert!(page.contains(r"<td>&quot;&gt;&lt;zz&gt;&amp;\u{1b}</td>"));
}

#[test]
fn page_for_many_tasks_is_small_and_shows_skew() {
    let mut sizes = vec![MIB; 10_000];
    sizes[7777] = 4000 * MIB;
    let page = create_report(8, &sizes).to_html();
    assert!(page.len() < 100_000, "{}", page.len());
    assert!(page.contains("<title>reducer 7777: 3.9 GiB"));
}

#[test]
fn report_round_trips_unless_corrupt_or_newer() {
    let directory = tempfile::tempdir().unwrap();
    let read = |json: &str| {
        std::fs::write(directory.path().join(Report::FILE_NAME), json).unwrap();
        Report::read(directory.path())
            .map(|report| report.to_html())
            .map_err(|error| error.to_string())
    };
    for report in
        [create_report(1, &[]), create_report(2, &[0, 0]), create_report(2, &[u64::MAX, u64::MAX])]
    {
        assert_eq!(read(&serde_json::to_string(&report).unwrap()), Ok(report.to_html()));
    }
    assert!(read("{\"version\": 3}").unwrap_err().contains("has version 3"));
    assert!(read("{\"vers").unwrap_err().contains("_report.json is not a run's report"));
}
