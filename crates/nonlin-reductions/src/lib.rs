//! The kernels of [`nonlin`](https://docs.rs/nonlin) that are not one formula on floats: sums along an axis or over
//! terms, and the lookup of bytes. This crate's API is not stable.
//!
//! A *line* is the elements that are summed together. An [`Operation`] is a few sweeps over its lines, each
//! written once, for lines that lie along memory and for lines that lie across it.

mod across;
mod binary;
mod broadcast;
pub mod bytes;
mod entropy;
mod grid;
mod job;
#[cfg(target_arch = "x86_64")]
mod narrow;
mod native;
mod stage;
pub mod tally;
pub mod terms;
mod walk;

pub use binary::Binary;
pub use broadcast::Broadcast;
pub use entropy::Entropy;
pub use grid::copy_strided;
pub use job::{Job, Shape};
pub use native::Operation;
pub use stage::Settings;
