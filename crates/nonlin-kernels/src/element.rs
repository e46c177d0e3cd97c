//! The floating-point types that kernels read and write.

use std::fmt::Debug;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

/// An element type, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// [`f32`].
    F32,
    /// [`f64`].
    F64,
    /// [`bf16`], computed in f32 and rounded once.
    Bf16,
    /// [`f16`](struct@f16), computed in f32 and rounded once.
    F16,
}

impl Dtype {
    /// Every element type.
    pub const ALL: [Self; 4] = [Self::F32, Self::F64, Self::Bf16, Self::F16];

    /// The name that the Rust type has.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
        }
    }

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::F64 => 8,
            Self::F32 => 4,
            Self::Bf16 | Self::F16 => 2,
        }
    }

    /// The type that the arithmetic runs in, and that parameters are rounded to.
    pub const fn arithmetic(self) -> Self {
        match self {
            Self::F64 => Self::F64,
            _ => Self::F32,
        }
    }

    /// The nearest finite number of the arithmetic type.
    #[inline]
    pub fn round_parameter(self, value: f64) -> f64 {
        match self {
            Self::F64 => value,
            _ => f64::from((value as f32).clamp(f32::MIN, f32::MAX)),
        }
    }

    /// The arithmetic type's smallest positive number.
    #[inline]
    pub(crate) fn smallest(self) -> f64 {
        match self {
            Self::F64 => f64::from_bits(1),
            _ => f64::from(f32::from_bits(1)),
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// `f32`, `f64`, [`bf16`] or [`f16`](struct@f16).
pub trait Element: sealed::Sealed + Copy + Default + Debug + PartialOrd + Send + Sync + 'static {
    /// This type, as a value.
    const DTYPE: Dtype;

    /// The same number, exactly.
    fn to_f64(self) -> f64;

    /// The number rounded to this type, by way of f32 for the 16-bit ones.
    fn from_f64(value: f64) -> Self;

    /// [`to_f64`](Self::to_f64) over slices of equal length.
    #[inline]
    fn widen(from: &[Self], to: &mut [f64]) {
        for (wide, narrow) in to.iter_mut().zip(from) {
            *wide = narrow.to_f64();
        }
    }

    /// [`from_f64`](Self::from_f64) over slices of equal length.
    #[inline]
    fn narrow(from: &[f64], to: &mut [Self]) {
        for (narrow, wide) in to.iter_mut().zip(from) {
            *narrow = Self::from_f64(*wide);
        }
    }
}

macro_rules! element {
    ($type:ty, $dtype:ident, $to:expr, $from:expr $(, $overrides:item)*) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: Dtype = Dtype::$dtype;

            #[inline]
            fn to_f64(self) -> f64 {
                $to(self)
            }

            #[inline]
            fn from_f64(value: f64) -> Self {
                $from(value)
            }

            $($overrides)*
        }
    };
}

element!(f32, F32, f64::from, |value| value as f32);
element!(f64, F64, f64::from, f64::from);
element!(bf16, Bf16, |value: bf16| f64::from(f32::from_bits(u32::from(value.to_bits()) << 16)), |value| {
    bf16::from_f32(value as f32)
});
element!(
    f16,
    F16,
    f16::to_f64,
    f16::from_f64,
    fn widen(from: &[Self], to: &mut [f64]) {
        from.convert_to_f64_slice(to);
    },
    fn narrow(from: &[f64], to: &mut [Self]) {
        to.convert_from_f64_slice(from);
    }
);
