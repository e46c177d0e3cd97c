//! The logistic function σ and its relatives over the whole range, from E = e^−|z|, which cannot overflow.

use super::exp::Exponential;
use crate::Lanes;

/// Far past where any exponential matters, so clamping to it only keeps ∞·0 away.
pub const FAR: f64 = 1e4;

/// σ at some z.
#[derive(Clone, Copy)]
pub struct Logistic<V: Lanes> {
    z: V,
    /// E, for products.
    pub decay: Exponential<V>,
    /// E, for sums.
    pub small: V,
}

impl<V: Lanes> Logistic<V> {
    /// The arguments are as for [`Exponential::new`].
    #[inline(always)]
    pub fn new(z: V, z_error: Option<V>, floor: V) -> Self {
        #[allow(clippy::manual_map, reason = "a closure would not be inlined")]
        let error = match z_error {
            Some(error) => Some(error.select(z.is_sign_negative(), -error)),
            None => None,
        };
        let decay = Exponential::new(-z.abs(), error, floor);
        Self { z, decay, small: decay.beside_one() }
    }

    /// `negative` where z is, and `positive` elsewhere.
    #[inline(always)]
    pub fn by_side(self, negative: V, positive: V) -> V {
        negative.select(self.z.is_sign_negative(), positive)
    }

    /// (1 + E)², rounded once.
    #[inline(always)]
    pub fn square(self) -> V {
        self.small.mul_add(self.small + 2.0, 1.0)
    }

    /// x·σ(z), for x about as large as z.
    #[inline(always)]
    pub fn times(self, x: V) -> V {
        let quotient = x / (self.small + 1.0);
        self.by_side(self.decay.times(quotient), quotient)
    }

    /// x·σ(z), for any x.
    #[inline(always)]
    pub fn times_any(self, x: V) -> V {
        let quotient = x / (self.small + 1.0);
        self.by_side(self.decay.times_any(quotient), quotient)
    }

    /// `factor`·σ′(z).
    #[inline(always)]
    pub fn slope_times(self, factor: V) -> V {
        self.decay.times(factor / self.square())
    }

    /// 1 − 2σ(z), which is σ″/σ′, with only absolute accuracy.
    #[inline(always)]
    pub fn bend(self) -> V {
        ((self.small - 1.0) / (self.small + 1.0)).copysign(-self.z)
    }

    /// The derivative of x·σ(z), given 1 + x·dz/dx.
    #[inline(always)]
    pub fn swish_slope(self, one_plus_stretch: V) -> V {
        let (negative, positive) = (one_plus_stretch + self.small, self.small.mul_add(one_plus_stretch, 1.0));
        let quotient = self.by_side(negative, positive) / self.square();
        self.by_side(self.decay.times(quotient), quotient)
    }
}
