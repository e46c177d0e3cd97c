//! Sharing work through the OpenMP threads that PyTorch already has.

use std::ffi::{c_uint, c_void};
use std::sync::OnceLock;

use nonlin::foreign::with_host_threads;
use pyo3::prelude::*;

use crate::value_error;

/// `GOMP_parallel(body, data, threads, flags)`.
type Parallel = unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);
type Work<'a> = &'a (dyn Fn() + Sync);

/// The entry point, and the process that gave it.
static RUNTIME: OnceLock<(Parallel, u32)> = OnceLock::new();

/// From now on, calls on addresses that name a thread count go through this `GOMP_parallel`.
#[pyfunction]
pub fn use_openmp(gomp_parallel_address: usize) -> PyResult<()> {
    // SAFETY: the caller, which is our own Python code, gives that function's address.
    let parallel = unsafe { std::mem::transmute::<usize, Option<Parallel>>(gomp_parallel_address) };
    let parallel = parallel.ok_or_else(|| value_error("`gomp_parallel_address` is null"))?;
    RUNTIME.get_or_init(|| (parallel, std::process::id()));
    Ok(())
}

/// Runs `body` on up to `threads` threads. 0 means nonlin's own threads and setting.
pub fn with_threads<R>(threads: usize, body: impl FnOnce() -> R) -> R {
    // A forked child has the runtime's record of its threads but not the threads, and would wait for ever.
    let hosted = threads > 1 && RUNTIME.get().is_some_and(|&(_, owner)| owner == std::process::id());
    nonlin::with_threads(threads, || if hosted { with_host_threads(share, body) } else { body() })
}

fn share(_worthwhile: usize, mut work: Work<'_>) {
    unsafe extern "C" fn call(work: *mut c_void) {
        // SAFETY: this is the pointer below, and the region ends before `share` returns.
        unsafe { (*work.cast::<Work<'_>>())() }
    }

    let (parallel, _) = RUNTIME.get().expect("only a known runtime is made the host");
    // The whole team joins, since libgomp ends its spare threads whenever a team is smaller than the last.
    let team = nonlin::num_threads() as c_uint;
    // SAFETY: the signature is `GOMP_parallel`'s, and `work` may be called from any thread.
    unsafe { parallel(call, (&raw mut work).cast(), team, 0) }
}
