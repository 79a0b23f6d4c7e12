//! Executors run tasks on threads of this process, or in workers that a scheduler starts.
//!
//! ```text
//! `cluster` -> `task_tracker` -> `worker_pool` <--- `mailbox` ---> `worker` -> `local`
//!                                     |                               ^
//!                                     +--> `scheduler` --> `script` --+
//! ```

pub(crate) mod arguments;
pub(crate) mod cluster;
mod combining_groups;
pub(crate) mod group_commit;
pub(crate) mod heartbeat;
pub(crate) mod local;
pub(crate) mod mailbox;
pub(crate) mod scheduler;
pub(crate) mod script;
pub(crate) mod speculation;
pub(crate) mod step;
pub(crate) mod task_group;
pub(crate) mod task_tracker;
pub(crate) mod worker;
pub(crate) mod worker_pool;
