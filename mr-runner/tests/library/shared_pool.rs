//! Concurrent runs take their budgets from one memory pool.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use mr_runner::{CancellationToken, Error, ErrorKind, Options, Result, SharedMemoryPool, run};

use crate::word_count::{WordCountFixture, count_words, wait_until};

const MIB: u64 = 1 << 20;

fn build_options(pool: &SharedMemoryPool, memory_mib: u64) -> Options {
    let (memory, memory_pool) = (Some(memory_mib * MIB), Some(pool.clone()));
    Options { memory, memory_pool, quiet: true, ..Options::default() }
}

#[test]
fn the_budgets_of_concurrent_runs_stay_within_the_capacity() {
    let (pool, running_bytes) = (&SharedMemoryPool::new(100 * MIB), &AtomicU64::new(0));
    thread::scope(|scope| {
        for memory in [24, 100, 40, 24, 64, 50, 24, 76].map(|mib| mib * MIB) {
            scope.spawn(move || {
                let fixture = WordCountFixture::create().unwrap();
                let mut options = fixture.build_options();
                (options.memory, options.memory_pool) = (Some(memory), Some(pool.clone()));
                let report = run(options, |run| {
                    let other_bytes = running_bytes.fetch_add(memory, Ordering::SeqCst);
                    assert!(other_bytes + memory <= 100 * MIB);
                    count_words(run.input(&fixture.input_path)?).run(run)?;
                    running_bytes.fetch_sub(memory, Ordering::SeqCst);
                    Ok(())
                });
                assert_eq!(report.unwrap().memory, memory);
                fixture.assert_output_is_complete();
            });
        }
    });
    assert_eq!(pool.reserved_bytes(), 0);
}

#[test]
fn a_small_run_does_not_overtake_a_large_one() -> Result {
    let (pool, order) = (&SharedMemoryPool::new(100 * MIB), &Mutex::new(Vec::new()));
    thread::scope(|scope| {
        run(build_options(pool, 50), |_| {
            for (index, memory_mib) in [100, 24].into_iter().enumerate() {
                scope.spawn(move || {
                    run(build_options(pool, memory_mib), |_| {
                        order.lock().unwrap().push(memory_mib);
                        Ok(())
                    })
                });
                wait_until(|| pool.waiting_run_count() == index + 1);
            }
            Ok(())
        })
    })?;
    assert_eq!(*order.lock().unwrap(), [100, 24]);
    Ok(())
}

#[test]
fn a_cancelled_run_leaves_the_queue_and_admits_the_next() -> Result {
    let (pool, token) = (SharedMemoryPool::new(100 * MIB), CancellationToken::new());
    let large_options = Options { cancellation: Some(token.clone()), ..build_options(&pool, 100) };
    let small_options = build_options(&pool, 24);
    run(build_options(&pool, 50), |_| {
        let large = thread::spawn(|| run(large_options, |_| Ok(())));
        wait_until(|| pool.waiting_run_count() == 1);
        let small = thread::spawn(|| run(small_options, |_| Ok(())));
        wait_until(|| pool.waiting_run_count() == 2);
        token.cancel();
        assert_eq!(*large.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
        small.join().unwrap().map(drop)
    })?;
    assert_eq!((pool.reserved_bytes(), pool.waiting_run_count()), (0, 0));
    Ok(())
}

#[test]
fn the_default_budget_is_a_quarter_of_the_capacity_and_at_least_64_mib() -> Result {
    for (capacity_mib, expected_mib) in [(1000, 250), (100, 64), (40, 40)] {
        let pool = SharedMemoryPool::new(capacity_mib * MIB);
        let report = run(Options { memory: None, ..build_options(&pool, 0) }, |_| {
            assert_eq!(pool.reserved_bytes(), expected_mib * MIB);
            Ok(())
        })?;
        assert_eq!(report.memory, expected_mib * MIB);
    }
    Ok(())
}

#[test]
fn a_request_that_could_wait_forever_is_refused_and_a_failure_returns_its_memory() {
    let pool = SharedMemoryPool::new(100 * MIB);
    let too_large = run(build_options(&pool, 101), |_| Ok(()));
    let nested =
        run(build_options(&pool, 60), |_| run(build_options(&pool, 60), |_| Ok(())).map(drop));
    for error in [too_large.unwrap_err(), nested.unwrap_err()] {
        assert_eq!(*error.kind(), ErrorKind::Usage);
        assert!(error.to_string().contains("Options::memory_pool"), "{error}");
    }
    assert!(run(build_options(&pool, 60), |_| Err(Error::new("failure"))).is_err());
    assert_eq!(pool.reserved_bytes(), 0);
}
