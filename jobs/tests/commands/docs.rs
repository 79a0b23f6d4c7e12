//! The word count that the docs show is the example that is compiled.

use std::fs;
use std::path::Path;

#[test]
fn every_copy_of_the_word_count_is_the_example() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let read = |file: &str| fs::read_to_string(root.join(file)).unwrap();
    let example = read("jobs/examples/wordcount.rs");
    let (_, code) = example.split_once("\n\n").unwrap();
    for file in ["README.md", "docs/tutorial.md", "mr-runner/src/lib.rs"] {
        assert!(read(file).replace("//! ", "").replace("//!", "").contains(code), "{file}");
    }
}
