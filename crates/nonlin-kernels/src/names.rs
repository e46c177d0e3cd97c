//! Reading names without regard to case, `-` or `_`.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::{Dtype, Isa, Layout};

/// A name that matches nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownName {
    category: &'static str,
    name: String,
    nearest: Vec<&'static str>,
}

impl Display for UnknownName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { category, name, nearest } = self;
        write!(formatter, "unknown {category} `{name}`; the nearest names are {}", nearest.join(", "))
    }
}

impl std::error::Error for UnknownName {}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|letter| !matches!(letter, '-' | '_')).map(|letter| letter.to_ascii_lowercase())
}

/// Whether two spellings are one name.
pub fn same(first: &str, second: &str) -> bool {
    letters(first).eq(letters(second))
}

/// The thing with this name, or an error that suggests the nearest names.
pub fn find<T>(
    category: &'static str,
    name: &str,
    known: impl Iterator<Item = (&'static str, T)> + Clone,
) -> Result<T, UnknownName> {
    const SUGGESTED: usize = 4;
    const LONGEST_SHOWN: usize = 80;
    if let Some((_, found)) = known.clone().find(|(candidate, _)| same(candidate, name)) {
        return Ok(found);
    }
    let name: String = name.chars().take(LONGEST_SHOWN).collect();
    let wanted: String = letters(&name).collect();
    let mut nearest: Vec<_> = known.map(|(candidate, _)| candidate).collect();
    nearest.sort_by_cached_key(|candidate| {
        strsim::osa_distance(&letters(candidate).collect::<String>(), &wanted)
    });
    nearest.truncate(SUGGESTED);
    Err(UnknownName { category, name, nearest })
}

macro_rules! named {
    ($($type:ty: $category:literal),*) => {$(
        impl FromStr for $type {
            type Err = UnknownName;

            fn from_str(name: &str) -> Result<Self, UnknownName> {
                find($category, name, Self::ALL.into_iter().map(|known| (known.name(), known)))
            }
        }

        impl Display for $type {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.name())
            }
        }
    )*};
}

named!(Dtype: "element type", Isa: "instruction set", Layout: "layout");
