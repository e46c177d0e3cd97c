//! Any CPU. It may have no fused multiply-add, so f32 is computed in f64 lanes.

use fearless_simd::prelude::*;

use super::memory::{self, native_access};
use super::{Access, Pair, Store, Unit, Vector, unit_basics};

#[cfg(not(target_arch = "x86_64"))]
use fearless_simd::Fallback as Baseline;
#[cfg(target_arch = "x86_64")]
use fearless_simd::Sse2 as Baseline;

#[derive(Clone, Copy)]
pub(crate) struct Portable<const DOUBLE: bool>;

impl<const DOUBLE: bool> Unit for Portable<DOUBLE> {
    #[cfg(target_arch = "x86_64")]
    unit_basics!(Baseline, f64x2, f64, Baseline::assume_supported());
    #[cfg(not(target_arch = "x86_64"))]
    unit_basics!(Baseline, f64x2, f64, Baseline::new());

    const DOUBLE: bool = DOUBLE;
    const BOUNDS_KEEP_NAN: bool = cfg!(target_arch = "x86_64");
}

native_access!(Portable<true>: f64);

impl Access<f32> for Portable<false> {
    #[inline(always)]
    unsafe fn load_pair(simd: Baseline, from: *const f32) -> Pair<Vector<Self>> {
        // SAFETY: the caller vouches for four elements.
        let [a, b, c, d] = unsafe { from.cast::<[f32; 4]>().read() };
        Pair(
            Vector(Self::Float::load_array(simd, [a.into(), b.into()])),
            Vector(Self::Float::load_array(simd, [c.into(), d.into()])),
        )
    }

    #[inline(always)]
    unsafe fn store_pair(to: *mut f32, x: Pair<Vector<Self>>, _: Store) {
        let ([a, b], [c, d]) = (x.0.0.to_array(), x.1.0.to_array());
        // SAFETY: the caller vouches for four elements.
        unsafe { to.cast::<[f32; 4]>().write([a as f32, b as f32, c as f32, d as f32]) }
    }
}
