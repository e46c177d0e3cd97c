//! Ending a call early: when memory runs out, or when the host asks.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use nonlin_tiles::OutOfMemory;

use crate::settings::with_local;
use crate::{Error, Result};

struct Interrupted;

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `body`, whose blocks ask `is_interrupted` between chunks of their work, on this thread. If it says so, they
/// return [`Error::Interrupted`].
pub fn with_interruption<R>(is_interrupted: fn() -> bool, body: impl FnOnce() -> R) -> R {
    with_local(&IS_INTERRUPTED, Some(is_interrupted), body)
}

pub(crate) fn stop_if_interrupted() {
    if IS_INTERRUPTED.get().is_some_and(|is_interrupted| is_interrupted()) {
        resume_unwind(Box::new(Interrupted));
    }
}

/// Runs a public call's work. Both kinds of stop unwind to here, which keeps errors out of every inner loop.
pub(crate) fn stoppable<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| match payload.downcast_ref() {
        Some(&OutOfMemory(bytes)) => Err(Error::OutOfMemory { bytes }),
        None if payload.is::<Interrupted>() => Err(Error::Interrupted),
        None => resume_unwind(payload),
    })
}
