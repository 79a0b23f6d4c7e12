//! Compares the example with a union-find in memory, on a corpus with long chains of similar texts.

use std::collections::HashMap;

use mr_runner::testing::Test;
use serde_json::{Value, json};
use twox_hash::XxHash3_64;

use super::{deduplicate, hash_bands};

const CHAIN_COUNT: usize = 12;
const CHAIN_LEN: usize = 40;
const WORD_COUNT: usize = 100;

/// Each text of a chain is the previous one shifted by three words, so its ends share no word. The
/// lines are shuffled, and have escapes, spaces and numbers that rewriting them would change.
fn generate_lines() -> Vec<String> {
    let create_line = |index: usize| {
        let (chain, first_word) = (index / CHAIN_LEN, index % CHAIN_LEN * 3);
        let words = (first_word..first_word + WORD_COUNT).map(|word| format!("w{chain}-{word}"));
        let text = json!(words.collect::<Vec<_>>().join("\n"));
        format!(r#"{{"chain": {chain}, "score": 1.50, "by": "\u00c5sa",  "text":{text}}}"#)
    };
    let mut lines: Vec<_> = (0..CHAIN_COUNT * CHAIN_LEN).map(create_line).collect();
    let short_texts = ["", " ", "one", "ONE", "two", "one two", "one two"];
    lines.extend(short_texts.map(|text| json!({ "text": text }).to_string()));
    lines.sort_by_key(|line| XxHash3_64::oneshot(line.as_bytes()));
    lines
}

fn find_root(parents: &[usize], mut index: usize) -> usize {
    while parents[index] != index {
        index = parents[index];
    }
    index
}

/// Returns the first line of each set of lines that common bands connect.
fn find_survivors(lines: &[String]) -> Vec<&str> {
    let mut parents: Vec<_> = (0..lines.len()).collect();
    let mut first_lines = HashMap::new();
    for (index, line) in lines.iter().enumerate() {
        let document: Value = serde_json::from_str(line).unwrap();
        for band in hash_bands(document["text"].as_str().unwrap()) {
            let other = *first_lines.entry(band).or_insert(index);
            let (a, b) = (find_root(&parents, index), find_root(&parents, other));
            parents[a.max(b)] = a.min(b);
        }
    }
    (0..lines.len()).filter(|&index| parents[index] == index).map(|it| &*lines[it]).collect()
}

#[test]
fn survivors_are_the_roots_of_a_union_find() -> mr_runner::Result {
    let lines = generate_lines();
    let expected = find_survivors(&lines);
    // One survivor for each chain, and "", "one", "two" and "one two".
    assert_eq!(expected.len(), CHAIN_COUNT + 4);

    let (first, second) = lines.split_at(100);
    let test = Test::new().file("a.jsonl", first.join("\n")).file("b.jsonl", second.join("\r\n"));
    for (split_size, reducer_count) in [(1 << 20, 1), (20_000, 3)] {
        let outcome = test.clone().configure(|options| {
            (options.split_size, options.reducers) = (Some(split_size), Some(reducer_count));
            options.write.format = None;
        });
        let (outcome, mut actual) = (outcome.run(deduplicate)?, Vec::new());
        mr_runner::cat(outcome.path(), &mut actual)?;
        assert_eq!(String::from_utf8(actual)?, expected.join("\n") + "\n");
    }
    Ok(())
}

#[test]
fn a_corpus_without_duplicates_is_unchanged() -> mr_runner::Result {
    let outcome = Test::new().file("a.jsonl", r#"{"text": "alone"}"#).run(deduplicate)?;
    assert_eq!(outcome.lines()?, ["alone"]);
    Ok(())
}
