//! The gates that have names.

use nonlin_kernels::gating::Clamp;

use super::Gate;
use crate::{About, Role};

pub(super) struct Entry {
    pub name: &'static str,
    /// A clamped one has a limit that a published model uses.
    pub gate: Gate,
    pub about: About,
}

/// Any other activation as a gate.
pub(super) const UNNAMED: About = About {
    formula: "activation(g) · u",
    range: "(−∞, ∞)",
    gradient: "as the activation's through g, and the activation itself through u",
    cost: "the activation and a product",
    roles: &[Role::Hidden],
    usual_choice: "experiments",
    mends: None,
};

const SWIGLU: About = About {
    formula: "silu(g) · u",
    gradient: "vanishes through both inputs for g below about −7; no jump",
    cost: "an exponential, a division and a product",
    usual_choice: "Llama, Mistral, Qwen and most current language models",
    mends: Some(("silu", "can only scale a signal by itself, never by a second, learned one")),
    ..UNNAMED
};

const GEGLU: About = About {
    formula: "gelu(g) · u",
    gradient: "vanishes through both inputs for g below about −4; no jump",
    cost: "a piecewise polynomial and a product",
    usual_choice: "diffusion transformers and ModernBERT",
    mends: Some(("gelu", "can only scale a signal by itself, never by a second, learned one")),
    ..UNNAMED
};

const CLAMPED: About = About {
    gradient: "as swiglu's, and jumps to exactly 0 where a clamp holds",
    cost: "swiglu and three comparisons",
    mends: Some(("swiglu", "lets outliers grow without bound, which low precision cannot hold")),
    ..UNNAMED
};

pub(super) static ENTRIES: [Entry; 9] = [
    Entry {
        name: "glu",
        gate: Gate::GLU,
        about: About {
            formula: "σ(g) · u",
            gradient: "vanishes through g on both sides, and through u for very negative g; no jump",
            usual_choice: "convolutional language models and Conformer's convolution module",
            mends: None,
            ..SWIGLU
        },
    },
    Entry {
        name: "bilinear",
        gate: Gate::BILINEAR,
        about: About {
            formula: "g · u",
            gradient: "each input's is the other input; no jump",
            cost: "a product",
            usual_choice: "interpretability studies, since the block is a polynomial",
            ..UNNAMED
        },
    },
    Entry {
        name: "reglu",
        gate: Gate::REGLU,
        about: About {
            formula: "relu(g) · u",
            gradient: "exactly 0 through both inputs for g ≤ 0; jumps at g = 0",
            cost: "a comparison and a product",
            usual_choice: "gated blocks that should stay sparse, and tabular transformers",
            ..UNNAMED
        },
    },
    Entry { name: "geglu", gate: Gate::GEGLU, about: GEGLU },
    Entry {
        name: "geglu_tanh",
        gate: Gate::GEGLU_TANH,
        about: About {
            formula: "gelu_tanh(g) · u",
            cost: "a cubic, an exponential, a division and a product",
            usual_choice: "T5 1.1, Flan-T5 and Gemma",
            mends: None,
            ..GEGLU
        },
    },
    Entry { name: "swiglu", gate: Gate::SWIGLU, about: SWIGLU },
    Entry {
        name: "swiglu_gpt_oss",
        gate: Gate::clamped(Clamp::GptOss, 7.0),
        about: About {
            formula: "G σ(1.702 G) · (clamp(u, ±L) + 1), G = min(g, L)",
            range: "within ±L(L + 1)",
            usual_choice: "gpt-oss, with L = 7",
            ..CLAMPED
        },
    },
    Entry {
        name: "swiglu_clamp_input",
        gate: Gate::clamped(Clamp::Input, 10.0),
        about: About {
            formula: "silu(min(g, L)) · clamp(u, ±L)",
            range: "within ±L²",
            usual_choice: "DeepSeek V4, with L = 10",
            ..CLAMPED
        },
    },
    Entry {
        name: "swiglu_clamp_output",
        gate: Gate::clamped(Clamp::Output, 7.0),
        about: About {
            formula: "min(silu(g), L) · clamp(u, ±L)",
            range: "within ±L²",
            usual_choice: "the Step models",
            ..CLAMPED
        },
    },
];
