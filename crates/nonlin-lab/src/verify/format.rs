//! The ranges, spacings and encodings of the element types.

use nonlin::{Dtype, Element, bf16, f16};

/// An element type whose bit patterns can be listed.
pub trait Encoded: Element {
    /// The number whose encoding is the low bits of `bits`.
    fn decode(bits: u64) -> Self;
    /// The number's encoding.
    fn encode(self) -> u64;
}

macro_rules! encoded {
    ($($element:ty),*) => {$(
        impl Encoded for $element {
            fn decode(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }

            fn encode(self) -> u64 {
                self.to_bits() as _
            }
        }
    )*};
}
encoded!(f32, f64, bf16, f16);

#[derive(Clone, Copy)]
pub(super) struct Format {
    pub epsilon: f64,
    pub smallest_normal: f64,
    pub largest: f64,
}

impl Format {
    pub fn of(dtype: Dtype) -> Self {
        let [epsilon, smallest_normal, largest] = match dtype {
            Dtype::F64 => [f64::EPSILON, f64::MIN_POSITIVE, f64::MAX],
            Dtype::F32 => [f32::EPSILON, f32::MIN_POSITIVE, f32::MAX].map(f64::from),
            Dtype::Bf16 => [bf16::EPSILON, bf16::MIN_POSITIVE, bf16::MAX].map(f64::from),
            Dtype::F16 => [f16::EPSILON, f16::MIN_POSITIVE, f16::MAX].map(f64::from),
        };
        Self { epsilon, smallest_normal, largest }
    }

    /// The gap between numbers of this format from `value` outwards.
    pub fn ulp(self, value: f64) -> f64 {
        let binade = binade(value);
        // Not `max`, whose care for NaN keeps loops from being vectorised.
        self.epsilon * if binade > self.smallest_normal { binade } else { self.smallest_normal }
    }

    /// Whether the gap just inside `value` is half of the one outside it.
    pub fn narrows_at(self, value: f64) -> bool {
        value.abs() == binade(value) && value.abs() > self.smallest_normal
    }
}

/// The largest power of two that does not exceed a normal `|value|`.
fn binade(value: f64) -> f64 {
    f64::from_bits(value.to_bits() & f64::INFINITY.to_bits())
}
