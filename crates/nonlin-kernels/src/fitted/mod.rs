//! Coefficients, all written by `tools/fit.py`.
#![allow(clippy::approx_constant, clippy::excessive_precision)]

pub mod polynomials;
pub mod tables;
