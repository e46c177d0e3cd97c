//! Instruction sets, and the proof that this CPU has one.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// An instruction set that nonlin has kernels for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// x86-64 from Ice Lake and Zen 4 on.
    Avx512,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// Any CPU.
    Portable,
}

impl Isa {
    /// Every instruction set, best first.
    pub const ALL: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    /// The name that `NONLIN_ISA` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Portable => "portable",
        }
    }

    /// The instruction sets that this CPU has and `NONLIN_ISA` allows, best first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&isa| Supported::new(isa).is_some())
    }

    /// Reads `NONLIN_ISA` afresh. The error holds a value that names no instruction set.
    #[doc(hidden)]
    pub fn cap() -> Result<Option<Self>, String> {
        let value = std::env::var_os("NONLIN_ISA").unwrap_or_default();
        match value.to_string_lossy().trim() {
            "" => Ok(None),
            name => name.parse().map(Some).map_err(|_| name.to_owned()),
        }
    }

    fn is_present(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => fearless_simd::Level::new().as_avx512().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => fearless_simd::Level::new().as_avx2().is_some(),
            Self::Neon => cfg!(all(target_arch = "aarch64", target_endian = "little")),
            other => other == Self::Portable,
        }
    }
}

/// An instruction set that this CPU was seen to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Supported(Isa);

impl Supported {
    /// `None` if this CPU lacks the instruction set, or `NONLIN_ISA` names a lesser one.
    pub fn new(isa: Isa) -> Option<Self> {
        let allowed = Isa::cap().ok().flatten().is_none_or(|cap| isa as usize >= cap as usize);
        (allowed && isa.is_present()).then_some(Self(isa))
    }

    /// The best one. It takes no lock, so a child that was forked at any moment can call it.
    #[inline]
    pub fn best() -> Self {
        static BEST: AtomicUsize = AtomicUsize::new(usize::MAX);
        if let Some(&isa) = Isa::ALL.get(BEST.load(Relaxed)) {
            return Self(isa);
        }
        let best = Self::detect();
        BEST.store(best.0 as usize, Relaxed);
        best
    }

    #[cold]
    fn detect() -> Self {
        Self(Isa::available().next().unwrap_or(Isa::Portable))
    }

    /// Which one it is.
    #[inline]
    pub fn isa(self) -> Isa {
        self.0
    }
}
