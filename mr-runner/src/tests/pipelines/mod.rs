//! Tests of runs with several steps or outputs.

#[cfg(feature = "parquet")]
mod combinations;
mod default_format;
mod named_outputs;
mod record_types;
mod several_results;

use mr_core::Result;

use super::TestEnvironment;

impl TestEnvironment {
    /// Returns the lines that `mr cat` prints for the directory `name`.
    fn read_table(&self, name: &str) -> Vec<String> {
        let mut text = Vec::new();
        crate::cat(&self.get_path(name), &mut text).unwrap();
        str::from_utf8(&text).unwrap().lines().map(String::from).collect()
    }

    /// Asserts that the table `name` has `header`, and the `expected` rows in any order.
    #[track_caller]
    fn assert_rows(
        &self,
        name: &str,
        header: Option<&str>,
        expected: impl IntoIterator<Item = String>,
    ) {
        let (mut actual, mut expected) = (self.read_table(name), Vec::from_iter(expected));
        assert_eq!(header.map(|_| actual.remove(0)).as_deref(), header, "{name}");
        actual.sort();
        expected.sort();
        assert_eq!(actual, expected, "{name}");
    }
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T>, phrases: &[&str]) {
    let message = result.err().unwrap_or_else(|| panic!("no error with {phrases:?}")).to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "no {phrase:?} in: {message}");
    }
}
