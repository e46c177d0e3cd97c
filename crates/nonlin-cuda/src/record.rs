//! Lanes that write down each operation as a line of CUDA C.

use std::cell::RefCell;
use std::fmt::Write;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Sub};

use nonlin_kernels::Lanes;

#[derive(PartialEq)]
struct Line {
    kind: &'static str,
    /// An expression with `$` in place of each operand.
    pattern: String,
    operands: Vec<usize>,
    is_constant: bool,
}

/// A select whose second operand is worked out only where the first holds.
const BRANCH: &str = "$ ? $() : $";

/// The operations so far, each written once.
#[derive(Default)]
pub struct Tape(RefCell<Vec<Line>>);

impl Tape {
    fn push(&self, line: Line) -> usize {
        let mut lines = self.0.borrow_mut();
        lines.iter().position(|known| *known == line).unwrap_or_else(|| {
            lines.push(line);
            lines.len() - 1
        })
    }

    fn leaf(&self, pattern: String, is_constant: bool) -> usize {
        self.push(Line { kind: "", pattern, operands: Vec::new(), is_constant })
    }

    #[inline(never)]
    fn operation(&self, kind: &'static str, pattern: &str, operands: &[usize]) -> usize {
        let is_constant = operands.iter().all(|&operand| self.0.borrow()[operand].is_constant);
        self.push(Line { kind, pattern: pattern.to_owned(), operands: operands.to_vec(), is_constant })
    }

    #[inline(never)]
    fn constant(&self, value: f64, is_wide: bool) -> usize {
        let literal = match value as f32 {
            _ if is_wide && value.is_finite() => format!("{value:e}"),
            narrow if narrow.is_finite() => format!("{narrow:e}f"),
            narrow if is_wide => format!("(double)__uint_as_float({:#x}u)", narrow.to_bits()),
            narrow => format!("__uint_as_float({:#x}u)", narrow.to_bits()),
        };
        self.leaf(literal, true)
    }

    pub fn input<const P: Precision>(&self, index: usize) -> Value<'_, P> {
        Value(self, self.leaf(format!("{}in[{index}]", if P == WIDE { "(double)" } else { "" }), false))
    }

    /// The statements that set `out`, without whatever it does not depend on.
    pub fn statements<const P: Precision>(&self, outputs: &[Value<'_, P>]) -> String {
        let (lines, roots) = (self.0.borrow(), outputs.iter().map(|output| output.1).collect::<Vec<_>>());
        let mut text = scope(&lines, &roots, vec![false; lines.len()], "    ");
        for (index, &root) in roots.iter().enumerate() {
            let _ = writeln!(text, "    out[{index}] = {};", name(&lines, root));
        }
        text
    }
}

fn name(lines: &[Line], index: usize) -> String {
    if lines[index].operands.is_empty() { lines[index].pattern.clone() } else { format!("v{index}") }
}

/// Declares what `roots` need and an enclosing scope has not declared.
fn scope(lines: &[Line], roots: &[usize], mut is_declared: Vec<bool>, indent: &str) -> String {
    let mut is_needed = vec![false; lines.len()];
    roots.iter().for_each(|&root| is_needed[root] = true);
    for (index, line) in lines.iter().enumerate().rev() {
        is_needed[index] &= !is_declared[index] && !line.operands.is_empty();
        for (place, &operand) in line.operands.iter().enumerate() {
            is_needed[operand] |= is_needed[index] && !(line.pattern == BRANCH && place == 1);
        }
    }
    let mut text = String::new();
    for (index, line) in lines.iter().enumerate().filter(|&(index, _)| is_needed[index]) {
        let mut operands: Vec<_> = line.operands.iter().map(|&operand| name(lines, operand)).collect();
        if line.pattern == BRANCH {
            let body = scope(lines, &line.operands[1..2], is_declared.clone(), &format!("{indent}    "));
            operands[1] = format!("[&] {{\n{body}{indent}    return {};\n{indent}}}", operands[1]);
        }
        let expression = operands.iter().fold(line.pattern.clone(), |text, name| text.replacen('$', name, 1));
        let _ = writeln!(text, "{indent}const {} v{index} = {expression};", line.kind);
        is_declared[index] = true;
    }
    text
}

/// The arithmetic of a [`Value`].
pub type Precision = u8;
/// f32 that is bound for 16 bits, so that the hardware's approximations will do.
pub const ROUGH: Precision = 0;
/// f32, correctly rounded.
pub const SINGLE: Precision = 1;
/// f64, correctly rounded.
pub const WIDE: Precision = 2;

/// One number in one thread.
#[derive(Clone, Copy)]
pub struct Value<'a, const P: Precision>(&'a Tape, usize);

#[derive(Clone, Copy)]
pub struct Truth<'a>(&'a Tape, usize);

impl<'a, const P: Precision> Value<'a, P> {
    fn number(self, pattern: &str, operands: &[usize]) -> Self {
        Self(self.0, self.0.operation(if P == WIDE { "double" } else { "float" }, pattern, operands))
    }

