//! `nonlin plot`: values and derivatives, side by side, as SVG.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use serde_json::json;

use crate::function::{Curve, Function, Parameter, parse_number, parse_parameter};
use crate::{atomic, report};

const INTERVALS: u32 = 1000;
/// Bounds on an axis, far inside those at which placing its ticks overflows.
const LARGEST: f64 = 1e30;
const SMALLEST_RELATIVE_SPAN: f64 = 1e-6;

/// plotters rounds coordinates to whole units, so a pixel is several of them to keep curves smooth.
const PIXEL: u32 = 10;
const WIDTH: u32 = 1000 * PIXEL;
const PANEL_HEIGHT: u32 = 420 * PIXEL;
const LEGEND_LINE_HEIGHT: u32 = 22 * PIXEL;
const FONT: &str = "sans-serif";

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(clap::Args)]
pub struct Args {
    /// What to draw, such as relu gelu elu:alpha=0.5
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Where to write the drawing
    #[arg(short, long, value_name = "FILE.svg")]
    output: PathBuf,
    /// A parameter for every function named, such as alpha=0.2 (repeatable)
    #[arg(long = "param", value_name = "NAME=NUMBER", value_parser = parse_parameter)]
    parameters: Vec<Parameter>,
    /// The left end of the x axis
    #[arg(long, value_name = "X", default_value = "-5", allow_hyphen_values = true, value_parser = parse_number)]
    from: f64,
    /// The right end of the x axis
    #[arg(long, value_name = "X", default_value = "5", allow_hyphen_values = true, value_parser = parse_number)]
    to: f64,
    /// Report what was written as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let path = &args.output;
    ensure!(
        path.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("svg")),
        "plot writes SVG, so {} should end in .svg",
        path.display()
    );
    let x = sample_points(args.from, args.to)?;
    let (mut labels, mut curves) = (Vec::new(), Vec::new());
    for name in &args.names {
        let function = Function::with_inline_parameters(name, &args.parameters)?;
        let curve = function.curve(&x)?;
        ensure!(
            curve.values.iter().chain(&curve.derivatives).all(|y| y.abs() <= LARGEST),
            "{name} or its derivative passes {LARGEST:e} here; narrow --from and --to"
        );
        labels.push(function.to_string());
        curves.push(curve);
    }
    let svg = draw(&x, &labels, &curves)?;
    atomic::write_bytes(path, svg.as_bytes()).with_context(|| atomic::cannot_write(path))?;
    let text = if args.json {
        let output = path.to_string_lossy();
        report::json_text(&json!({ "output": output, "curves": labels, "from": args.from, "to": args.to }))
    } else {
        format!("wrote {}", report::shown_path(path))
    };
    report::print_beside(path, &text)
}

fn sample_points(from: f64, to: f64) -> Result<Vec<f64>> {
    ensure!(from.abs() <= LARGEST && to.abs() <= LARGEST, "--from and --to must lie within ±{LARGEST:e}");
    ensure!(from < to, "--from ({from}) must be less than --to ({to})");
    ensure!(is_drawable(from, to), "--from and --to are too close together to draw");
    Ok((0..=INTERVALS).map(|i| from + (to - from) * f64::from(i) / f64::from(INTERVALS)).collect())
}

fn is_drawable(low: f64, high: f64) -> bool {
    high - low > (SMALLEST_RELATIVE_SPAN * low.abs().max(high.abs())).max(1.0 / LARGEST)
}

fn draw(x: &[f64], labels: &[String], curves: &[Curve]) -> Result<String> {
    let mut svg = String::new();
    let height = PANEL_HEIGHT + (u32::try_from(labels.len())? + 1) * LEGEND_LINE_HEIGHT;
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let (panels, legend) = page.split_vertically(PANEL_HEIGHT);
        let (left, right) = panels.split_horizontally(WIDTH / 2);
        let values: Vec<_> = curves.iter().map(|curve| &curve.values[..]).collect();
        let derivatives: Vec<_> = curves.iter().map(|curve| &curve.derivatives[..]).collect();
        draw_panel(&left, "value", x, &values)?;
        draw_panel(&right, "derivative", x, &derivatives)?;
        draw_legend(&legend, labels)?;
        page.present()?;
    }
    let size = |unit| format!(r#"width="{}" height="{}""#, WIDTH / unit, height / unit);
    Ok(svg.replacen(&size(1), &size(PIXEL), 1))
}

fn draw_panel(area: &Area, title: &str, x: &[f64], lines: &[&[f64]]) -> Result<()> {
    let (across, up) = (x[0]..x[x.len() - 1], vertical_range(&lines.concat()));
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 22 * PIXEL))
        .margin(14 * PIXEL)
        .x_label_area_size(36 * PIXEL)
        .y_label_area_size(50 * PIXEL)
        .build_cartesian_2d(across.clone(), up.clone())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1).stroke_width(PIXEL))
        .axis_style(BLACK.stroke_width(PIXEL))
        .set_all_tick_mark_size(4 * PIXEL)
        .label_style((FONT, 15 * PIXEL))
        .x_label_formatter(&|&tick| tick_label(tick, &across))
        .y_label_formatter(&|&tick| tick_label(tick, &up))
        .x_desc("x")
        .draw()?;
    for (index, line) in lines.iter().enumerate() {
        let points = x.iter().copied().zip(line.iter().copied());
        chart.draw_series(LineSeries::new(points, line_style(index)))?;
    }
    Ok(())
}

fn vertical_range(y: &[f64]) -> Range<f64> {
    let low = y.iter().copied().fold(f64::INFINITY, f64::min);
    let high = y.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let margin = if is_drawable(low, high) { 0.05 * (high - low) } else { high.abs().max(1.0) };
    low - margin..high + margin
}

/// Ticks are sums of steps, whose rounding noise must not be printed.
fn tick_label(tick: f64, axis: &Range<f64>) -> String {
    let is_zero = tick.abs() < 1e-9 * (axis.end - axis.start);
    format!("{:?}", if is_zero { 0.0 } else { tick as f32 })
}

/// The legend has its own space, so that it hides no curve however long it is.
fn draw_legend(area: &Area, labels: &[String]) -> Result<()> {
    for (index, label) in labels.iter().enumerate() {
        let top = index as u32 * LEGEND_LINE_HEIGHT;
        let at = |x: u32, y: u32| ((x * PIXEL) as i32, (top + y * PIXEL) as i32);
        area.draw(&PathElement::new([at(64, 6), at(88, 6)], line_style(index)))?;
        area.draw(&Text::new(label.as_str(), at(96, 0), (FONT, 16 * PIXEL)))?;
    }
    Ok(())
}

fn line_style(index: usize) -> ShapeStyle {
    // Steps of the golden angle keep any number of hues apart.
    let hue = (0.6 + index as f64 * 0.381_966).fract();
    HSLColor(hue, 0.75, 0.42).stroke_width(2 * PIXEL)
}
