//! Turning errors and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use nonlin::Error;

/// NONLIN_OK, or why a call did nothing.
pub type Status = i32;
/// The call did its work.
pub const NONLIN_OK: Status = 0;
/// An argument is wrong.
pub const NONLIN_BAD_ARGUMENT: Status = 1;
/// No activation or gate has that name.
pub const NONLIN_UNKNOWN_NAME: Status = 2;
/// A fault in nonlin itself. The outputs may be partly written.
pub const NONLIN_INTERNAL_ERROR: Status = 3;
/// Working memory could not be allocated. The outputs may be partly written.
pub const NONLIN_OUT_OF_MEMORY: Status = 4;

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// What went wrong in this thread's last call that failed. It lasts until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn nonlin_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cold]
fn fail(status: Status, message: String) -> Status {
    // A thread that is ending has nowhere left to keep it.
    let _ = MESSAGE.try_with(|kept| kept.replace(CString::new(message).unwrap_or_default()));
    status
}

#[inline(always)]
pub(crate) fn guarded(call: impl FnOnce() -> nonlin::Result<()>) -> Status {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => NONLIN_OK,
        Ok(Err(error @ Error::UnknownName(_))) => fail(NONLIN_UNKNOWN_NAME, error.to_string()),
        Ok(Err(error @ Error::OutOfMemory { .. })) => fail(NONLIN_OUT_OF_MEMORY, error.to_string()),
        Ok(Err(error)) => fail(NONLIN_BAD_ARGUMENT, error.to_string()),
        Err(_) => fail(NONLIN_INTERNAL_ERROR, "nonlin panicked; standard error has the details".to_owned()),
    }
}

#[cold]
pub(crate) fn bad(argument: &'static str, problem: impl Into<String>) -> Error {
    Error::Shape { argument, problem: problem.into() }
}

/// What a pointer that must not be null points to.
#[inline(always)]
pub(crate) fn given<T>(argument: &'static str, pointer: Option<T>) -> nonlin::Result<T> {
    pointer.ok_or_else(|| bad(argument, "is null"))
}

/// The item that an enum value names.
#[inline(always)]
pub(crate) fn chosen<T: Copy>(argument: &'static str, code: i32, all: &[T]) -> nonlin::Result<T> {
    let item = all.get(code as usize).copied();
    item.ok_or_else(|| bad(argument, format!("is {code}, expected 0 to {}", all.len() - 1)))
}
