//! A GPU and its primary context, which CUDA's runtime, PyTorch and cudarc all use.

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{result, sys};

use crate::staging::Staging;
use crate::{Error, Result};

/// It lasts as long as the process.
pub struct Device {
    pub ordinal: usize,
    pub architecture: u32,
    pub multiprocessors: usize,
    pub idle_staging: Mutex<Vec<Staging>>,
    context: Handle<sys::CUctx_st>,
}

/// Something that the driver owns.
pub struct Handle<T>(pub *mut T);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many CUDA devices the process sees.
pub fn device_count() -> Result<usize> {
    #[cfg(feature = "dynamic-loading")]
    // SAFETY: this only loads NVIDIA's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoDriver);
    }
    result::init()?;
    Ok(result::device::get_count()? as usize)
}

/// The newest major version of CUDA that the driver runs, if there is a driver.
pub fn driver_major() -> Option<u32> {
    let mut version = 0;
    // SAFETY: counting the devices has loaded the driver.
    device_count().ok().and_then(|_| unsafe { sys::cuDriverGetVersion(&mut version) }.result().ok())?;
    Some(version as u32 / 1000)
}

impl Device {
    pub fn get(ordinal: usize) -> Result<&'static Self> {
        static OPENED: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
        let mut opened = locked(&OPENED);
        if let Some(device) = opened.iter().find(|device| device.ordinal == ordinal) {
            return Ok(device);
        }
        let device = &*Box::leak(Box::new(Self::open(ordinal)?));
        opened.push(device);
        Ok(device)
    }

    fn open(ordinal: usize) -> Result<Self> {
        let count = device_count()?;
        if ordinal >= count {
            return Err(Error::NoDevice { device: ordinal, count });
        }
        let device = result::device::get(ordinal as _)?;
        // SAFETY: the driver has just named this device.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) }.map(|it| it as u32);
        let architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if architecture < 80 {
            return Err(Error::OldDevice(architecture));
        }
        Ok(Self {
            ordinal,
            architecture,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            idle_staging: Mutex::default(),
            // SAFETY: as above.
            context: Handle(unsafe { result::primary_ctx::retain(device) }?),
        })
    }

    /// Runs `body` with this device current, and leaves the thread's own as it was.
    pub fn current<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<R> {
        if result::ctx::get_current()? == Some(self.context.0) {
            return body();
        }
        // SAFETY: the context is never released, and the pop undoes the push.
        unsafe {
            sys::cuCtxPushCurrent_v2(self.context.0).result()?;
            let outcome = body();
            sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()).result()?;
            outcome
        }
    }
}
