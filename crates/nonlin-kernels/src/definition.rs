//! Everything that is known about one activation.

use crate::{Constants, Dtype, Formula, Real};

/// Where in a network a function belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Between hidden layers.
    Hidden,
    /// After the last layer.
    Output,
    /// Scaling another signal.
    Gate,
}

impl Role {
    /// The name in lower case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Hidden => "hidden",
            Self::Output => "output",
            Self::Gate => "gate",
        }
    }
}

/// A function described for people, at its default parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct About {
    /// Its value.
    pub formula: &'static str,
    /// The values that it takes.
    pub range: &'static str,
    /// Where its gradient vanishes or jumps.
    pub gradient: &'static str,
    /// The work for each element.
    pub cost: &'static str,
    /// Where in a network it belongs.
    pub roles: &'static [Role],
    /// Where it is the usual choice.
    pub usual_choice: &'static str,
    /// Its predecessor's name, and the weakness of that one which it mends.
    pub mends: Option<(&'static str, &'static str)>,
}

/// The line that a function approaches at −∞ or +∞.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Asymptote {
    /// The derivative's limit, which is infinite if the function outgrows every line.
    pub slope: f64,
    /// The value's limit, if the slope is zero.
    pub intercept: f64,
}

impl Asymptote {
    pub(crate) const RECTIFIER: [Self; 2] = [Self::level(0.0), Self::rising(1.0)];

    pub(crate) const fn level(intercept: f64) -> Self {
        Self { slope: 0.0, intercept }
    }

    pub(crate) const fn rising(slope: f64) -> Self {
        Self { slope, intercept: 0.0 }
    }
}

/// Which finite numbers a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constraint {
    /// All.
    Any,
    /// All but zero.
    NonZero,
    /// Those above zero.
    Positive,
}

impl Constraint {
    /// Whether the value is allowed.
    pub fn allows(self, value: f64) -> bool {
        value.is_finite()
            && match self {
                Self::Any => true,
                Self::NonZero => value != 0.0,
                Self::Positive => value > 0.0,
            }
    }

    /// What is allowed, in words.
    pub const fn expected(self) -> &'static str {
        match self {
            Self::Any => "a finite number",
            Self::NonZero => "a finite number other than 0",
            Self::Positive => "a finite number above 0",
        }
    }

    /// The nearest allowed number of the arithmetic type to an allowed value.
    #[inline]
    pub fn round(self, value: f64, dtype: Dtype) -> f64 {
        let rounded = dtype.round_parameter(value);
        if rounded == 0.0 && self != Self::Any { dtype.smallest().copysign(value) } else { rounded }
    }
}

/// A number that the caller may set.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    /// Its name.
    pub name: &'static str,
    /// Its value when it is not given.
    pub default: f64,
    /// What it may be.
    pub constraint: Constraint,
    /// Whether it has a gradient, from [`Definition::resolve_in_parameter`].
    pub is_learned: bool,
}

impl Parameter {
    /// One that may be any finite number.
    pub const fn new(name: &'static str, default: f64) -> Self {
        Self { name, default, constraint: Constraint::Any, is_learned: false }
    }

    pub(crate) const fn learned(self) -> Self {
        Self { is_learned: true, ..self }
    }

    /// The same, with a constraint.
    pub const fn must_be(self, constraint: Constraint) -> Self {
        Self { constraint, ..self }
    }
}

/// The values that a caller gave, in the order of [`Definition::PARAMETERS`].
pub type Parameters = [Option<f64>; 2];

/// Parameters as the arithmetic sees them.
#[derive(Clone, Copy)]
pub struct Settings {
    /// With defaults filled in, and rounded.
    pub(crate) values: [f64; 2],
    /// Whether the caller gave any.
    pub(crate) given: bool,
    pub(crate) arithmetic: Dtype,
}

impl Settings {
    #[inline(always)]
    pub(crate) fn of<D: Definition>(given: &Parameters, dtype: Dtype) -> Self {
        let mut values = [0.0; 2];
        for ((value, given), parameter) in values.iter_mut().zip(given).zip(D::PARAMETERS) {
            *value = parameter.constraint.round(given.unwrap_or(parameter.default), dtype);
        }
        Self { values, given: given.iter().any(Option::is_some), arithmetic: dtype.arithmetic() }
    }
}

/// Something to do with whichever formula an activation turns out to be.
pub trait Visitor {
    /// What comes of it.
    type Output;

    /// Does it.
    fn visit<F: Formula>(self, constants: Constants) -> Self::Output;
}

/// One activation. Listing it in the registry gives it every type, instruction set, gate and binding.
pub trait Definition {
    /// Its name, in snake case.
    const NAME: &'static str;
    /// Other libraries' names for exactly the same function.
    const ALIASES: &'static [&'static str] = &[];
    /// Its parameters.
    const PARAMETERS: &'static [Parameter] = &[];
    /// Its description.
    const ABOUT: About;

    /// Picks the formula for these parameters and works out its constants.
    fn resolve<V: Visitor>(settings: &Settings, visitor: V) -> V::Output;

    /// For a learned parameter, picks a formula over f64 lanes whose slope is with respect to it.
    #[inline(always)]
    fn resolve_in_parameter<V: Visitor>(_index: usize, _: &Settings, _: V) -> Option<V::Output> {
        None
    }

    /// The value as a textbook gives it. At a kink, the branch taken has the promised derivative.
    fn textbook<R: Real>(x: R, settings: &Settings) -> R;

    /// What it approaches at −∞ and +∞.
    fn asymptotes(_: &Settings) -> [Asymptote; 2] {
        Asymptote::RECTIFIER
    }
}
