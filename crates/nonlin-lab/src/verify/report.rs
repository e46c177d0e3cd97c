//! What the judge found.

use std::fmt;

use nonlin::Dtype;
use serde::{Serialize, Serializer};

use super::{Function, Place, Quantity};

/// A broken rule of the contract.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The error exceeds its bound.
    Bound,
    /// The output has the wrong sign.
    Sign,
    /// The output is outside the function's range.
    Range,
    /// An infinite input did not give the limit.
    Limit,
    /// A flat side gave a gradient other than 0.
    FlatSide,
    /// The output is infinite, though neither the true result nor a factor overflows.
    Overflow,
    /// The output should be NaN and is not.
    NanLost,
    /// The output is NaN and should not be.
    NanMade,
}

/// One element's inputs, output and verdict.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Case {
    /// The activation's input, or the gate's gate.
    #[serde(serialize_with = "number")]
    pub x: f64,
    /// The gate's value.
    #[serde(serialize_with = "number")]
    pub value: f64,
    /// The incoming gradient.
    #[serde(serialize_with = "number")]
    pub grad: f64,
    /// The output.
    #[serde(serialize_with = "number")]
    pub got: f64,
    /// The true result, as the nearest `f64`.
    #[serde(serialize_with = "number")]
    pub want: f64,
    /// In ULP; for second derivatives, a share of the tolerance. What underflows counts as exact.
    #[serde(serialize_with = "number")]
    pub error: f64,
    /// What is left of the error after the absolute allowance near a root. The bound applies to this.
    #[serde(serialize_with = "number")]
    pub beyond_allowance: f64,
    /// The rule that the output breaks.
    pub fault: Option<Fault>,
}

/// The verdict on many outputs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Finding {
    /// How many outputs were judged.
    pub checked: u64,
    /// How many of them break the contract.
    pub violations: u64,
    /// The output with the largest error.
    pub worst: Option<Case>,
    /// The output with the largest error beyond its allowance.
    pub worst_beyond_allowance: Option<Case>,
    /// The worst output for each rule that is broken.
    pub faults: Vec<Case>,
}

/// The verdict on one of the library's outputs, in one type, on one instruction set.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// What was measured.
    #[serde(serialize_with = "text")]
    pub function: Function,
    /// The element type.
    #[serde(serialize_with = "text")]
    pub dtype: Dtype,
    /// Which output.
    pub quantity: Quantity,
    /// The instruction set, or the GPU.
    #[serde(serialize_with = "text")]
    pub isa: Place,
    /// The largest error that the contract allows.
    pub bound: f64,
    /// The verdict.
    #[serde(flatten)]
    pub finding: Finding,
}

impl Finding {
    /// The largest error, or 0 if nothing was judged.
    pub fn error(&self) -> f64 {
        self.worst.map_or(0.0, |case| case.error)
    }

    /// The largest error beyond an allowance, which is what the bound applies to.
    pub fn beyond_allowance(&self) -> f64 {
        self.worst_beyond_allowance.map_or(0.0, |case| case.beyond_allowance)
    }

    /// Whether every output keeps the contract.
    pub fn passed(&self) -> bool {
        self.violations == 0
    }

    /// Takes in the verdict on further outputs.
    pub fn merge(&mut self, other: &Self) {
        self.checked += other.checked;
        self.violations += other.violations;
        let worst = other.worst.iter().chain(&other.worst_beyond_allowance);
        worst.chain(&other.faults).for_each(|&case| self.keep_if_worst(case));
    }

    pub(super) fn record(&mut self, case: Case) {
        self.violations += u64::from(case.fault.is_some());
        self.keep_if_worst(case);
    }

    fn keep_if_worst(&mut self, case: Case) {
        if self.worst.is_none() || case.error > self.error() {
            self.worst = Some(case);
        }
        if self.worst_beyond_allowance.is_none() || case.beyond_allowance > self.beyond_allowance() {
            self.worst_beyond_allowance = Some(case);
        }
        match self.faults.iter_mut().find(|kept| kept.fault == case.fault) {
            Some(kept) if case.error > kept.error => *kept = case,
            None if case.fault.is_some() => self.faults.push(case),
            _ => {}
        }
    }
}

/// JSON has no infinities or NaN, so those are written as text.
fn number<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if value.is_finite() { serializer.serialize_f64(*value) } else { text(value, serializer) }
}

fn text<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bound => "over the bound",
            Self::Sign => "wrong sign",
            Self::Range => "out of range",
            Self::Limit => "not the limit",
            Self::FlatSide => "gradient on a flat side",
            Self::Overflow => "needless overflow",
            Self::NanLost => "NaN lost",
            Self::NanMade => "needless NaN",
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(fault) = self.fault {
            write!(f, "{fault} at ")?;
        }
        write!(f, "x = {:?}", self.x)?;
        for (name, multiplier) in [("value", self.value), ("grad", self.grad)] {
            if multiplier != 1.0 {
                write!(f, ", {name} = {multiplier:?}")?;
            }
        }
        write!(f, ": got {:?}, want {:?}, error ", self.got, self.want)?;
        if self.error < 1e4 { write!(f, "{:.3}", self.error) } else { write!(f, "{:.1e}", self.error) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { function, dtype, quantity, isa, finding, .. } = self;
        let Finding { violations, checked, .. } = finding;
        write!(f, "{function} {dtype} {quantity} on {isa}: {violations} of {checked} break the contract")?;
        finding.faults.iter().try_for_each(|case| write!(f, "\n    {case}"))
    }
}
