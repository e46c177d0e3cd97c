//! Sharing a call among threads.
//!
//! The caller starts work at once and helpers join in as they wake, each taking pieces until none are left.
//! The caller never waits for a helper that has not started, so a slow wake-up costs it nothing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};

use nonlin_kernels::{Element, Function, Job, Kernel, Pass};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::settings::{num_threads, supported, with_local};

/// The elements that a thread must have for waking it to pay, when the work is a bare copy.
pub(crate) const THREAD_ELEMENTS: usize = 1 << 17;
/// The elements that a thread takes at a time.
const PIECE: usize = 1 << 14;

/// The same as [`THREAD_ELEMENTS`] for a host's threads, which are usually awake already.
const HOST_THREAD_ELEMENTS: usize = 1 << 15;

/// Calls `work` on this thread and on others, ideally `threads` in all, and waits for them. The caller does what is left.
pub type HostThreads = fn(threads: usize, work: &(dyn Fn() + Sync));

thread_local! {
    static HOST: Cell<Option<HostThreads>> = const { Cell::new(None) };
}

/// Runs `body` with this thread's large calls shared among a host's threads, so that two pools do not fight
/// over the same cores.
pub fn with_host_threads<R>(host: HostThreads, body: impl FnOnce() -> R) -> R {
    with_local(&HOST, Some(host), body)
}

/// Runs a job, on several threads if it is large.
#[inline(always)]
pub(crate) fn run<E: Element>(function: &Function, pass: Pass, job: Job<'_, E>) {
    let kernel = Kernel::new(function, pass, supported());
    if job.range().len() < 2 * HOST_THREAD_ELEMENTS {
        kernel.run(job);
    } else {
        run_large(&kernel, job);
    }
}

#[inline(never)]
fn run_large<E: Element>(kernel: &Kernel<E>, mut job: Job<'_, E>) {
    let threads = threads_for(job.range().len());
    if threads == 1 {
        return kernel.run(job);
    }
    // Pieces shrink as the work runs out: long ones suit the prefetcher, and short ones end together.
    let pieces = std::iter::from_fn(|| {
        let left = job.range().len();
        job.take((left / (2 * threads)).next_multiple_of(PIECE).max(PIECE))
    });
    for_each(threads, pieces, |piece| kernel.run(piece));
}

/// How many threads to use on this many elements.
pub(crate) fn threads_for(elements: usize) -> usize {
    match elements / if HOST.get().is_some() { HOST_THREAD_ELEMENTS } else { THREAD_ELEMENTS } {
        0 | 1 => 1,
        worthwhile => worthwhile.min(num_threads()),
    }
}

/// Calls `work` on runs of an array that takes random numbers, each with the number of its first chunk.
pub(crate) fn for_each_random_run<T: Send>(array: &mut [T], work: impl Fn(usize, &mut [T]) + Sync) {
    /// A random number takes at least this many times as long as a copy.
    const COST: usize = 4;
    const CHUNKS: usize = 8;
    let threads = threads_for(array.len().saturating_mul(COST));
    if threads == 1 {
        return work(0, array);
    }
    // Long runs keep two threads from faulting in the same fresh page.
    let chunks = (array.len() / (8 * threads * nonlin_random::CHUNK)).max(CHUNKS);
    let runs = array.chunks_mut(chunks * nonlin_random::CHUNK).enumerate();
    for_each(threads, runs, |(index, run)| work(index * chunks, run));
}

