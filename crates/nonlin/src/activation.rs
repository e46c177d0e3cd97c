use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use nonlin_kernels::Input::{Output, Slice};
use nonlin_kernels::piecewise::Table;
use nonlin_kernels::{Function, Job, Kind, Parameter, Parameters, Pass, names};

use crate::error::same_length;
use crate::threads::run;
use crate::{About, Asymptote, Dtype, Element, Error, Gate, Real, Result, fit, sums};

/// An element-wise function and its parameters.
///
/// Start from a constant or parse a name, and set parameters with [`with`](Self::with). They are checked
/// there, so every `Activation` is valid.
///
/// ```
/// use nonlin::Activation;
///
/// let leaky = Activation::LeakyRelu.with("alpha", 0.25)?;
/// let mut x = [-2.0f32, 3.0];
/// leaky.forward_in_place(&mut x);
/// assert_eq!(x, [-0.5, 3.0]);
/// assert_eq!("GELU-new".parse(), Ok(Activation::GeluTanh));
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq)]
pub struct Activation {
    kind: Kind,
    given: Parameters,
    /// If it was fitted, in which case the kind is the identity's, which has no parameters.
    table: Option<&'static Table>,
}

macro_rules! constants {
    ($($name:ident in $module:ident,)*) => {
        #[allow(non_upper_case_globals)]
        impl Activation {$(
            #[doc = concat!(stringify!($name), " with its default parameters; see [`about`](Self::about).")]
            pub const $name: Self = Self::of(Kind::$name);
        )*}
    };
}

nonlin_kernels::for_each_activation!(constants);

impl Activation {
    pub(crate) const fn of(kind: Kind) -> Self {
        Self { kind, given: [None; 2], table: None }
    }

    pub(crate) const fn fitted(table: &'static Table) -> Self {
        Self { table: Some(table), ..Self::Identity }
    }

    /// Every activation, with default parameters. PReLU is [a type of its own](crate::Prelu).
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Kind::ALL.iter().map(|&kind| Self::of(kind))
    }

    /// Every name and alias, and the name of each function that this process has fitted or loaded, with what it means.
    pub(crate) fn spellings() -> impl Iterator<Item = (&'static str, Self)> + Clone {
        let built_in = Self::all().flat_map(|activation| {
            let aliases = activation.kind.aliases().iter().copied();
            aliases.chain([activation.name()]).map(move |name| (name, activation))
        });
        built_in.chain(fit::tables().map(|table| (table.name(), Self::fitted(table))))
    }

    /// The name, in snake case.
    pub const fn name(self) -> &'static str {
        match self.table {
            Some(table) => table.name(),
            None => self.kind.name(),
        }
    }

    /// What it is and where it is used.
    pub fn about(self) -> &'static About {
        if self.table.is_some() { &fit::ABOUT } else { self.kind.about() }
    }

    /// Each parameter that it takes, and its value.
    pub fn parameters(self) -> impl Iterator<Item = (&'static str, f64)> {
        let declared = self.kind.parameters().iter().zip(self.given);
        declared.map(|(parameter, given)| (parameter.name, given.unwrap_or(parameter.default)))
    }

    /// The parameters that were set with [`with`](Self::with).
    pub fn given_parameters(self) -> impl Iterator<Item = (&'static str, f64)> {
        let declared = self.kind.parameters().iter().zip(self.given);
        declared.filter_map(|(parameter, given)| Some((parameter.name, given?)))
    }

    /// The same activation with one parameter set.
    ///
    /// It may be any finite number, except that `softplus` needs β > 0 and `celu` α ≠ 0. Types other than
    /// f64 use the nearest f32 that is allowed.
    pub fn with(self, name: &str, value: f64) -> Result<Self> {
        self.with_as(self.name(), name, value)
    }

    /// As [`with`](Self::with), with errors in the name of `function`.
    pub(crate) fn with_as(mut self, function: &'static str, name: &str, value: f64) -> Result<Self> {
        self.given[check_parameter(function, self.kind.parameters(), name, value)?] = Some(value);
        Ok(self)
    }

    #[inline(always)]
    pub(crate) fn function(self) -> Function {
        self.table.map_or(Function::Activation(self.kind, self.given), Function::Fitted)
    }

    /// Writes f(x) to `y`.
    #[inline]
    pub fn forward<T: Element>(self, x: &[T], y: &mut [T]) -> Result<()> {
        same_length([("x", x.len()), ("y", y.len())])?;
        run(&self.function(), Pass::Forward, Job::new([Slice(x)], [y]));
        Ok(())
    }

    /// Replaces `x` with f(x).
    #[inline]
    pub fn forward_in_place<T: Element>(self, x: &mut [T]) {
        run(&self.function(), Pass::Forward, Job::new([Output(0)], [x]));
    }

    /// Writes grad·f′(x) to `dx`. `x` is the forward pass's input, not its output.
    #[inline]
    pub fn backward<T: Element>(self, x: &[T], grad: &[T], dx: &mut [T]) -> Result<()> {
        same_length([("x", x.len()), ("grad", grad.len()), ("dx", dx.len())])?;
        run(&self.function(), Pass::Backward, Job::new([Slice(x), Slice(grad)], [dx]));
        Ok(())
    }

    /// Multiplies `grad` by f′(x).
    #[inline]
    pub fn backward_in_place<T: Element>(self, x: &[T], grad: &mut [T]) -> Result<()> {
        same_length([("x", x.len()), ("grad", grad.len())])?;
        run(&self.function(), Pass::Backward, Job::new([Slice(x), Output(0)], [grad]));
        Ok(())
    }

    /// Writes grad·f″(x) to `out`, for a double backward pass.
    pub fn second_derivative<T: Element>(self, x: &[T], grad: &[T], out: &mut [T]) -> Result<()> {
        same_length([("x", x.len()), ("grad", grad.len()), ("out", out.len())])?;
        run(&self.function(), Pass::Second, Job::new([Slice(x), Slice(grad)], [out]));
        Ok(())
    }

    /// The parameters that have a [gradient](Self::parameter_gradient).
    pub fn learned_parameters(self) -> impl Iterator<Item = &'static str> {
        self.kind.parameters().iter().filter(|parameter| parameter.is_learned).map(|parameter| parameter.name)
    }

    /// The gradient of a learned parameter θ: Σ grad·∂f/∂θ, summed in f64 in an order that depends only on the length.
    pub fn parameter_gradient<T: Element>(self, name: &str, x: &[T], grad: &[T]) -> Result<f64> {
        same_length([("x", x.len()), ("grad", grad.len())])?;
        Ok(sums::parameter_gradient(&self.in_parameter(self.name(), name, T::DTYPE)?, x, &[grad]))
    }

    /// The [gradient](Self::parameter_gradient) of Swish's β.
    pub fn beta_gradient<T: Element>(self, x: &[T], grad: &[T]) -> Result<f64> {
        self.parameter_gradient("beta", x, grad)
    }

    /// With errors in the name of `function`.
    pub(crate) fn in_parameter(self, function: &str, name: &str, dtype: Dtype) -> Result<Function> {
        let learned = |parameter: &Parameter| parameter.is_learned && names::same(parameter.name, name);
        match self.kind.parameters().iter().position(learned) {
            Some(index) => Ok(Function::InParameter(self.kind, self.given, index as u8, dtype)),
            None => Err(Error::WrongKind {
                name: format!("{function}'s {name}"),
                actually: "not a parameter that has a gradient, as swish's and swiglu's beta is",
            }),
        }
    }

    /// The value by its textbook formula, in any precision, with parameters rounded as for `dtype`.
    ///
    /// At a kink it takes the branch whose derivative [`backward`](Self::backward) gives.
    pub fn textbook<R: Real>(self, x: R, dtype: Dtype) -> R {
        match self.table {
            Some(table) => fit::textbook(table.pieces(), x),
            None => self.kind.textbook(&self.given, dtype, x),
        }
    }

    /// Whether it is exactly zero along its negative side, as ReLU is.
    pub fn is_off_below_zero(self) -> bool {
        is_off_below_zero(&self.function())
    }

    /// What it approaches at −∞ and at +∞.
    pub fn asymptotes(self, dtype: Dtype) -> [Asymptote; 2] {
        self.table
            .map_or_else(|| self.kind.asymptotes(&self.given, dtype), |table| fit::asymptotes(table.pieces()))
    }
}

