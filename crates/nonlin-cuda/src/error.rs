use cudarc::driver::DriverError;

/// Why a kernel cannot be made or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("NVIDIA's driver (libcuda) was not found, so there is no GPU to use")]
    NoDriver,

    #[error(
        "NVRTC (libnvrtc) was not found: put the one for your driver's CUDA on the library path, or name it in NONLIN_NVRTC"
    )]
    NoCompiler,

    #[error("there is no CUDA device {device}: the driver sees {count}")]
    NoDevice { device: usize, count: usize },

    #[error("the GPU is sm_{0}, expected sm_80 or later")]
    OldDevice(u32),

    #[error("there is no CUDA kernel for {0}")]
    Unsupported(String),

    #[error("NVRTC failed: {0}")]
    Compiler(String),

    #[error("the CUDA driver failed: {0}")]
    Driver(String),

    #[error("`{argument}` {problem}")]
    Argument { argument: &'static str, problem: String },

    #[error("the CUDA kernel {kernel} gave {found:e} where the CPU gives {expected:e}, at {input:e}")]
    Mismatch { kernel: String, input: f64, found: f64, expected: f64 },

    #[error(transparent)]
    Cpu(#[from] nonlin::Error),
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(format!("{:?}", error.0))
    }
}

pub(crate) fn bad<T>(argument: &'static str, problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Argument { argument, problem: problem.into() })
}
