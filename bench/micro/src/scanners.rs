//! Splitting text into rows, fields, words and integers.

use divan::counter::{BytesCount, ItemsCount};
use divan::{Bencher, black_box};
use mr_core::format::{Formats, MemoryFile, Request, Scan, Split};
use mr_core::{Batch, Shape};

use crate::data::{KeyKind, RECORD_COUNT, generate_rows, split_keys};

const COLUMNS: Shape = Shape::Named(&["user", "product", "page"]);

fn bench_scan(bencher: Bencher, file_name: &str, shape: Shape, text: &str) {
    let contents = MemoryFile::new(text);
    let (file, request) = (contents.describe(file_name), Request::new(shape));
    let mut batch = Batch::default();
    bencher.counter(BytesCount::of_str(text)).bench_local(|| {
        let mut scan = Scan::open(&contents, &Formats::default(), &file, &request).unwrap();
        scan.select(Split { start: 0, end: file.len, exact: true }).unwrap();
        let mut row_count = 0;
        while scan.read(&mut batch).unwrap() {
            row_count += batch.len();
        }
        assert_eq!(row_count, RECORD_COUNT);
    });
}

#[divan::bench(args = ["unquoted", "quoted"])]
fn csv(bencher: Bencher, style: &str) {
    let quote = if style == "quoted" { "\"" } else { "" };
    let rows =
        generate_rows(|user, product, page| format!("{user},{product},{quote}{page}{quote}"));
    bench_scan(bencher, "input.csv", COLUMNS, &format!("user,product,page\n{rows}"));
}

#[divan::bench]
fn json_lines(bencher: Bencher) {
    let rows = generate_rows(|user, product, page| {
        format!(r#"{{"user":"{user}","product":{product},"page":"{page}"}}"#)
    });
    bench_scan(bencher, "input.jsonl", COLUMNS, &rows);
}

#[divan::bench]
fn lines(bencher: Bencher) {
    let rows = generate_rows(|user, product, page| format!("{user} {product} {page}"));
    bench_scan(bencher, "input.txt", Shape::Line, &rows);
}

#[divan::bench]
fn words(bencher: Bencher) {
    let text = KeyKind::Word.generate_text();
    let lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    bencher.counter(BytesCount::new(text.len())).bench(|| {
        for &line in &lines {
            mr_core::words(line).for_each(|word| _ = black_box(word));
        }
    });
}

#[divan::bench]
fn parse_int(bencher: Bencher) {
    let text = KeyKind::Number.generate_text();
    let numbers = split_keys(&text);
    bencher
        .counter(ItemsCount::new(numbers.len()))
        .bench(|| numbers.iter().map(|number| mr_core::parse_int(number).unwrap()).sum::<i64>());
}