/// No smooth function has underflowed yet at the point that this tries.
pub(crate) fn is_off_below_zero(function: &Function) -> bool {
    let mut result = [1.0];
    run(function, Pass::Gated, Job::new([Slice(&[-4f32]), Slice(&[1.0])], [&mut result]));
    result == [0.0]
}

/// The parameter's place among those declared, if it is one of them and may have this value.
pub(crate) fn check_parameter(
    function: &'static str,
    declared: &[Parameter],
    name: &str,
    value: f64,
) -> Result<usize> {
    let Some(index) = declared.iter().position(|parameter| names::same(parameter.name, name)) else {
        let accepted = declared.iter().map(|parameter| parameter.name).collect();
        return Err(Error::UnknownParameter { function, name: name.to_owned(), accepted });
    };
    let Parameter { name, constraint, .. } = declared[index];
    if !constraint.allows(value) {
        return Err(Error::BadParameter {
            function,
            name,
            value: format!("{value:?}"),
            expected: constraint.expected(),
        });
    }
    Ok(index)
}

/// Writes `name` or `name(alpha=0.2, beta=0.5)`.
pub(crate) fn write_call(
    formatter: &mut fmt::Formatter<'_>,
    name: &str,
    parameters: impl Iterator<Item = (&'static str, f64)>,
) -> fmt::Result {
    let arguments: Vec<_> = parameters.map(|(name, value)| format!("{name}={value:?}")).collect();
    match arguments.is_empty() {
        true => formatter.pad(name),
        false => formatter.pad(&format!("{name}({})", arguments.join(", "))),
    }
}

pub(crate) fn refuse_prelu(name: &str) -> Result<()> {
    if names::same(name, "prelu") {
        return Err(Error::WrongKind {
            name: name.to_owned(),
            actually: "a call of its own, since it takes an array of slopes",
        });
    }
    Ok(())
}

impl FromStr for Activation {
    type Err = Error;

    /// Ignores case, `-` and `_`, and takes the spellings of PyTorch and Hugging Face configs.
    fn from_str(name: &str) -> Result<Self> {
        names::find("activation", name, Self::spellings()).or_else(|unknown| {
            refuse_prelu(name)?;
            if Gate::all().any(|gate| names::same(gate.name(), name)) {
                return Err(Error::WrongKind {
                    name: name.to_owned(),
                    actually: "a gate, which takes two inputs",
                });
            }
            Err(unknown.into())
        })
    }
}

impl Display for Activation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_call(formatter, self.name(), self.given_parameters())
    }
}

impl Debug for Activation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, formatter)
    }
}