/// Calls `work` on each item, from up to `threads` threads. A panic on any of them goes on from this one.
pub(crate) fn for_each<T>(threads: usize, items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items_or_panic = Mutex::new(Ok(items));
    let state = || items_or_panic.lock().unwrap_or_else(PoisonError::into_inner);
    let finish = || std::iter::from_fn(|| state().as_mut().ok()?.next()).for_each(&work);
    if threads > 1 {
        let caller = float_mode();
        HOST.get().unwrap_or(together)(threads, &|| {
            // Unwinding into a pool or into OpenMP would abort the process.
            if caller == float_mode()
                && let Err(payload) = catch_unwind(AssertUnwindSafe(finish))
            {
                *state() = Err(payload);
            }
        });
    }
    // Callers rely on every item being done, and a host may have run none.
    finish();
    if let Err(payload) = items_or_panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

/// A fingerprint of this thread's rounding and flushing. A helper whose own differs from the caller's would
/// give other bits, so it stays out.
fn float_mode() -> [u32; 4] {
    let (normal, subnormal, one) = std::hint::black_box((f32::MIN_POSITIVE, f32::from_bits(1), 1f32));
    [normal * 0.5, subnormal * 1e30, one + 1e-10, one - 1e-10].map(f32::to_bits)
}

type Work<'a> = &'a (dyn Fn() + Sync);

/// Runs `work` here, and on any of `threads - 1` helpers that wake before it is done.
fn together(threads: usize, work: Work<'_>) {
    /// Helpers hold the read lock while they work. Dropping this waits for them and shuts the rest out.
    struct Invitation(Arc<RwLock<Option<Work<'static>>>>);

    impl Drop for Invitation {
        fn drop(&mut self) {
            // A helper has one short piece left at most, so sleeping on the lock would cost more.
            let mut work = loop {
                match self.0.try_write() {
                    Ok(work) => break work,
                    Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                    Err(TryLockError::WouldBlock) => std::thread::yield_now(),
                }
            };
            *work = None;
        }
    }

    let Some(pool) = pool(threads - 1) else {
        return work();
    };
    // SAFETY: the invitation, which is dropped before the borrow ends, takes the reference back.
    let lent = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) };
    let invitation = Invitation(Arc::new(RwLock::new(Some(lent))));
    for _ in 1..threads {
        let shared = Arc::clone(&invitation.0);
        pool.spawn(move || {
            if let Ok(guard) = shared.try_read()
                && let Some(work) = *guard
            {
                work();
            }
        });
    }
    work();
}

/// This process's pool, with at least `helpers` threads, or `None` if the system gives none.
///
/// A forked child inherits a pool without its threads, so it makes its own. No lock is taken, since a fork
/// could leave one held for ever, and so a pool that is replaced is never freed. Doubling keeps those few.
fn pool(helpers: usize) -> Option<&'static ThreadPool> {
    static CURRENT: AtomicPtr<(u32, Option<ThreadPool>)> = AtomicPtr::new(std::ptr::null_mut());
    let process = if cfg!(target_family = "wasm") { 0 } else { std::process::id() };
    // SAFETY: the pointer is null or comes from `Box::leak`.
    let current = unsafe { CURRENT.load(Acquire).as_ref() }.filter(|(owner, _)| *owner == process);
    let size = match current {
        Some((_, Some(pool))) if pool.current_num_threads() < helpers => 2 * pool.current_num_threads(),
        Some((_, pool)) => return pool.as_ref(),
        None => num_threads() - 1,
    };
    let builder = ThreadPoolBuilder::new().thread_name(|index| format!("nonlin-{index}"));
    let fresh = &*Box::leak(Box::new((process, builder.num_threads(size.max(helpers)).build().ok())));
    CURRENT.store(std::ptr::from_ref(fresh).cast_mut(), Release);
    fresh.1.as_ref()
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_panic_on_a_worker_reaches_the_caller() {
        let (caller, both) = (std::thread::current().id(), Barrier::new(2));
        let work = |_| {
            both.wait();
            if std::thread::current().id() != caller {
                resume_unwind(Box::new(7u8));
            }
        };
        let payload = catch_unwind(AssertUnwindSafe(|| for_each(2, 0..2, work))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&7u8));
    }

    #[test]
    fn a_panic_never_unwinds_through_a_host() {
        let host: HostThreads = |_, work| assert!(catch_unwind(AssertUnwindSafe(work)).is_ok());
        let call = || with_host_threads(host, || for_each(2, 0..2, |_| resume_unwind(Box::new(7u8))));
        assert_eq!(catch_unwind(call).unwrap_err().downcast_ref(), Some(&7u8));
    }
}
