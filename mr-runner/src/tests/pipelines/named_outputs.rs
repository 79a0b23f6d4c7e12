//! Named outputs with their own format and columns, published or kept.

use mr_core::format::get_output_format;
use mr_core::output::Compression;
use mr_core::{Error, Result};

use super::{TestEnvironment, assert_error_contains};
use crate::storage::manifest::Manifest;
use crate::{Job, Kept, NamedOutput, Reducer, Run, map_fn, reduce_fn};

const ROW_COUNT: u64 = 500;
const KEY_COUNT: u64 = 7;

fn create_environment() -> TestEnvironment {
    let mut environment = TestEnvironment::new();
    let rows: String = (0..ROW_COUNT).map(|n| format!("{};{n}\n", n % KEY_COUNT)).collect();
    environment.write_file("in.csv", format!("k;v\n{rows}"));
    (environment.options.split_size, environment.working_memory) = (Some(600), Some(4 << 10));
    environment.options.reducers = Some(3);
    environment
}

/// Sums by key. The mappers write odd values to `odd`, and the reducers write counts to `counts`.
fn create_job<'j>(
    environment: &TestEnvironment,
    run: &Run,
) -> Result<Job<'j, impl Reducer + use<>>> {
    let map = map_fn(|&(k, v): &(u64, u64), out| {
        if v % 2 == 1 {
            out.output().named("odd")?.write(&(v, format!("n{v}")))?;
        }
        out.emit(&k, v)
    });
    let reduce = reduce_fn(|k: &u64, values, out| {
        let values: Vec<u64> = values.collect();
        out.named("counts")?.write(&(k, values.len()))?;
        out.write(&(k, values.iter().sum::<u64>()))
    });
    let input = run.input(environment.get_path("in.csv"))?;
    Ok(Job::new(reduce).map(input, map).name("sums").columns(["k", "sum"]))
}

fn list_odd_values() -> impl Iterator<Item = u64> {
    (1..ROW_COUNT).step_by(2)
}

/// Formats each key with the count and the sum of its values.
fn format_groups(format: impl Fn(u64, usize, u64) -> String) -> impl Iterator<Item = String> {
    (0..KEY_COUNT).map(move |k| {
        let values = (k..ROW_COUNT).step_by(KEY_COUNT as usize);
        format(k, values.clone().count(), values.sum())
    })
}

