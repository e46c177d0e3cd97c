//! The look that nonlin's HTML reports share: one file with no script, in light and dark, at any width.
//!
//! Text goes in through [`maud`], which escapes it. `style.css` has the classes for cards, grids and tables.
//!
//! ```
//! use nonlin_lab::page::{Axis, Chart, Ink, Mark, Series, document, section};
//!
//! let losses = Series::new("<relu>", Ink::Series(0), Mark::Line(vec![(1.0, 2.3), (100.0, 0.04)]));
//! let chart = Chart { x: Axis::whole("step"), y: Axis::log("loss"), series: vec![losses] };
//! let page = document("Comparison", "One arm", section("Learning", "On held-out rows.", chart));
//! assert!(page.contains("&lt;relu&gt;"));
//! ```

mod axis;
mod chart;

pub use axis::Axis;
pub use chart::{Chart, Mark, Series};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

/// A colour, by its meaning. The stylesheet gives each a light and a dark form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Ink {
    /// The nth of several things to tell apart. They repeat after [`Ink::DISTINCT`].
    Series(usize),
    Muted,
    Info,
    Warning,
    Error,
}

impl Ink {
    /// How many series have a colour of their own.
    pub const DISTINCT: usize = 8;

    /// The class that sets the CSS variable `--ink`.
    pub fn class(self) -> String {
        match self {
            Self::Series(index) => format!("ink-{}", index % Self::DISTINCT),
            other => format!("ink-{other:?}").to_lowercase(),
        }
    }
}

/// A whole page. Its policy forbids scripts and every kind of fetch.
pub fn document(title: &str, subtitle: &str, body: impl Render) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · nonlin" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { main {
                header { p.brand { "nonlin" } h1 { (title) } p.note { (subtitle) } }
                (body)
            } }
        }
    };
    page.into_string()
}

/// A heading, a note on how to read what follows, and the content.
pub fn section(heading: &str, note: &str, content: impl Render) -> Markup {
    html! { section { h2 { (heading) } @if !note.is_empty() { p.note { (note) } } (content) } }
}

/// A coloured label.
pub fn badge(ink: Ink, text: &str) -> Markup {
    html! { span class={ "badge " (ink.class()) } { (text) } }
}

/// Whether it is a control character, or one that reorders a line.
pub fn steers_a_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A user's text with the characters that steer a terminal, or reorder a line, spelt out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_a_terminal(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
