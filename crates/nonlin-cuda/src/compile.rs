//! From source to code that a device loads, through NVRTC.

use std::ffi::{CString, c_int};
use std::ptr;

use crate::nvrtc::{self, Nvrtc};
use crate::{Error, Result};

/// What NVRTC made.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The machine code, or PTX for a family of GPUs that is newer than NVRTC. The driver loads either.
    pub cubin: Vec<u8>,
    /// Warnings, and each kernel's registers and spills.
    pub log: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    /// Unlike PTX, it also loads under a driver that is a little older than NVRTC.
    MachineCode(u32),
    Ptx(u32),
}

/// Machine code runs on the later members of its family, and PTX on anything later.
fn target(architecture: u32, known: &[u32]) -> Option<Target> {
    // These are the embedded members, with which no other is compatible.
    let is_embedded = |known: u32| known != architecture && [87, 88, 101, 110].contains(&known);
    let nearest =
        known.iter().copied().filter(|&known| known <= architecture && !is_embedded(known)).max()?;
    Some(if nearest / 10 == architecture / 10 { Target::MachineCode(nearest) } else { Target::Ptx(nearest) })
}

fn checked(code: c_int) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Compiler(format!("error {code}"))) }
}

fn known_architectures(nvrtc: &Nvrtc) -> Result<Vec<u32>> {
    let mut count = 0;
    // SAFETY: the list has the length that NVRTC asked for.
    unsafe {
        checked((nvrtc.count_architectures)(&mut count))?;
        let mut known = vec![0u32; count as usize];
        checked((nvrtc.architectures)(known.as_mut_ptr().cast())).map(|()| known)
    }
}

struct Program(&'static Nvrtc, nvrtc::Program);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: this is the program's only owner.
        unsafe { (self.0.destroy)(&mut self.1) };
    }
}

impl Program {
    /// One of its outputs, given the calls for its size and for its bytes.
    fn output(
        &self,
        size_of: unsafe extern "C" fn(nvrtc::Program, *mut usize) -> c_int,
        bytes_of: unsafe extern "C" fn(nvrtc::Program, *mut u8) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive, and the buffer has the size that NVRTC asked for.
        unsafe {
            checked(size_of(self.1, &mut size))?;
            let mut bytes = vec![0; size];
            checked(bytes_of(self.1, bytes.as_mut_ptr())).map(|()| bytes)
        }
    }
}

/// Compiles CUDA C++ for an architecture such as 90, or for the nearest earlier one that NVRTC knows. It needs no GPU
/// and no driver.
pub fn compile(source: &str, architecture: u32) -> Result<Compiled> {
    let nvrtc = Nvrtc::get()?;
    let target = target(architecture, &known_architectures(nvrtc)?).ok_or(Error::OldDevice(architecture))?;
    let (option, size_of, bytes_of) = match target {
        Target::MachineCode(known) => (format!("-arch=sm_{known}"), nvrtc.cubin_size, nvrtc.cubin),
        Target::Ptx(known) => (format!("-arch=compute_{known}"), nvrtc.ptx_size, nvrtc.ptx),
    };
    let text = |text: &str| CString::new(text).map_err(|error| Error::Compiler(error.to_string()));
    let (source, option, mut handle) = (text(source)?, text(&option)?, ptr::null_mut());
    let options = [option.as_ptr(), c"--ptxas-options=--verbose".as_ptr()];
    // SAFETY: each text ends in a zero and outlives its call.
    let (program, status) = unsafe {
        checked((nvrtc.create)(
            &mut handle,
            source.as_ptr(),
            c"nonlin.cu".as_ptr(),
            0,
            ptr::null(),
            ptr::null(),
        ))?;
        (Program(nvrtc, handle), (nvrtc.compile)(handle, options.len() as c_int, options.as_ptr()))
    };
    let log = String::from_utf8_lossy(&program.output(nvrtc.log_size, nvrtc.log)?).replace('\0', "");
    checked(status).map_err(|_| Error::Compiler(format!("error {status}\n{log}")))?;
    Ok(Compiled { cubin: program.output(size_of, bytes_of)?, log })
}

#[cfg(test)]
mod tests {
    use super::Target::{MachineCode, Ptx};
    use super::*;

    #[test]
    fn a_gpu_that_is_newer_than_nvrtc_gets_its_familys_code_or_ptx() {
        let of_12_8 = [75, 80, 86, 87, 89, 90, 100, 101, 120];
        let targets = [90, 87, 103, 121, 110, 130].map(|gpu| target(gpu, &of_12_8).unwrap());
        assert_eq!(targets[..4], [90, 87, 100, 120].map(MachineCode));
        assert_eq!(targets[4..], [Ptx(100), Ptx(120)]);
        assert_eq!(target(100, &[80, 90]), Some(Ptx(90)));
    }
}
