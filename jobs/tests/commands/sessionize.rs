//! `mr sessionize`.

use crate::sales::{format_city, generate_sales, run_under_every_plan};
use crate::support::{TestDirectory, sort_lines};

/// The `start,end,count` of each session of one user with events at these times.
fn compute_sessions(times: &[&str], flags: &str) -> Vec<String> {
    let rows: String = times.iter().map(|time| format!("u,{time}\n")).collect();
    let directory = TestDirectory::with(&[("a.csv", &format!("user,t\n{rows}"))]);
    let result = directory.run(&format!("sessionize a.csv --by user --time t {flags}"));
    result.lines().skip(1).map(|line| line["u,".len()..].to_owned()).collect()
}

#[test]
fn sessions_match_the_oracle() {
    let mut events: Vec<_> = generate_sales().iter().map(|sale| (sale.city, sale.time)).collect();
    events.sort();
    let mut expected = String::from("city,start,end,count\n");
    for session in events.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= 100) {
        let ((city, start), (_, end)) = (session[0], session[session.len() - 1]);
        expected += &format!("{},{start},{end},{}\n", format_city(city), session.len());
    }
    run_under_every_plan("sessionize --by city --time time --gap 100", |result, plan| {
        assert_eq!(sort_lines(result), sort_lines(&expected), "{plan}");
    });
}

#[test]
fn only_a_gap_above_the_limit_opens_a_session() {
    assert_eq!(
        compute_sessions(&["21", "0", "-10", "10", "10"], "--gap 10"),
        ["-10,10,4", "21,21,1"]
    );
    assert_eq!(compute_sessions(&["5", "5", "6"], "--gap 0"), ["5,5,2", "6,6,1"]);
}

#[test]
fn fractions_are_exact_and_keep_their_text() {
    let times = ["1700000000.40", "1700000000.1", "1700000000.700000001", "1700000001"];
    let expected = ["1700000000.1,1700000000.40,2", "1700000000.700000001,1700000001,2"];
    assert_eq!(compute_sessions(&times, "--gap 0.3"), expected);
    assert_eq!(compute_sessions(&["-0.5", "-1.25", "0.25"], "--gap 0.75"), ["-1.25,0.25,3"]);
}

#[test]
fn iso_times_are_instants_in_any_zone() {
    let times = [
        "2026-03-02T01:10:00+01:00",
        "2026-03-01T23:50:00Z",
        "2026-03-01 23:55:00",
        "2026-03-01T19:40:00.001-05:00",
        "2026-03-03",
    ];
    let expected = [
        "2026-03-01T23:50:00Z,2026-03-02T01:10:00+01:00,3",
        "2026-03-01T19:40:00.001-05:00,2026-03-01T19:40:00.001-05:00,1",
        "2026-03-03,2026-03-03,1",
    ];
    assert_eq!(compute_sessions(&times, "--gap 1800"), expected);
}

#[test]
fn other_times_need_their_format() {
    let millis = compute_sessions(
        &["1700000001000", "1700000000000", "1700000002001"],
        "--gap 1 --time-format epoch-ms",
    );
    assert_eq!(millis, ["1700000000000,1700000001000,2", "1700000002001,1700000002001,1"]);
    let days = compute_sessions(
        &["01/02/2026 00:00", "31/01/2026 23:59"],
        "--gap 60 --time-format `%d/%m/%Y %H:%M`",
    );
    assert_eq!(days, ["31/01/2026 23:59,01/02/2026 00:00,2"]);
    let dates =
        compute_sessions(&["01.02.2026", "31.01.2026"], "--gap 86400 --time-format %d.%m.%Y");
    assert_eq!(dates, ["31.01.2026,01.02.2026,2"]);
    let zoned = ["01/Mar/2026:10:00:00 +0200", "01/Mar/2026:08:00:01 +0000"];
    assert_eq!(
        compute_sessions(&zoned, "--gap 1 --time-format `%d/%b/%Y:%H:%M:%S %z`"),
        [zoned.join(",") + ",2"]
    );
}

