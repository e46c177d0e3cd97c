//! The accuracy contract, and the oracle and judge that measure it. One binary links faster.

mod common;
mod hard_cases;
mod judge;
mod learned;
mod oracle;
mod sweeps;
