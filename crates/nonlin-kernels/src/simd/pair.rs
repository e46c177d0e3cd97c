//! Two sets of lanes as one, so that independent instructions alternate and hide each other's latency.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use super::{Column, Lookup, Notes, Rows, Vectors};
use crate::Lanes;

#[derive(Clone, Copy)]
pub(crate) struct Pair<V>(pub V, pub V);

/// Methods that apply to each half by itself.
macro_rules! halves {
    ($(fn $method:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $method(self $(, $argument: $type)*) -> $result {
            Pair(self.0.$method($($argument.0),*), self.1.$method($($argument.1),*))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: $operator<Output = V>> $operator for Pair<V> {
            type Output = Self;
            halves!(fn $method(other: Self) -> Self;);
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor);
crate::constant_operators!([V: Lanes] Pair<V>);

impl<V: Neg<Output = V>> Neg for Pair<V> {
    type Output = Self;
    halves!(
        fn neg() -> Self;
    );
}

impl<V: Lanes> Lanes for Pair<V> {
    type Mask = Pair<V::Mask>;

    const WIDE: bool = V::WIDE;
    const DOUBLE: bool = V::DOUBLE;

    #[inline(always)]
    fn splat(self, constant: f64) -> Self {
        let half = self.0.splat(constant);
        Pair(half, half)
    }

    halves! {
        fn multiply_add(factor: Self, addend: Self) -> Self;
        fn fused_multiply_add(factor: Self, addend: Self) -> Self;
        fn abs() -> Self;
        fn copysign(sign: Self) -> Self;
        fn lesser(bound: Self) -> Self;
        fn greater(bound: Self) -> Self;
        fn is_less(other: Self) -> Self::Mask;
        fn is_less_or_equal(other: Self) -> Self::Mask;
        fn is_equal(other: Self) -> Self::Mask;
        fn is_sign_negative() -> Self::Mask;
        fn select(mask: Self::Mask, otherwise: Self) -> Self;
        fn shift_into_exponent() -> Self;
    }
}

impl<V: Vectors> Vectors for Pair<V> {
    type Register = V::Register;

    const LEN: usize = 2 * V::LEN;
    const LOOKUP: Lookup = V::LOOKUP;

    halves! {
        fn higher(other: Self) -> Self;
        fn flush_subnormal() -> Self;
    }

    #[inline(always)]
    fn peak(self) -> V::Register {
        self.0.peak().higher(self.1.peak())
    }

    #[inline(always)]
    fn any_above(self, bound: Self) -> bool {
        self.0.any_above(bound.0) | self.1.any_above(bound.1)
    }

    #[inline(always)]
    fn first(self) -> V::Register {
        self.0.first()
    }

    #[inline(always)]
    fn lookup(self, column: &Column) -> Self {
        Pair(self.0.lookup(column), self.1.lookup(column))
    }

    #[inline(always)]
    fn add_shifted_bits(self, shift: u32, other: Self) -> Self {
        Pair(self.0.add_shifted_bits(shift, other.0), self.1.add_shifted_bits(shift, other.1))
    }

    #[inline(always)]
    fn note_rows(self, notes: &mut Notes, first: usize) {
        self.0.note_rows(notes, first);
        self.1.note_rows(notes, first + V::LEN);
    }

    #[inline(always)]
    fn fetch_rows(self, rows: &Rows, notes: &Notes, first: usize) -> [Self; 4] {
        let [a0, a1, a2, a3] = self.0.fetch_rows(rows, notes, first);
        let [b0, b1, b2, b3] = self.1.fetch_rows(rows, notes, first + V::LEN);
        [Pair(a0, b0), Pair(a1, b1), Pair(a2, b2), Pair(a3, b3)]
    }
}