#[test]
fn an_ambiguous_time_is_refused_with_its_position() {
    for (time, hint) in [
        ("01/02/2026", "--time-format"),
        ("1700000000000", "epoch-ms"),
        ("2026-02-30T00:00:00Z", "not a time"),
        ("", "no time"),
    ] {
        let directory = TestDirectory::with(&[("a.csv", &format!("user,t\nu,1\nu,{time}\n"))]);
        directory.assert_fails(
            "sessionize a.csv --by user --time t --gap 1",
            &["a.csv", "line 3", r#"column "t""#, hint],
        );
    }
}

#[test]
fn json_times_keep_their_kind() {
    for time in ["5", "5.5", "\"5\"", "\"2026-03-01T00:00:00Z\""] {
        let directory =
            TestDirectory::with(&[("a.jsonl", &format!("{{\"user\":\"u\",\"t\":{time}}}\n"))]);
        let result = directory.run("sessionize a.jsonl --by user --time t --gap 1");
        assert_eq!(
            result,
            format!("{{\"user\":\"u\",\"start\":{time},\"end\":{time},\"count\":1}}\n")
        );
    }
}

#[test]
fn no_events_give_a_header() {
    let directory = TestDirectory::with(&[("a.csv", "a,b,t\n")]);
    assert_eq!(
        directory.run("sessionize a.csv --by b --by a --time t --gap 1"),
        "b,a,start,end,count\n"
    );
}

#[test]
fn a_time_is_parsed_correctly_or_refused() {
    let (fine, zoned) = ("1798761610.123456789012", "2027-01-01T00:00:00[Europe/Oslo]");
    let directory = TestDirectory::with(&[("a.csv", &format!("u,t,z\na,{fine},{zoned}\n"))]);
    let command = "sessionize a.csv --by u --gap 1 --time";
    assert_eq!(
        directory.run(&format!("{command} t")),
        format!("u,start,end,count\na,{fine},{fine},1\n")
    );
    directory.assert_fails(&format!("{command} z"), &["line 2", "needs its offset"]);
    assert!(directory.stderr(2, &format!("{command} t --time-format YYYY-MM-DD")).contains("%d"));
}

#[test]
fn numbers_that_may_be_dates_need_their_format() {
    // Each pair is less than a day apart as seconds, or more than two days apart as dates.
    for (times, format) in [
        (["20270102", "20270105"], "%Y%m%d"),
        (["13012027", "16012027"], "%d%m%Y"),
        (["270102", "270105"], "%y%m%d"),
        (["202701", "202702"], "%Y%m"),
        (["2027010210", "2027010510"], "%Y%m%d%H"),
        (["2701021030", "2701051030"], "%y%m%d%H%M"),
        (["202701021030", "202701051030"], "%Y%m%d%H%M"),
        (["20270102103000", "20270105103000"], "%Y%m%d%H%M%S"),
        (["46389.4375", "46392"], "spreadsheet"),
        (["1798885800000", "1799145000000"], "epoch-ms"),
        (["1798885800000000", "1799145000000000"], "epoch-us"),
        (["1798885800000000000", "1799145000000000000"], "epoch-ns"),
    ] {
        let directory =
            TestDirectory::with(&[("a.csv", &format!("u,t\na,{}\n", times.join("\na,")))]);
        let command = "sessionize a.csv --by u --time t --gap 86400";
        directory.assert_fails(command, &["a.csv, line 2", "--time-format", format]);
        let expected = times.map(|time| format!("{time},{time},1"));
        assert_eq!(
            compute_sessions(&times, &format!("--gap 86400 --time-format {format}")),
            expected
        );
    }
    let seconds = compute_sessions(&["20270102", "20270105"], "--gap 3 --time-format epoch-s");
    assert_eq!(seconds, ["20270102,20270105,2"]);
    assert_eq!(compute_sessions(&["20270102", "20270100"], "--gap 2"), ["20270100,20270102,2"]);
    // 10:20 and 10:50.
    let serials = ["46389.4305555556", "46389.4513888888"];
    assert_eq!(compute_sessions(&serials, "--gap 1800 --time-format spreadsheet").len(), 1);
    assert_eq!(compute_sessions(&serials, "--gap 1799.999 --time-format spreadsheet").len(), 2);
}

#[test]
fn a_time_zone_is_applied_or_refused() {
    let one_instant = [
        "2027-01-02 10:00 America/New_York",
        "2027-01-03 00:00 Asia/Tokyo",
        "2027-01-02 10:00 EST",
        "2027-01-02 16:00 CET",
        "2027-01-02 15:00 UTC",
    ];
    for zone in ["%Q", "%Z"] {
        let flags = format!("--gap 0 --time-format `%F %R {zone}`");
        assert_eq!(compute_sessions(&one_instant, &flags).len(), 1);
    }
    for (time, cause) in [
        ("2027-01-02 10:00 IST", "IST"),
        ("2027-07-02 10:00 CET", "ambiguous"),
        ("2027-11-07 01:30 America/New_York", "ambiguous"),
    ] {
        let directory = TestDirectory::with(&[("a.csv", &format!("u,t\na,{time}\n"))]);
        let command = "sessionize a.csv --by u --time t --gap 1";
        directory.assert_fails(command, &["line 2", "--time-format"]);
        directory.assert_fails(&format!("{command} --time-format `%F %R %Q`"), &["line 2", cause]);
    }
}