#[test]
fn each_output_has_its_own_format_compression_and_columns() -> Result {
    for is_partitioned in [false, true] {
        let mut environment = create_environment();
        environment.options.write.compress = Some(Compression::Gzip);
        environment.options.write.partition_by.extend(is_partitioned.then(|| "k".into()));
        let declare = |name, format, columns: [&str; 2]| -> Result<_> {
            Ok(NamedOutput::new(name).output_format(get_output_format(format)?).columns(columns))
        };
        environment.run(|run| {
            let job = create_job(&environment, run)?
                .named_output("odd")
                .named_output(
                    declare("odd", "jsonl", ["v", "name"])?.compression(Compression::Zstd),
                )
                .named_output(declare("counts", "csv", ["k", "count"])?.compression(None))
                .named_output(declare("empty", "tsv", ["a", "b"])?)
                .named_output(NamedOutput::new("alike").columns(["a", "b"]));
            job.run(run).map(drop)
        })?;

        let odd = list_odd_values().map(|v| format!(r#"{{"v":{v},"name":"n{v}"}}"#));
        environment.assert_rows("out/odd", None, odd);
        let counts = format_groups(|k, count, _| format!("{k},{count}"));
        environment.assert_rows("out/counts", Some("k,count"), counts);
        environment.assert_rows("out/empty", Some("a\tb"), []);
        environment.assert_rows("out/alike", Some("a;b"), []);
        let (header, sums) = match is_partitioned {
            false => ("k;sum", Vec::from_iter(format_groups(|k, _, sum| format!("{k};{sum}")))),
            true => ("sum;k", Vec::from_iter(format_groups(|k, _, sum| format!("{sum};{k}")))),
        };
        environment.assert_rows("out", Some(header), sums);
        for name in ["odd/part-00000.jsonl.zst", "counts/part-00000.csv", "empty/part-00000.tsv.gz"]
        {
            assert!(environment.get_path("out").join(name).exists(), "{name}");
        }
        let manifest = Manifest::read(&environment.get_path("out"))?;
        assert_eq!(manifest.version, 2);
        assert_eq!(Vec::from_iter(manifest.named_formats.keys()), ["counts", "empty", "odd"]);
    }
    Ok(())
}

#[test]
fn outputs_of_one_format_have_no_named_formats() -> Result {
    let environment = create_environment();
    environment.run(|run| {
        let job = create_job(&environment, run)?.named_output("odd");
        job.named_output(String::from("counts")).run(run).map(drop)
    })?;
    assert!(Manifest::read(&environment.get_path("out"))?.named_formats.is_empty());
    environment.assert_rows("out/odd", None, list_odd_values().map(|v| format!("{v};n{v}")));
    Ok(())
}

#[test]
fn later_jobs_read_the_named_outputs_of_a_kept_job() -> Result {
    let mut environment = create_environment();
    let run_jobs = |environment: &TestEnvironment, result: Result| {
        environment.run(|run| {
            let odd = NamedOutput::new("odd").output_format(get_output_format("lines")?);
            let job = create_job(environment, run)?.named_output(odd.columns(["v", "name"]));
            let kept = job.named_output("counts").named_output("empty").keep(run)?;
            let (odd, counts) = (kept.named("odd")?, kept.named("counts")?);
            assert_eq!(kept.named("empty")?.read::<(u8, u8)>()?, []);
            let Kept { rows, counters: _ } = kept;
            let sums: Vec<(u64, u64)> = rows.read()?;
            assert_eq!(sums.iter().map(|it| it.1).sum::<u64>(), (0..ROW_COUNT).sum::<u64>());

            let names = map_fn(|(name,): &(String,), out| out.emit(name.as_str(), ()));
            let job = Job::map_only().map(odd.columns(["name"]), names);
            job.run_to(run, environment.get_path("names"))?;
            result?;
            let copy = map_fn(|row: &(u64, u64), out| out.emit(&row.0, row.1));
            Job::map_only().map(counts, copy).run(run).map(drop)
        })
    };
    assert_error_contains(run_jobs(&environment, Err(Error::new("stop"))), &["stop"]);
    environment.options.resume = true;
    let report = run_jobs(&environment, Ok(()))?;
    assert_eq!(Vec::from_iter(report.steps.iter().map(|it| it.resumed)), [true, true, false]);
    environment.assert_rows("names", None, list_odd_values().map(|v| format!("n{v}")));
    environment.assert_rows("out", None, format_groups(|k, count, _| format!("{k},{count}")));
    Ok(())
}

#[test]
fn an_undeclared_name_is_an_error_that_lists_the_declared_ones() {
    let environment = create_environment();
    let result = environment.run(|run| {
        let job = create_job(&environment, run)?.named_output("odd").named_output("counts");
        job.keep(run)?.named("even").map(drop)
    });
    assert_error_contains(result, &["job sums", r#"named "even""#, r#"are "odd", "counts""#]);
    let result = environment
        .run(|run| create_job(&environment, run)?.named_output("odd").keep(run).map(drop));
    assert_error_contains(result, &[r#"named "counts""#, r#"are "odd""#]);
}

#[test]
fn invalid_columns_of_a_named_output_fail_before_any_task() {
    let environment = create_environment();
    let result = environment.run(|run| {
        let output = NamedOutput::new("twice").output_format(get_output_format("jsonl")?);
        create_job(&environment, run)?.named_output(output.columns(["a", "a"])).run(run).map(drop)
    });
    assert_error_contains(result, &["output twice", "two output columns"]);
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_types_are_declared_or_widened_beside_text_outputs() -> Result {
    use mr_core::{Column, Row, Type};

    for (main_format, is_partitioned) in [("csv", false), ("parquet", false), ("jsonl", true)] {
        let mut environment = TestEnvironment::new();
        environment.options.write.format = Some(main_format.into());
        environment.options.write.partition_by.extend(is_partitioned.then(|| "k".into()));
        environment.options.split_size = Some(1 << 10);
        for (index, value) in ["1", "2", "2.5"].iter().enumerate() {
            let text = format!("v,k,pad\n{value},a,{:900}\n", "x");
            environment.write_file(&format!("in/{index}.csv"), text);
        }
        let declared = [Column::new("id", Type::Int(16)), Column::new("day", Type::Date)];
        environment.run(|run| {
            let copy = crate::signature!(Row => (), ()).map_fn(|row, out| {
                let out = out.output();
                out.named("inferred")?.row().copy(row, 0..1).end()?;
                out.named("text")?.row().copy(row, 0..1).end()?;
                out.named("declared")?.write(&(7, "2027-01-02"))?;
                out.row().copy(row, 0..2).end()
            });
            let parquet = get_output_format("parquet")?;
            let declare = |name| NamedOutput::new(name).output_format(parquet.clone());
            Job::map_only()
                .map(run.input(environment.get_path("in"))?, copy)
                .named_output(declare("inferred").compression(Compression::Zstd))
                .named_output(declare("declared").columns(declared.clone()))
                .named_output(declare("empty").columns(declared.clone()))
                .named_output(NamedOutput::new("text").output_format(get_output_format("csv")?))
                .run(run)
                .map(drop)
        })?;
        environment.assert_rows("out/text", Some("v"), ["1", "2", "2.5"].map(String::from));
        environment.assert_rows("out/declared", Some("id,day"), vec!["7,2027-01-02".into(); 3]);

        let (output, reader) = (environment.get_path("out"), TestEnvironment::new());
        reader.run(|run| {
            let mut inferred_types = Vec::new();
            for part in Manifest::read(&output)?.parts {
                let read_columns = || run.columns(&run.input(output.join(&part.file))?);
                match part.get_named_output() {
                    Some("declared" | "empty") => assert_eq!(read_columns()?, declared),
                    Some("inferred") => inferred_types.push(read_columns()?[0].data_type),
                    _ => {}
                }
            }
            inferred_types.dedup();
            assert_eq!(inferred_types.len(), 1, "{inferred_types:?}");
            let values: Vec<f64> = run.input(output.join("inferred"))?.read()?;
            assert_eq!(values, [1.0, 2.0, 2.5]);
            run.write_result(["n"], &[0])
        })?;
    }
    Ok(())
}
