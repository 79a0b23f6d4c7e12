//! The durable state of a run: its work directory, lease and commit records.

pub(crate) mod barrier;
pub(crate) mod cleanup;
pub(crate) mod commit_record;
pub(crate) mod journal;
pub(crate) mod lease;
pub(crate) mod phase;
pub(crate) mod released_step;
pub(crate) mod remote_directory;
pub(crate) mod step_outcome;
pub(crate) mod work_directory;
