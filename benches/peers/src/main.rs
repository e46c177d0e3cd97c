//! Races nonlin against rten-vecmath and tract-linalg on one thread, in one process.

mod inputs;
mod race;

use anyhow::Result;
use nonlin::Activation;

use race::{Duel, Placement};

const ACTIVATIONS: [&str; 8] = ["sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "elu", "softplus", "mish"];

/// Each library meets nonlin in every way that it can be called.
const OPPONENTS: [(&str, Placement); 3] =
    [("rten", Placement::Separate), ("rten", Placement::InPlace), ("tract", Placement::InPlace)];

fn main() -> Result<()> {
    nonlin::check_environment()?;
    nonlin::set_num_threads(1);
    println!("nonlin on {}, one thread, f32.", nonlin::isa());
    println!("ns: the best time for one element. ratio: their time over nonlin's. ULP: the worst error.");

    report("65,536 real pre-activations", inputs::real)?;
    report("1,000,000 values from N(0, 2²)", |_| inputs::normal())
}

fn report(title: &str, input_for: impl Fn(&str) -> Result<Vec<f32>>) -> Result<()> {
    let mut cases = Vec::new();
    for name in ACTIVATIONS {
        cases.push((name.parse::<Activation>()?, input_for(name)?));
    }
    for (library, placement) in OPPONENTS {
        println!("\n## {title}: {library}, {placement}\n");
        print_table(library, &race::run(&cases, library, placement));
    }
    Ok(())
}

fn print_table(library: &str, duels: &[Duel]) {
    let row = |name: &str, cells: [String; 5]| {
        println!("| {name:<14} | {} |", cells.map(|cell| format!("{cell:>10}")).join(" | "));
    };
    let theirs = |unit: &str| format!("{library} {unit}");
    row("activation", ["nonlin ns".into(), theirs("ns"), "ratio".into(), "nonlin ULP".into(), theirs("ULP")]);
    row("---", ["---:"; 5].map(String::from));
    for duel in duels {
        row(
            duel.activation.name(),
            [
                format!("{:.3}", duel.ours.nanoseconds),
                duel.theirs.map(|score| format!("{:.3}", score.nanoseconds)).unwrap_or_default(),
                duel.ratio().map(|ratio| format!("{ratio:.2}")).unwrap_or_default(),
                format_error(duel.ours.error),
                duel.theirs.map(|score| format_error(score.error)).unwrap_or_default(),
            ],
        );
    }
    let logarithms: Vec<f64> = duels.iter().filter_map(Duel::ratio).map(f64::ln).collect();
    let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    row("geometric mean", ["", "", &format!("{mean:.2}"), "", ""].map(String::from));
}

fn format_error(ulp: f64) -> String {
    if ulp < 1000.0 { format!("{ulp:.2}") } else { format!("{ulp:.1e}") }
}
