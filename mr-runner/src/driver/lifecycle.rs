//! Starts and ends a run, in the driver process or in a worker.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use mr_core::{Error, Result, Setting, message};

use super::Driver;
use super::destinations::check_destination;
use super::replay_log::{ReplayLog, create_divergence_error};
use super::role::Role;
use super::rollback::roll_back_journal;
use super::uploads::remove_lost_uploads;
use crate::checkpoint::work_directory::{WorkDirectory, WorkDirectoryOptions};
use crate::executor::cluster::Cluster;
use crate::executor::mailbox::WorkerConfig;
use crate::executor::scheduler::get_default_worker_count;
use crate::executor::worker::Worker;
use crate::memory::pool::{MemoryPool, compute_default_capacity, configure_allocator};
use crate::report::model::Report;
use crate::report::secrets::Redactor;
use crate::runtime::context::{Resources, RunContext};
use crate::runtime::options::{Executor, Invocation, Options};
use crate::storage::Storage;
use crate::sys::{machine, panics, signals};

/// A worker's default budget in bytes for each thread. The driver's memory size may differ from
/// that of the nodes.
const MEMORY_PER_THREAD: u64 = 1 << 30;

/// Validates `options`, and acquires the work directory and the executor. A worker process that
/// cannot start reports the error to its driver and exits.
pub fn start_run(
    options: Options,
    invocation: Invocation,
    storage: Arc<dyn Storage>,
) -> Result<Driver> {
    let Some(worker) = Worker::from_environment()? else {
        return start_driver(options, invocation, storage);
    };
    let worker = &*Box::leak(Box::new(worker));
    panics::install_hook();
    panics::catch(|| start_worker(worker, options, storage))
        .map_err(|error| worker.exit(Err(error)))
}

/// Calls `jobs`, publishes the result, and releases the run's resources. In a worker, this does not
/// return: the process exits after its assigned tasks.
pub fn execute_run(driver: &Driver, jobs: impl FnOnce() -> Result) -> Result<Report> {
    if let Role::Worker(worker) = driver.role {
        worker.exit(panics::catch(jobs).and_then(|()| Err(create_divergence_error())));
    }
    let Driver { context, report, publisher, .. } = driver;
    let owns_process = driver.invocation == Invocation::CommandLine;
    if owns_process {
        let hooks = (publisher.create_exit_hook(), context.scratch.create_exit_hook());
        signals::set_exit_hook(|| {
            hooks.0();
            hooks.1();
        });
    }
    let redactor = Redactor::new(&context.options().executor_args);
    let result = panics::catch(jobs).map_err(|error| redactor.redact_error(error));
    driver.role.stop_cluster();
    // The next run reclaims whatever cannot be removed, from the cache and the work directory.
    _ = driver.open_cache().clear();
    let mut report = report.finish();
    let result = match driver.explainer.has_stopped() {
        true => Ok(()),
        false => result.and_then(|()| publisher.publish_result(context, &mut report)),
    };
    publisher.discard_results();
    if owns_process {
        signals::set_exit_hook(|| {});
    }
    let keeps_work = result.is_err() && context.scratch.has_resumable_work();
    publisher.uploads.abort_uploads(context, keeps_work);
    result.map_err(|error| context.scratch.handle_failure(error))?;
    _ = context.scratch.remove();
    Ok(report)
}

