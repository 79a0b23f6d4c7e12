//! The memory pool of a run, and reservations from it.

use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;
use mr_core::{Error, Message, Result, Setting, message};

use super::budget::{MIB, MIN_TASK_BYTES, PART_BYTES, TaskBudget, TaskDemand};
use crate::sys::limits;

/// The program's resident code, its stacks and small allocations.
const PROCESS_BYTES: u64 = 11 << 20;
/// A task's entry in the plan, its commit record and its copies in the report.
const TASK_RECORD_BYTES: u64 = 2 << 10;
/// A listed file and its entries in the plan, excluding its path.
const INPUT_FILE_BYTES: u64 = 300;
/// The name and value of one partition directory above a listed file.
const PARTITION_VALUE_BYTES: u64 = 128;
/// Large arrays are mapped at their maximum size, so the address space of a run, with its stacks
/// and allocator arenas, is up to this multiple of its budget.
const ADDRESS_SPACE_FACTOR: u64 = 6;
/// An address-space limit does not lower the default budget below this.
const MIN_DEFAULT_CAPACITY: u64 = 24 << 20;
/// Up to this capacity, the allocator's free memory is a significant part of the budget.
const MAX_TRIMMED_CAPACITY: u64 = 256 << 20;

/// Returns the default capacity in bytes. Half of the resident limit is left for the page cache and
/// the job's own code.
pub fn compute_default_capacity() -> u64 {
    let address_space_limit = limits::get_free_address_space()
        .map_or(u64::MAX, |bytes| (bytes / ADDRESS_SPACE_FACTOR).max(MIN_DEFAULT_CAPACITY));
    (limits::get_resident_memory_limit() / 2).min(address_space_limit)
}

/// Limits the free memory that the process's allocator retains, in proportion to `capacity`.
pub fn configure_allocator(capacity: u64) {
    limits::configure_allocator(capacity / 32);
}

/// A structure of the driver whose size depends on the input or on an option.
#[derive(Clone, Copy, Debug)]
pub enum MemoryConsumer {
    /// A list of input files, with the total length of their paths and the total number of their
    /// partition directories.
    InputFiles { count: usize, path_bytes: usize, partition_value_count: usize },
    /// The plan entries and commit records of this many map tasks.
    MapTasks(u64),
    /// The same for a fixed number of reduce tasks.
    ReduceTasks(u64),
    /// The metadata of this many part files.
    Parts(usize),
}

impl MemoryConsumer {
    /// Returns the consumer's size, and the change that reduces it.
    fn describe_size(self) -> Message {
        let (subject, remedy) = match self {
            MemoryConsumer::InputFiles { count, .. } => {
                (format!("{count} input files"), message!("read fewer in one run"))
            }
            MemoryConsumer::MapTasks(count) => {
                (format!("{count} map tasks"), message!("raise {}", Setting::SplitSize))
            }
            MemoryConsumer::ReduceTasks(count) => {
                (format!("{count} reducers"), message!("lower {}", Setting::Reducers))
            }
            MemoryConsumer::Parts(count) => {
                (format!("{count} part files"), super::budget::describe_part_remedy())
            }
        };
        let size = ByteSize(self.estimate_bytes());
        message!("{subject} take {size} ({})", remedy)
    }

    fn estimate_bytes(self) -> u64 {
        match self {
            Self::InputFiles { count, path_bytes, partition_value_count } => {
                count as u64 * INPUT_FILE_BYTES
                    + 2 * path_bytes as u64
                    + partition_value_count as u64 * PARTITION_VALUE_BYTES
            }
            Self::MapTasks(count) | Self::ReduceTasks(count) => {
                count.saturating_mul(TASK_RECORD_BYTES)
            }
            Self::Parts(count) => (count * PART_BYTES) as u64,
        }
    }
}

