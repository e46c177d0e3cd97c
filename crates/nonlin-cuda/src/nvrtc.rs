//! Finding NVRTC. Machine code from one major version of CUDA does not load under an older one's driver.

use std::ffi::{OsString, c_char, c_int, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::device::driver_major;
use crate::{Error, Result};

/// Newest first.
const MAJORS: [u32; 2] = [13, 12];

pub type Program = *mut c_void;
type Texts = *const *const c_char;

/// The calls that we make, each with its signature in `nvrtc.h`. They return 0 or an error's code.
macro_rules! calls {
    ($($field:ident = $symbol:literal($($parameter:ty),*);)*) => {
        pub struct Nvrtc {
            $(pub $field: unsafe extern "C" fn($($parameter),*) -> c_int,)*
            _library: Library,
        }

        impl Nvrtc {
            fn open(name: &OsString) -> Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's library, which stays loaded as long as its functions are held.
                unsafe {
                    let library = Library::new(name)?;
                    Ok(Self { $($field: *library.get($symbol)?,)* _library: library })
                }
            }
        }
    };
}

calls! {
    count_architectures = "nvrtcGetNumSupportedArchs"(*mut c_int);
    architectures = "nvrtcGetSupportedArchs"(*mut c_int);
    create = "nvrtcCreateProgram"(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts);
    destroy = "nvrtcDestroyProgram"(*mut Program);
    compile = "nvrtcCompileProgram"(Program, c_int, Texts);
    log_size = "nvrtcGetProgramLogSize"(Program, *mut usize);
    log = "nvrtcGetProgramLog"(Program, *mut u8);
    cubin_size = "nvrtcGetCUBINSize"(Program, *mut usize);
    cubin = "nvrtcGetCUBIN"(Program, *mut u8);
    ptx_size = "nvrtcGetPTXSize"(Program, *mut usize);
    ptx = "nvrtcGetPTX"(Program, *mut u8);
}

static CHOSEN_MAJOR: OnceLock<u32> = OnceLock::new();

/// Compiles with the NVRTC of this major version of CUDA, as a host that has loaded one will want. Call it before the
/// first kernel. `NONLIN_NVRTC` overrides it.
pub fn use_nvrtc_of(major: u32) {
    CHOSEN_MAJOR.get_or_init(|| major);
}

fn file_name(major: u32, is_windows: bool) -> String {
    if is_windows { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

/// The versions to try, in order.
fn majors(chosen: Option<u32>, driver: Option<u32>) -> Vec<u32> {
    let loadable = MAJORS.into_iter().filter(|&major| driver.is_none_or(|newest| major <= newest));
    chosen.map_or_else(|| loadable.collect(), |major| vec![major])
}

impl Nvrtc {
    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Nvrtc> = OnceLock::new();
        if let Some(loaded) = LOADED.get() {
            return Ok(loaded);
        }
        let names = match std::env::var_os("NONLIN_NVRTC").filter(|path| !path.is_empty()) {
            Some(path) => vec![path],
            None => majors(CHOSEN_MAJOR.get().copied(), driver_major())
                .into_iter()
                .map(|major| file_name(major, cfg!(windows)).into())
                .collect(),
        };
        let found = names.iter().find_map(|name| Self::open(name).ok()).ok_or(Error::NoCompiler)?;
        Ok(LOADED.get_or_init(|| found))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_version_wins_and_none_is_newer_than_the_driver() {
        assert_eq!(majors(Some(12), Some(13)), [12]);
        assert_eq!(majors(None, Some(12)), [12]);
        assert_eq!(majors(None, Some(13)), [13, 12]);
        assert_eq!(majors(None, None), [13, 12]);
    }

    #[test]
    fn files_have_nvidias_names() {
        assert_eq!([12, 13].map(|major| file_name(major, true)), ["nvrtc64_120_0.dll", "nvrtc64_130_0.dll"]);
        assert_eq!(file_name(12, false), "libnvrtc.so.12");
    }
}
