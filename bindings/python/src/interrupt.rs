//! Letting Ctrl-C into a long call.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nonlin::foreign::with_interruption;
use pyo3::prelude::*;

/// Taking the GIL back may mean waiting 5 ms for another thread, so it is done this seldom.
const PATIENCE: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn has_signal_raised() -> bool {
    let now = Instant::now();
    if LAST_LOOK.get().is_some_and(|last| now - last < PATIENCE) {
        return false;
    }
    let raised = LAST_LOOK.replace(Some(now)).and_then(|_| Python::attach(|py| py.check_signals().err()));
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

/// Runs blocks, and Python's signal handlers now and then. What a handler raises ends the call.
pub fn interruptible<R>(body: impl FnOnce() -> nonlin::Result<R>) -> PyResult<R> {
    LAST_LOOK.set(None);
    with_interruption(has_signal_raised, body)
        .map_err(|error| RAISED.take().unwrap_or_else(|| crate::failure(error)))
}
