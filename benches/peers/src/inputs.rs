//! The values that the libraries are timed on.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand_distr::{Distribution, Normal};

const REAL_LEN: usize = 65_536;
const NORMAL_LEN: usize = 1_000_000;

/// Pre-activations from a model that uses `activation`, or SmolLM2's gates if there is none.
pub fn real(activation: &str) -> Result<Vec<f32>> {
    let file = match activation {
        "gelu" => "minilm.npy",
        "gelu_tanh" => "gpt2.npy",
        _ => "smollm2_gate.npy",
    };
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../crates/nonlin-cli/data").join(file);
    let mut values: Vec<f32> = fs::read(&path)
        .and_then(|bytes| npyz::NpyFile::new(&bytes[..])?.into_vec())
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(values.len() >= REAL_LEN, "{} holds fewer than {REAL_LEN} values", path.display());
    values.truncate(REAL_LEN);
    Ok(values)
}

/// Seeded values from N(0, 2²): too many for a branch predictor to learn.
pub fn normal() -> Result<Vec<f32>> {
    let samples = Normal::new(0.0, 2.0)?.sample_iter(StdRng::seed_from_u64(0));
    Ok(samples.take(NORMAL_LEN).collect())
}
