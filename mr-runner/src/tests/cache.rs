//! Cached files and tables, through the job API.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mr_core::{Emit, Error, Mapper, Output, Reducer, Result, Values};

use super::TestEnvironment;
use crate::operators::cache::table::CachedTable;
use crate::task::job::Job;

#[derive(Clone)]
struct PairMapper;

impl Mapper for PairMapper {
    type In<'a> = (u32, &'a str);
    type Key<'a> = u32;
    type Value<'a> = (u32, &'a str);

    fn map(&mut self, (key, text): (u32, &str), out: &mut impl Emit<Self>) -> Result {
        out.emit(key, (key * 2, text))
    }
}

#[derive(Clone)]
struct LookupReducer<'t>(&'t CachedTable<'t, PairMapper>);

impl Reducer for LookupReducer<'_> {
    type Key<'a> = u32;
    type Value<'a> = (u32, &'a str);

    fn reduce(&mut self, key: u32, _: Values<Self>, out: &mut Output) -> Result {
        self.0.get(key)?.try_for_each(|value| out.write(&value?))
    }
}

#[test]
fn cached_table_preserves_value_order_and_reserves_memory() {
    let mut environment = TestEnvironment::new();
    (environment.options.split_size, environment.options.cache_dir) =
        (Some(8), Some(environment.get_path("cache")));
    let table = environment.write_file("table.csv", "k,v\n1,c\n2,x\n1,a\n1,b\n");
    let keys = environment.write_file("keys.csv", "k,v\n1,-\n3,-\n");
    environment
        .run(|run| {
            let (table, keys) = (run.input([&table])?, run.input([&keys])?);
            let table = run.cache_table("pairs", table, PairMapper)?;
            assert_eq!((table.keys(), table.first(2)?, table.first(3)?), (2, Some((4, "x")), None));
            assert_eq!(fs::read_dir(environment.get_path("cache"))?.count(), 1);
            Job::new(LookupReducer(&table)).map(keys, PairMapper).run(run)?;
            let free = run.free_memory();
            drop(table);
            // A cache line of keys and values, four slots, and the footer.
            assert_eq!(run.free_memory() - free, 64 + 4 * 8 + 40);
            Ok(())
        })
        .unwrap();
    assert_eq!(environment.read_lines(), ["2,c", "2,a", "2,b"]);
    assert_eq!(fs::read_dir(environment.get_path("cache")).unwrap().count(), 0);
}

#[test]
fn cached_directory_is_a_complete_snapshot() {
    let mut environment = TestEnvironment::new();
    (environment.options.output, environment.options.work_dirs) =
        (None, vec![environment.get_path("work")]);
    let script = environment.write_file("lib/run.sh", "one");
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    environment.write_file("lib/pkg/__init__.py", "");
    let result = environment.run(|run| {
        let (lib, file) =
            (run.cache_file("code", environment.get_path("lib"))?, run.cache_file("x", &script)?);
        fs::write(&script, "two")?;
        let expected = [(Path::new("pkg/__init__.py"), &b""[..]), (Path::new("run.sh"), b"one")];
        assert_eq!(lib.iter().collect::<Vec<_>>(), expected);
        assert_eq!((file.bytes(), file.path().ends_with("x")), (&b"one"[..], true));
        assert_eq!(lib.path().join("run.sh").metadata()?.permissions().mode() & 0o777, 0o500);
        assert!(run.cache_file("../x", &script).is_err());
        Ok(())
    });
    result.unwrap();
}

#[test]
fn resumed_run_reads_a_modified_cached_file() {
    let mut environment = TestEnvironment::new();
    environment.options.resume = true;
    let input = environment.write_file("in.csv", "k,v\n1,a\n");
    for text in ["old", "newer"] {
        let path = environment.write_file("side", text);
        let failed = environment.run(|run| {
            assert_eq!(run.cache_file("side", &path)?.bytes(), text.as_bytes());
            Job::map_only().map(run.input([&input])?, PairMapper).keep(run)?;
            Err(Error::new("stop"))
        });
        assert!(failed.unwrap_err().to_string().contains("`Options::resume`"));
    }
}

#[test]
fn cache_entry_larger_than_the_budget_is_rejected() {
    let mut environment = TestEnvironment::new();
    environment.options.memory = Some(24 << 20);
    let rows = (0..200).map(|key| format!("{key},{}\n", "x".repeat(50_000)));
    let path = environment.write_file("large.csv", "k,v\n".to_owned() + &rows.collect::<String>());
    let as_file = environment.run(|run| run.cache_file("large", &path).map(drop));
    let as_table =
        environment.run(|run| run.cache_table("large", run.input([&path])?, PairMapper).map(drop));
    for error in [as_file, as_table].map(|it| it.unwrap_err().to_string()) {
        assert!(
            error.contains("takes 9.5 MiB") && error.contains("raise `Options::memory`"),
            "{error}"
        );
    }
}

#[test]
fn side_outputs_are_not_reported_as_rows_or_counters() {
    let environment = TestEnvironment::new();
    let path = environment.write_file("table.csv", "k,v\n1,a\n");
    let report = environment.run(|run| {
        let table = run.cache_table("pairs", run.input([&path])?, PairMapper)?;
        run.write_result(["keys"], &[table.keys()])
    });
    let report = report.unwrap();
    assert_eq!(environment.read_lines(), ["keys", "1"]);
    assert_eq!(report.counters.iter().count(), 0);
    assert!(report.steps[0].phases.iter().flat_map(|it| &it.tasks).all(|task| task.rows == 0));
}
