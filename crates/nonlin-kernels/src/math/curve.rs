//! Piecewise polynomials in a = |x|, for a function whose closed form is slow.
//!
//! Every curve is fitted twice. With [`Lookup::Columns`] it has sixteen uneven pieces of high degree,
//! held in registers. With [`Lookup::Rows`] it has hundreds of even cubics in memory.

use crate::simd::{Column, Lookup, Notes, Rows, Vectors};

/// One function, in both layouts.
pub struct Curve {
    pub(crate) rows: &'static Rows,
    /// Each power's coefficient in each piece, constant first.
    pub(crate) columns: &'static [Column],
}

/// An activation's lower half, f(−a) = −a·share(a) and f′(−a) = slope(a), over shared pieces.
pub struct Curves {
    pub(crate) rows_per_unit: u32,
    pub(crate) row_reach: f64,
    pub(crate) column_reach: f64,
    /// The piece is the integer nearest a·(first + second·a).
    pub(crate) column_index: [f64; 2],
    pub(crate) centres: &'static Column,
    pub(crate) share: Curve,
    pub(crate) slope: Curve,
}

/// Adding this to an f32 leaves the nearest integer in its lowest bits.
const ROUNDER: f64 = (3u64 << 22) as f64;

impl Curves {
    /// The largest a that the fits hold for.
    pub(crate) const fn reach(&self, lookup: Lookup) -> Option<f64> {
        match lookup {
            Lookup::Columns => Some(self.column_reach),
            Lookup::Rows => Some(self.row_reach),
            Lookup::None => None,
        }
    }

    #[inline(always)]
    fn row_rounder(&self) -> f64 {
        ROUNDER / f64::from(self.rows_per_unit)
    }

    /// Finds the rows for `x`. Done a turn before they are fetched, this hides its long latency.
    #[inline(always)]
    pub(crate) fn note_rows<V: Vectors>(&self, x: V, notes: &mut Notes) {
        (x.abs() + self.row_rounder()).note_rows(notes);
    }

    /// One of these curves at `a`, whose rows have been noted.
    #[inline(always)]
    pub(crate) fn at<V: Vectors>(&self, curve: &Curve, a: V, notes: &Notes) -> V {
        if const { matches!(V::LOOKUP, Lookup::Rows) } {
            let offset = a - ((a + self.row_rounder()) - self.row_rounder());
            let [c0, c1, c2, c3] = a.fetch_rows(curve.rows, notes);
            return c3.mul_add(offset, c2).mul_add(offset, c1).mul_add(offset, c0);
        }
        let [linear, quadratic] = self.column_index;
        let piece = a.mul_add(quadratic, linear).mul_add(a, ROUNDER);
        let offset = a - piece.lookup(self.centres);
        let mut power = curve.columns.len() - 1;
        let mut sum = piece.lookup(&curve.columns[power]);
        while power > 0 {
            power -= 1;
            sum = sum.mul_add(offset, piece.lookup(&curve.columns[power])).in_step();
        }
        sum
    }
}