    /// An operation that CUDA names differently for f32 and for f64.
    fn typed(self, patterns: [&str; 2], operands: &[usize]) -> Self {
        self.number(patterns[usize::from(P == WIDE)], operands)
    }

    fn truth(self, pattern: &str, operands: &[usize]) -> Truth<'a> {
        Truth(self.0, self.0.operation("bool", pattern, operands))
    }
}

// Plain operators could be fused, which would spoil the sums that carry a rounding error along.
macro_rules! operators {
    ($($operator:ident $method:ident $name:literal),*) => {$(
        impl<const P: Precision> $operator for Value<'_, P> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.typed([concat!("__f", $name, "_rn($, $)"), concat!("__d", $name, "_rn($, $)")], &[self.1, other.1])
            }
        }
    )*};
}

operators!(Add add "add", Sub sub "sub", Mul mul "mul");
nonlin_kernels::constant_operators!([const P: Precision] Value<'_, P>);

impl<const P: Precision> Div for Value<'_, P> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        // A parameter may be so large or so small that its reciprocal is out of range.
        if P != ROUGH || self.0.0.borrow()[divisor.1].is_constant {
            return self.typed(["__fdiv_rn($, $)", "__ddiv_rn($, $)"], &[self.1, divisor.1]);
        }
        let reciprocal = self.number("rough_reciprocal($)", &[divisor.1]);
        if self.1 == self.splat(1.0).1 { reciprocal } else { Mul::mul(self, reciprocal) }
    }
}

impl<const P: Precision> Neg for Value<'_, P> {
    type Output = Self;

    fn neg(self) -> Self {
        self.number("-($)", &[self.1])
    }
}

impl BitAnd for Truth<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0, self.0.operation("bool", "$ && $", &[self.1, other.1]))
    }
}

impl BitOr for Truth<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0, self.0.operation("bool", "$ || $", &[self.1, other.1]))
    }
}

impl<'a, const P: Precision> Lanes for Value<'a, P> {
    type Mask = Truth<'a>;

    const WIDE: bool = P == WIDE;
    const DOUBLE: bool = P == WIDE;
    const ROUGH: bool = P == ROUGH;

    fn splat(self, constant: f64) -> Self {
        Self(self.0, self.0.constant(constant, P == WIDE))
    }

    fn multiply_add(self, factor: Self, addend: Self) -> Self {
        self.typed(["__fmaf_rn($, $, $)", "__fma_rn($, $, $)"], &[self.1, factor.1, addend.1])
    }

    fn fused_multiply_add(self, factor: Self, addend: Self) -> Self {
        self.multiply_add(factor, addend)
    }

    fn sqrt(self) -> Self {
        self.typed([if P == ROUGH { "rough_sqrt($)" } else { "__fsqrt_rn($)" }, "__dsqrt_rn($)"], &[self.1])
    }

    fn abs(self) -> Self {
        self.typed(["fabsf($)", "fabs($)"], &[self.1])
    }

    fn copysign(self, sign: Self) -> Self {
        self.typed(["copysignf($, $)", "copysign($, $)"], &[self.1, sign.1])
    }

    fn lesser(self, bound: Self) -> Self {
        if P == WIDE {
            bound.select(bound.is_less(self), self)
        } else {
            self.number("lesser($, $)", &[self.1, bound.1])
        }
    }

    fn greater(self, bound: Self) -> Self {
        if P == WIDE {
            bound.select(self.is_less(bound), self)
        } else {
            self.number("greater($, $)", &[self.1, bound.1])
        }
    }

    fn is_less(self, other: Self) -> Truth<'a> {
        self.truth("$ < $", &[self.1, other.1])
    }

    fn is_less_or_equal(self, other: Self) -> Truth<'a> {
        self.truth("$ <= $", &[self.1, other.1])
    }

    fn is_equal(self, other: Self) -> Truth<'a> {
        self.truth("$ == $", &[self.1, other.1])
    }

    fn is_sign_negative(self) -> Truth<'a> {
        self.truth(
            if P == WIDE { "__double_as_longlong($) < 0" } else { "(int)__float_as_uint($) < 0" },
            &[self.1],
        )
    }

    fn select(self, mask: Truth<'a>, otherwise: Self) -> Self {
        self.number("$ ? $ : $", &[mask.1, self.1, otherwise.1])
    }

    #[inline(always)]
    fn unless_rarely(self, mask: Truth<'a>, replacement: impl FnOnce() -> Self) -> Self {
        self.number(BRANCH, &[mask.1, replacement().1, self.1])
    }

    fn shift_into_exponent(self) -> Self {
        let wide = "__longlong_as_double((unsigned long long)__double_as_longlong($) << 52)";
        self.typed(["__uint_as_float(__float_as_uint($) << 23)", wide], &[self.1])
    }

    fn exp2(self) -> Self {
        self.number("rough_exp2($)", &[self.1])
    }
}
