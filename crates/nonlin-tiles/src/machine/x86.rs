//! AVX2 and AVX-512.

use std::arch::x86_64::*;

use fearless_simd::{ExtractToken, SimdInto};

use super::{DotTile, Machine, machine};

pub(crate) struct Avx2;
pub(crate) struct Avx512;

impl Machine for Avx2 {
    const PANEL_VECTORS: usize = 2;
    const DOT_TILE: DotTile = DotTile { sums: 12, tokens: 3, passes: 1 };
    // With twelve sums the widening spills one, which halves the speed.
    const WIDENING_DOT_TILE: DotTile = DotTile { sums: 10, tokens: 3, passes: 4 };

    machine!(
        fearless_simd::Avx2 = fearless_simd::Avx2::assume_supported(),
        f32x8,
        __m128i,
        |bits| {
            // The broadcast is part of the load, which leaves one instruction where widening and shifting are two.
            let lane = |index: u8| i32::from_le_bytes([0x80, 0x80, 2 * index, 2 * index + 1]);
            let places =
                _mm256_setr_epi32(lane(0), lane(1), lane(2), lane(3), lane(4), lane(5), lane(6), lane(7));
            _mm256_castsi256_ps(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bits), places))
        },
        _mm256_cvtph_ps(bits),
        |x| {
            let low = _mm256_srli_epi32::<16>(_mm256_castps_si256(x));
            _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256::<1>(low))
        },
        _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)
    );
}

impl Machine for Avx512 {
    const PANEL_VECTORS: usize = 4;
    const DOT_TILE: DotTile = DotTile { sums: 25, tokens: 6, passes: 1 };
    const WIDENING_DOT_TILE: DotTile = DotTile { passes: 3, ..Self::DOT_TILE };

    machine!(
        fearless_simd::Avx512 = fearless_simd::Avx512::assume_supported(),
        f32x16,
        __m256i,
        |bits| _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
        _mm512_cvtph_ps(bits),
        |x| _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(_mm512_castps_si512(x))),
        _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(x)
    );

    #[inline(always)]
    unsafe fn dot_pairs(a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector {
        // The intrinsic would not be inlined into code for a level that omits its feature.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn instruction(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
            // SAFETY: the caller vouches for the instruction, which touches only these registers.
            unsafe {
                std::arch::asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
        // SAFETY: passed on from the caller.
        unsafe { instruction(a.into(), b.into(), sum.into()) }.simd_into(a.token())
    }
}

/// Whether the bf16 dot product beats two multiply-adds. AMD's takes as long as one, and Intel's longer than two.
pub(crate) fn has_fast_pairs() -> bool {
    // Only AMD has SSE4a.
    is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("sse4a")
}
