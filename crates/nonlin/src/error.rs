use nonlin_kernels::{Isa, UnknownName};

use crate::{MatrixError, Result};

/// Why a call failed. Nothing has been written, unless it ran out of memory or was interrupted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("`{argument}` has {actual} elements, expected {expected} to match `{reference}`")]
    Length { argument: &'static str, actual: usize, expected: usize, reference: &'static str },

    #[error("`{argument}` {problem}")]
    Shape { argument: &'static str, problem: String },

    #[error("`{output}` overlaps `{other}`, expected separate memory")]
    Overlap { output: &'static str, other: &'static str },

    #[error(transparent)]
    Matrix(#[from] MatrixError),

    #[error(transparent)]
    UnknownName(#[from] UnknownName),

    #[error("`{name}` is {actually}")]
    WrongKind { name: String, actually: &'static str },

    #[error("{function} has no parameter `{name}`; it takes {}", list_or_none(.accepted))]
    UnknownParameter { function: &'static str, name: String, accepted: Vec<&'static str> },

    #[error("{function} needs the parameter `{name}`")]
    MissingParameter { function: &'static str, name: &'static str },

    #[error("`{name}` of {function} is {value}, expected {expected}")]
    BadParameter { function: &'static str, name: &'static str, value: String, expected: &'static str },

    #[error("the function cannot be fitted: {reason} at x = {at:?}")]
    Unfittable { at: f64, reason: String },

    #[error("this is not a table from `fit`: {0}")]
    BadTable(String),

    #[error("the instruction set {0} is not available: this CPU lacks it, or NONLIN_ISA rules it out")]
    Unavailable(Isa),

    #[error("{variable} is `{value}`, expected {expected}")]
    Environment { variable: &'static str, value: String, expected: &'static str },

    #[error("out of memory: {bytes} bytes could not be allocated")]
    OutOfMemory { bytes: usize },

    #[error("the call was interrupted")]
    Interrupted,
}

fn list_or_none(names: &[&str]) -> String {
    if names.is_empty() { "none".to_owned() } else { names.join(" and ") }
}

/// Checks that every other argument is as long as the first.
#[inline(always)]
pub(crate) fn same_length<const N: usize>(arguments: [(&'static str, usize); N]) -> Result<()> {
    let (reference, expected) = arguments[0];
    match arguments.into_iter().find(|&(_, actual)| actual != expected) {
        Some((argument, actual)) => Err(Error::Length { argument, actual, expected, reference }),
        None => Ok(()),
    }
}
