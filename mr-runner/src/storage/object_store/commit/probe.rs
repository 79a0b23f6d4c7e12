//! Verifies before a run's first task that its output is writable, and that conditions are enforced.

use std::io::{self, ErrorKind};
use std::path::Path;

use bytes::Bytes;
use futures_util::future;
use mr_core::{Error, IoContext, Result};
use object_store::{PutMode, UpdateVersion};

use super::requests::{delete_objects, put_object};
use crate::storage::object_store::error::TRANSIENT;
use crate::storage::object_store::runtime::block_on;
use crate::storage::object_store::url::ObjectUrl;

/// The name of the empty object. It is fixed, so that the next run removes that of a killed one.
pub const PROBE_FILE: &str = ".mr-probe";
/// Maximum number of times that the object is created. Concurrent runs may delete it in between.
const MAX_CREATION_COUNT: usize = 8;

/// Writes and deletes the object `probe`. Errors name `output`.
pub fn check_conditional_writes(probe: &Path, output: &Path) -> Result {
    let url = ObjectUrl::parse(probe).io_context("write to", output)?;
    block_on(put_object(&url, PutMode::Overwrite, Bytes::new())).io_context("write to", output)?;
    let (e_tag, version) = (Some(format!("\"{:032}\"", 0)), Some("1".into()));
    let is_enforced = block_on(future::try_join(
        is_condition_enforced(&url, PutMode::Create, MAX_CREATION_COUNT),
        is_condition_enforced(&url, PutMode::Update(UpdateVersion { e_tag, version }), 1),
    ));
    let deletion = block_on(delete_objects(&url.bucket, std::slice::from_ref(&url.key)));
    let cause = match is_enforced {
        Ok((true, true)) => return deletion.io_context("delete objects in", output),
        Ok(_) => "ignores them".to_owned(),
        Err(error) if error.kind() == TRANSIENT => {
            return Err(error).io_context("write to", output);
        }
        Err(error) => format!("rejects them ({error})"),
    };
    Err(Error::new(format_args!(
        "cannot publish {}: an atomic commit needs conditional writes (If-None-Match and \
         If-Match), and the store {cause}",
        output.display()
    )))
}

/// Whether any of `attempt_count` puts fails on the condition of `mode`.
async fn is_condition_enforced(
    url: &ObjectUrl,
    mode: PutMode,
    attempt_count: usize,
) -> io::Result<bool> {
    for _ in 0..attempt_count {
        match put_object(url, mode.clone(), Bytes::new()).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(true),
            result => result?,
        }
    }
    Ok(false)
}