/// Accounts for all large allocations of a process. The driver's structures hold
/// [reservations](MemoryReservation), and running tasks divide the rest as a [`TaskBudget`].
pub struct MemoryPool {
    capacity: u64,
    max_threads: usize,
    reserved: AtomicU64,
    /// Replaces [`TaskBudget::working`], so that tests spill and merge on small inputs.
    #[cfg(test)]
    pub working_override: Option<usize>,
}

impl MemoryPool {
    /// Creates a pool of `capacity` bytes for up to `max_threads` concurrent tasks.
    pub fn new(capacity: u64, max_threads: usize) -> Self {
        Self {
            capacity,
            max_threads,
            reserved: AtomicU64::new(0),
            #[cfg(test)]
            working_override: None,
        }
    }

    /// Returns the capacity minus all reservations, in bytes.
    pub fn get_unreserved_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.reserved.load(Ordering::Relaxed))
    }

    /// Reserves `bytes` unconditionally. If too little remains, the next task budget fails.
    pub fn reserve(&self, bytes: u64) -> MemoryReservation<'_> {
        let add = |reserved: u64| reserved.saturating_add(bytes);
        let previous = self.reserved.update(Ordering::Relaxed, Ordering::Relaxed, add);
        MemoryReservation { pool: self, bytes: add(previous) - previous }
    }

    /// Reserves the memory of `consumer`. The error names the setting that determines its size.
    pub fn try_reserve(&self, consumer: MemoryConsumer) -> Result<MemoryReservation<'_>> {
        let bytes = consumer.estimate_bytes();
        // Parts are complete only after the last task, so they may use the tasks' memory.
        let task_bytes =
            if matches!(consumer, MemoryConsumer::Parts(_)) { 0 } else { MIN_TASK_BYTES };
        // A refusal states the budget in MiB, so a smaller consumer is not its cause.
        self.check_available(bytes.saturating_add(task_bytes as u64)).map_err(|error| {
            match bytes >= MIB as u64 {
                true => error.context(consumer.describe_size()),
                false => error,
            }
        })?;
        Ok(self.reserve(bytes))
    }

    /// Returns the memory of `consumer`, whose reservation was [leaked](MemoryReservation::leak).
    pub fn release(&self, consumer: MemoryConsumer) {
        drop(MemoryReservation { pool: self, bytes: consumer.estimate_bytes() });
    }

    /// Reserves the memory of a step's `consumers`, and divides the rest among its tasks. A refusal
    /// states the capacity that both need, and names the largest consumer if it outweighs the demand.
    pub fn reserve_step(
        &self,
        consumers: [MemoryConsumer; 2],
        demand: TaskDemand,
    ) -> Result<(MemoryReservation<'_>, TaskBudget)> {
        let reservation = self.reserve(consumers.iter().map(|it| it.estimate_bytes()).sum());
        let budget = self.compute_task_budget(demand).map_err(|error| {
            let largest = consumers.into_iter().max_by_key(|consumer| consumer.estimate_bytes());
            match largest.filter(|it| it.estimate_bytes() > demand.compute_fixed_bytes() as u64) {
                Some(consumer) => error.context(consumer.describe_size()),
                None => error,
            }
        })?;
        Ok((reservation, budget))
    }

    /// Returns the memory for the request bodies of all concurrent uploads to an object store.
    pub fn compute_upload_bytes(&self) -> usize {
        /// S3 accepts no smaller chunk of a multipart upload.
        const MIN_BYTES: usize = 5 * MIB;
        usize::try_from(self.get_available_bytes() / 8).unwrap_or(usize::MAX).max(MIN_BYTES)
    }

    /// Whether a task with an output buffer can still run after `bytes` more are reserved.
    pub fn can_reserve(&self, bytes: u64) -> bool {
        bytes.saturating_add((MIN_TASK_BYTES + MIB) as u64) <= self.get_available_bytes()
    }

    /// Divides the unreserved memory among as many tasks with this `demand` as can run at once.
    fn compute_task_budget(&self, demand: TaskDemand) -> Result<TaskBudget> {
        self.check_available(MIN_TASK_BYTES.saturating_add(demand.compute_fixed_bytes()) as u64)?;
        #[cfg(test)]
        let demand = TaskDemand { working_override: self.working_override, ..demand };
        let available_bytes = usize::try_from(self.get_available_bytes()).unwrap_or(usize::MAX);
        Ok(TaskBudget::new(available_bytes, demand, self.max_threads))
    }

    /// Returns the budget of the driver's own parallel work, such as reading the inputs' headers.
    pub fn compute_driver_budget(&self) -> Result<TaskBudget> {
        self.compute_task_budget(TaskDemand::default())
    }

    /// Calls `work` with the driver's budget. After a memory-limit error, calls it again with fewer
    /// threads, each of which has more memory.
    pub fn run_within_budget<T>(&self, work: impl Fn(&TaskBudget) -> Result<T>) -> Result<T> {
        let mut budget = self.compute_driver_budget()?;
        loop {
            match (work(&budget), budget.reduce_concurrency()) {
                (Err(error), Some(larger)) if error.is_memory_limit() => budget = larger,
                (result, _) => return result,
            }
            self.trim_allocator();
        }
    }

    /// Under a small budget, returns the allocator's free memory to the kernel. It would otherwise
    /// stay resident beside the arrays that the next tasks map.
    pub fn trim_allocator(&self) {
        if self.capacity <= MAX_TRIMMED_CAPACITY {
            limits::trim_allocator();
        }
    }

    fn get_available_bytes(&self) -> u64 {
        self.get_unreserved_bytes().saturating_sub(PROCESS_BYTES)
    }

    /// Fails with the minimum capacity if fewer than `bytes` are available.
    fn check_available(&self, bytes: u64) -> Result {
        if bytes <= self.get_available_bytes() {
            return Ok(());
        }
        let reserved = self.reserved.load(Ordering::Relaxed);
        // Rounding up to the next MiB also covers the reservations of a small input.
        let min_mib = bytes.saturating_add(reserved).saturating_add(PROCESS_BYTES) / MIB as u64 + 1;
        let capacity = ByteSize(self.capacity);
        Err(Error::usage(message!(
            "{} of {capacity} is too small: this job needs at least {min_mib} MiB",
            Setting::Memory
        )))
    }
}

