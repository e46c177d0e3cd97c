//! A study of activations, whose runs Python makes, and its report.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nonlin_lab::comparison::{self, Design, FORMAT_VERSION, PlainBlock, Report};
use nonlin_lab::page::printable;
use pyo3::prelude::*;
use serde_json::Value;

use crate::init::checked_seed;
use crate::value_error;
use crate::width::size;

type Object<'py> = Bound<'py, PyAny>;

/// A design with these seeds. It reads no more of them than a study may have.
fn design(activations: Vec<String>, seeds: &Object<'_>, rates: Vec<f64>) -> PyResult<Design> {
    let mut failure = Ok(());
    let seeds = seeds.try_iter()?.map(|seed| checked_seed(&seed?));
    let seeds = seeds.map_while(|seed| seed.map_err(|error| failure = Err(error)).ok());
    let design = Design::new(activations, seeds, rates);
    failure.map(|()| design)
}

/// The outcomes so far, and a bar that counts them.
#[pyclass(module = "nonlin._native")]
pub struct Study {
    study: comparison::Study,
    bar: ProgressBar,
    /// The runs that were made in this call.
    made: usize,
}

#[pymethods]
impl Study {
    #[new]
    fn new(
        activations: Vec<String>,
        seeds: &Object<'_>,
        learning_rates: Vec<f64>,
        tuning_seeds: Option<&Object<'_>>,
    ) -> PyResult<Self> {
        let mut whole = design(activations, seeds, learning_rates)?;
        if let Some(seeds) = tuning_seeds {
            whole.tuning_seeds = design(Vec::new(), seeds, Vec::new())?.seeds;
        }
        let study = comparison::Study::new(whole).map_err(|error| value_error(printable(&error.0)))?;
        let style = ProgressStyle::with_template("{bar:32} {pos}/{len} runs {eta:>4} left");
        let bar = ProgressBar::hidden().with_style(style.map_err(value_error)?);
        bar.set_length(study.total_runs() as u64);
        Ok(Self { study, bar, made: 0 })
    }

    /// As JSON.
    fn design(&self) -> PyResult<String> {
        serde_json::to_string(self.study.design()).map_err(value_error)
    }

    fn pending(&self) -> Vec<(String, f64, u64)> {
        self.study.pending().into_iter().map(|run| (run.activation, run.learning_rate, run.seed)).collect()
    }

    /// Takes a line of a results file.
    fn restore(&mut self, line: &str) -> PyResult<()> {
        let mut entry: Value = serde_json::from_str(line).map_err(value_error)?;
        let outcome = entry.get_mut("outcome").filter(|outcome| outcome.get("loss").is_some());
        let outcome = outcome.ok_or_else(|| value_error("it has no outcome with a loss"))?.take();
        let (run, outcome) = (serde_json::from_value(entry), serde_json::from_value(outcome));
        self.study.record(&run.map_err(value_error)?, outcome.map_err(value_error)?).map_err(value_error)?;
        self.bar.inc(1);
        Ok(())
    }

    /// The same for a run that has just been made.
    fn record(&mut self, line: &str) -> PyResult<()> {
        self.made += 1;
        self.restore(line)
    }

    /// Only a terminal gets the bar. Runs from before this call do not count towards the time left.
    fn show_progress(&self) {
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
        self.bar.reset_eta();
        self.bar.tick();
    }

    fn hide_progress(&self) {
        self.bar.finish_and_clear();
    }

    /// As JSON.
    fn report(&self) -> PyResult<String> {
        let (mut report, total) = (self.study.report().map_err(value_error)?, self.study.total_runs());
        report.reused_runs = total.saturating_sub(self.made);
        if report.reused_runs > 0 {
            report.notes.push(format!(
                "{} of the {total} runs were reused from the results file.",
                report.reused_runs
            ));
        }
        serde_json::to_string(&report).map_err(value_error)
    }
}

/// A comparison's report, read from its JSON.
#[pyclass(frozen, module = "nonlin._native")]
pub struct Comparison(Report);

#[pymethods]
impl Comparison {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        let foreign = |cause| value_error(format!("not a nonlin comparison: {cause}"));
        let fields: Value = serde_json::from_str(json).map_err(foreign)?;
        match fields["format_version"].as_u64() {
            Some(other) if other != u64::from(FORMAT_VERSION) => Err(value_error(format!(
                "the report has format version {other}, and this nonlin reads version {FORMAT_VERSION}"
            ))),
            _ => serde_json::from_value(fields).map(Self).map_err(foreign),
        }
    }

    fn summary(&self) -> String {
        self.0.to_string()
    }

    fn html(&self) -> String {
        self.0.html()
    }
}

/// The hidden width of a gated block within 1% of this plain one, if there is one.
#[pyfunction]
pub fn gated_hidden(dim: &Object<'_>, hidden: &Object<'_>, bias: bool) -> PyResult<Option<usize>> {
    let plain = PlainBlock { width: size("dim", dim)?, hidden: size("hidden", hidden)?, bias };
    if plain.width == 0 || plain.hidden == 0 {
        return Err(value_error(format!("`dim` is {dim} and `hidden` is {hidden}, expected 1 or more")));
    }
    Ok(plain.has_match().then(|| plain.gated_hidden()))
}
