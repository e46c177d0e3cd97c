//! The matrix products behind [`nonlin`](https://docs.rs/nonlin)'s blocks. This crate's API is not stable.
//!
//! A product is `tokens · weightsᵀ`. Tokens are few and weights are many, so the tokens are rearranged, into an
//! [`Operand`], and the weights are read where they lie. A [`Plan`] picks the arrangement, and [`Sums`] collect
//! the results for a range of the weights' rows, in f32. Nothing here starts a thread: the pieces of an operand
//! and the ranges of a product are independent, and no result depends on how they are cut.

mod allocation;
mod buffer;
mod engine;
mod machine;
mod matrix;
mod operand;
mod plan;
mod product;
mod sparse;
mod sums;
#[cfg(test)]
mod tests;
mod tile;

pub use allocation::{OutOfMemory, filled, grown, reserve};
pub use buffer::Buffer;
pub use engine::Engine;
pub use matrix::{Matrix, MatrixError, MatrixMut};
pub use operand::{Operand, Piece};
pub use plan::{Plan, even_parts};
pub use product::Workspace;
pub use sparse::Nonzeros;
pub use sums::Sums;
