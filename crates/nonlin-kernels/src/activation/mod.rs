//! The registry of activations, and a file for each family.

use crate::{About, Asymptote, Definition, Dtype, Parameter, Parameters, Real, Settings, Visitor};

mod celu;
mod elu;
mod gelu;
mod gelu_10;
mod gelu_tanh;
mod hard;
mod identity;
mod laplace;
pub(crate) mod leaky_relu;
mod mish;
mod relu;
mod sigmoid;
mod softplus;
mod softsign;
mod sqrtsoftplus;
pub(crate) mod swish;
mod tanh;
mod xielu;

/// What every family's file needs.
mod prelude {
    pub(super) use crate::formula::{Method, Reach, constants};
    pub(super) use crate::math::exp::{Exponential, horizon, precision, underflow};
    pub(super) use crate::math::growth::{Grade, Growth};
    pub(super) use crate::math::logistic::{FAR, Logistic};
    pub(super) use crate::simd::{Notes, Vectors};
    pub(super) use crate::{
        About, Asymptote, Constants, Constraint, Definition, Dtype, Element, Formula, Lanes, Parameter, Real,
        Role, Settings, Visitor, textbook,
    };

    /// [`Definition::resolve`] for an activation that is its own formula, with its parameters as constants.
    macro_rules! resolves_to_itself {
        () => {
            #[inline(always)]
            fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output {
                visitor.visit::<Self>(constants(settings.values))
            }
        };
    }
    pub(super) use resolves_to_itself;
}

/// The registry: calls `$macro` with every activation's type and the module that defines it.
#[macro_export]
macro_rules! for_each_activation {
    ($macro:ident) => {
        $macro! {
            Identity in identity,
            Sigmoid in sigmoid,
            Tanh in tanh,
            Relu in relu,
            Relu2 in relu,
            Relu6 in relu,
            LeakyRelu in leaky_relu,
            Elu in elu,
            Selu in elu,
            Celu in celu,
            Gelu in gelu,
            GeluTanh in gelu_tanh,
            Silu in swish,
            Swish in swish,
            QuickGelu in swish,
            Softplus in softplus,
            Mish in mish,
            HardSigmoid in hard,
            HardSwish in hard,
            Softsign in softsign,
            ThresholdedRelu in relu,
            Xielu in xielu,
            Gelu10 in gelu_10,
            Laplace in laplace,
            Sqrtsoftplus in sqrtsoftplus,
        }
    };
}

macro_rules! define_kind {
    ($($name:ident in $module:ident,)*) => {
        /// Which activation, apart from its parameters.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum Kind {
            $($name,)*
        }

        impl Kind {
            /// Every activation.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }

        /// Evaluates `$body` with `$definition` as the kind's [`Definition`].
        macro_rules! with_definition {
            ($kind:expr, $definition:ident => $body:expr) => {
                match $kind {
                    $(Kind::$name => {
                        type $definition = $module::$name;
                        $body
                    })*
                }
            };
        }
    };
}

for_each_activation!(define_kind);

impl Kind {
    /// See [`Definition::NAME`].
    pub const fn name(self) -> &'static str {
        with_definition!(self, D => D::NAME)
    }

    /// See [`Definition::ALIASES`].
    pub fn aliases(self) -> &'static [&'static str] {
        with_definition!(self, D => D::ALIASES)
    }

    /// See [`Definition::PARAMETERS`].
    pub fn parameters(self) -> &'static [Parameter] {
        with_definition!(self, D => D::PARAMETERS)
    }

    /// See [`Definition::ABOUT`].
    pub fn about(self) -> &'static About {
        with_definition!(self, D => &D::ABOUT)
    }

    /// See [`Definition::resolve`].
    #[inline(always)]
    pub fn resolve<V: Visitor>(self, given: &Parameters, dtype: Dtype, visitor: V) -> V::Output {
        with_definition!(self, D => D::resolve(&Settings::of::<D>(given, dtype), visitor))
    }

    /// See [`Definition::resolve_in_parameter`].
    #[inline(always)]
    pub fn resolve_in_parameter<V: Visitor>(
        self,
        index: usize,
        given: &Parameters,
        dtype: Dtype,
        visitor: V,
    ) -> Option<V::Output> {
        with_definition!(self, D => D::resolve_in_parameter(index, &Settings::of::<D>(given, dtype), visitor))
    }

    /// See [`Definition::textbook`].
    pub fn textbook<R: Real>(self, given: &Parameters, dtype: Dtype, x: R) -> R {
        with_definition!(self, D => D::textbook(x, &Settings::of::<D>(given, dtype)))
    }

    /// See [`Definition::asymptotes`].
    pub fn asymptotes(self, given: &Parameters, dtype: Dtype) -> [Asymptote; 2] {
        with_definition!(self, D => D::asymptotes(&Settings::of::<D>(given, dtype)))
    }
}
