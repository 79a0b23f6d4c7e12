//! Keys, values, words and numbers, each compared with a simple oracle.

mod keys;
mod numbers;
mod timestamps;
mod values;
mod words;

use proptest::test_runner::{Config, RngSeed};

fn create_seeded_config() -> Config {
    Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn encode_key(key: &(impl serde::Serialize + ?Sized)) -> Vec<u8> {
    let mut bytes = mr_core::Buffer::default();
    mr_core::key::encode(key, &mut bytes).unwrap();
    bytes.to_vec()
}

fn encode_value(value: &impl serde::Serialize) -> Vec<u8> {
    let mut bytes = mr_core::Buffer::default();
    mr_core::value::encode(value, &mut bytes).unwrap();
    bytes.to_vec()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: mr_core::Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause), "{message:?} does not contain {cause:?}");
}

/// Types that need field names or types in their encoding.
mod self_describing {
    use serde::{Deserialize, Serialize};

    #[derive(Debug, Default, Serialize, Deserialize)]
    pub struct Skipping {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub note: Option<u8>,
    }

    #[derive(Debug, Default, Serialize, Deserialize)]
    pub struct Flattened {
        #[serde(flatten)]
        pub inner: Skipping,
    }

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    pub enum Untagged {
        Number(u8),
    }
}
