//! Half of an AVX-512 register, for too few lines to fill a whole one.

use std::arch::x86_64::{_mm256_castps_si256, _mm256_loadu_ps, _mm256_permutex2var_ps};

use fearless_simd::prelude::*;
use fearless_simd::{Avx512, f32x8};
use nonlin_kernels::simd::x86::Avx512F32;
use nonlin_kernels::simd::{Access, Block, Column, Lookup, Places, Store, Unit};

/// Unlike AVX2, it has the table lookup, so each lane gets the bits that it would in a whole register.
#[derive(Clone, Copy)]
pub(crate) struct HalfAvx512F32;

impl Unit for HalfAvx512F32 {
    type Simd = Avx512;
    type Float = f32x8<Avx512>;

    const WIDE: bool = false;
    const LOOKUP: Lookup = Avx512F32::LOOKUP;

    #[inline(always)]
    unsafe fn token() -> Avx512 {
        // SAFETY: passed on from the caller.
        unsafe { Avx512F32::token() }
    }

    #[inline(always)]
    fn splat(simd: Avx512, constant: f64) -> Self::Float {
        f32x8::splat(simd, constant as f32)
    }

    #[inline(always)]
    fn splat_bits(simd: Avx512, bits: u32) -> Self::Float {
        f32x8::splat(simd, f32::from_bits(bits))
    }

    #[inline(always)]
    fn lookup(index: Self::Float, Column(entries): &Column) -> Self::Float {
        // SAFETY: `index` proves AVX-512, and a column fills two such registers.
        unsafe {
            let (low, high) = (_mm256_loadu_ps(entries.as_ptr()), _mm256_loadu_ps(entries[8..].as_ptr()));
            _mm256_permutex2var_ps(low, _mm256_castps_si256(index.into()), high).simd_into(index.token())
        }
    }
}

impl Access<f32> for HalfAvx512F32 {
    #[inline(always)]
    unsafe fn load(_: Avx512, from: *const f32, Places([a, b, c, d]): Places) -> Block<Self> {
        let at = |place| from.wrapping_add(place).cast::<Self::Float>();
        // SAFETY: the caller vouches for each place, and holds the token that is in a vector.
        Block(unsafe {
            [at(a).read_unaligned(), at(b).read_unaligned(), at(c).read_unaligned(), at(d).read_unaligned()]
        })
    }

    #[inline(always)]
    unsafe fn store(to: *mut f32, Places([a, b, c, d]): Places, Block(registers): Block<Self>, _: Store) {
        let at = |place| to.wrapping_add(place).cast::<Self::Float>();
        // SAFETY: the caller vouches for each place.
        unsafe {
            at(a).write_unaligned(registers[0]);
            at(b).write_unaligned(registers[1]);
            at(c).write_unaligned(registers[2]);
            at(d).write_unaligned(registers[3]);
        }
    }
}