fn start_driver(
    options: Options,
    invocation: Invocation,
    storage: Arc<dyn Storage>,
) -> Result<Driver> {
    static IS_FIRST_RUN: AtomicBool = AtomicBool::new(true);
    let is_local = options.executor == Executor::Local;
    if !IS_FIRST_RUN.swap(false, Ordering::Relaxed) && !is_local {
        return Err(Error::usage(
            "only the first run of a process can use a cluster executor, because workers replay `main`",
        ));
    }
    if options.resume && options.resume_key.is_none() {
        return Err(Error::usage(
            "Options::resume requires Options::resume_key, which identifies the job's parameters",
        ));
    }
    let resources = resolve_resources(&options)?;
    if invocation == Invocation::CommandLine {
        configure_allocator(resources.memory);
    }
    if let Some(output) = &options.output {
        check_destination(&*storage, &options, output)?;
    }
    let (replay_log, scratch) =
        (ReplayLog::for_driver(&options)?, acquire_work_directory(storage, &options)?);
    let context = RunContext::new(options, resources, scratch);
    if let Some(output) = context.options().output.as_ref().filter(|_| !context.options().explain) {
        let result = context.storage().get_committer().recover_table(output);
        result.map_err(|error| context.scratch.handle_failure(error))?;
    }
    if context.options().resume {
        remove_lost_uploads(&context)
            .and_then(|()| roll_back_journal(&context))
            .and_then(|()| replay_log.load_journal(&context))
            .map_err(|error| context.scratch.handle_failure(error))?;
    }
    let mut driver = Driver::new(context, Role::Local, replay_log, invocation);
    let (options, scratch) = (driver.context.options(), &driver.context.scratch);
    if let Some(output) = options.output.as_ref().filter(|_| !options.explain) {
        let result = driver.publisher.uploads.prepare_output(&driver.context, output);
        result.map_err(|error| scratch.handle_failure(error))?;
    }
    // `Options::explain` runs only sampling jobs, and runs them locally.
    if !is_local && !options.explain {
        let redactor = Redactor::new(&options.executor_args);
        let cluster = Cluster::start(options, invocation, scratch, resources)
            .map_err(|error| scratch.handle_failure(redactor.redact_error(error)))?;
        driver.role = Role::ClusterDriver(Mutex::new(Some(Box::new(cluster))));
    }
    Ok(driver)
}

fn start_worker(
    worker: &'static Worker,
    options: Options,
    storage: Arc<dyn Storage>,
) -> Result<Driver> {
    let config @ WorkerConfig { resources, home, .. } = worker.config();
    configure_allocator(resources.memory);
    let scratch = WorkDirectory::attach(storage, home)?;
    worker.check_directories(&scratch.scratch_directories)?;
    let context = RunContext::new(Options { quiet: true, ..options }, *resources, scratch);
    let replay_log = ReplayLog::for_worker(config);
    replay_log.load_journal(&context)?;
    Ok(Driver::new(context, Role::Worker(worker), replay_log, Invocation::CommandLine))
}

fn resolve_resources(options: &Options) -> Result<Resources> {
    let Options { executor, workers, threads, memory, .. } = *options;
    let (workers, threads, memory) = if executor == Executor::Local {
        if workers.is_some() || !options.executor_args.is_empty() {
            return Err(Error::usage(message!(
                "{} and {} are for a cluster: {}, or use {}",
                Setting::Workers,
                Setting::ExecutorArgs,
                Setting::Executor.enable(),
                Setting::Threads
            )));
        }
        let threads = threads.unwrap_or_else(machine::get_cpu_count);
        (1, threads, memory.unwrap_or_else(compute_default_capacity))
    } else {
        let workers = workers.unwrap_or_else(|| get_default_worker_count(executor));
        let threads = threads.unwrap_or(1).max(1);
        (workers.max(1), threads, memory.unwrap_or(threads as u64 * MEMORY_PER_THREAD))
    };
    let threads = MemoryPool::new(memory, threads).compute_driver_budget()?.threads;
    Ok(Resources { workers, threads, memory })
}

fn acquire_work_directory(storage: Arc<dyn Storage>, options: &Options) -> Result<WorkDirectory> {
    let directory_options = WorkDirectoryOptions {
        // `Options::explain` must not change what an earlier run has left for this output.
        output: options.output.as_deref().filter(|_| !options.explain),
        scratch_parents: &options.work_dirs,
        is_resumable: options.resume_key.is_some(),
        resume: options.resume,
    };
    WorkDirectory::acquire(storage, &directory_options)
}