/// Bytes that are taken from a [`MemoryPool`], and returned to it on drop.
#[must_use]
pub struct MemoryReservation<'p> {
    pool: &'p MemoryPool,
    bytes: u64,
}

impl MemoryReservation<'_> {
    /// Keeps the bytes reserved until [`MemoryPool::release`], or until the run ends.
    pub fn leak(mut self) {
        self.bytes = 0;
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        self.pool.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reservation_lowers_concurrency_until_it_is_dropped() {
        let pool = MemoryPool::new(36 << 20, 64);
        let count_threads = || pool.compute_driver_budget().unwrap().threads;
        let reservation = pool.reserve(10 << 20);
        assert_eq!((count_threads(), pool.get_unreserved_bytes()), (1, 26 << 20));
        drop(reservation);
        assert_eq!((count_threads(), pool.get_unreserved_bytes()), (3, 36 << 20));
    }

    #[test]
    fn a_small_capacity_is_refused_with_the_minimum() {
        let error = MemoryPool::new(15 << 20, 1).compute_driver_budget().unwrap_err();
        assert!(error.to_string().ends_with("at least 17 MiB"), "{error}");
    }

    #[test]
    fn a_refusal_names_the_setting_and_reserves_nothing() {
        let pool = MemoryPool::new(32 << 20, 1);
        for (consumer, setting) in [
            (MemoryConsumer::MapTasks(u64::MAX), Setting::SplitSize),
            (MemoryConsumer::ReduceTasks(60_000), Setting::Reducers),
            (MemoryConsumer::Parts(1_000_000), Setting::PartitionBy),
        ] {
            let error = pool.try_reserve(consumer).err().unwrap();
            assert!(error.remedies().any(|remedy| remedy.setting == setting), "{error}");
            assert_eq!(pool.get_unreserved_bytes(), 32 << 20);
        }
    }
}
