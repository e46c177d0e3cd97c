//! The header of an `.npy` file, and the checks that make it safe to believe.

use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ndarray_npy::npy::header::{self as format, Layout, ParseHeaderError, ReadHeaderError};
use nonlin::Dtype;
use py_literal::Value;

/// The most that format version 1 can hold. A float array's header needs under 2,000.
const MAX_TEXT_BYTES: usize = 65_535;
const MAX_PREFIX_BYTES: usize = 12;
/// NumPy's own limit.
const MAX_AXES: usize = 64;
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    C,
    Fortran,
}

impl Order {
    /// `shape` with the axis that varies slowest in memory first.
    pub fn arrange(self, shape: &[usize]) -> Vec<usize> {
        (0..shape.len()).map(|axis| shape[self.position(axis, shape.len())]).collect()
    }

    /// Where `axis` stands once `rank` axes are arranged.
    pub fn position(self, axis: usize, rank: usize) -> usize {
        match self {
            Self::C => axis,
            Self::Fortran => rank - 1 - axis,
        }
    }
}

pub struct Header {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub order: Order,
    pub(super) foreign_byte_order: bool,
}

impl Header {
    pub fn new(dtype: Dtype, shape: Vec<usize>, order: Order) -> Self {
        Self { dtype, shape, order, foreign_byte_order: false }
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Leaves `source` at the first element.
    pub(super) fn read(source: &mut dyn Read) -> Result<Self> {
        let parsed = format::Header::from_reader(&mut &read_bounded(source)?[..]).map_err(explain)?;
        let (dtype, foreign_byte_order) = element_type(&parsed.type_descriptor)?;
        let shape = parsed.shape;
        ensure!(shape.len() <= MAX_AXES, "it has {} axes; the limit is {MAX_AXES}", shape.len());
        // Zeros are skipped so that every partial product of an empty shape is safe too.
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)));
        ensure!(
            bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok()),
            "its header claims the shape {}, which is too large for any file",
            shape_text(&shape)
        );
        let order = if parsed.layout.is_fortran() { Order::Fortran } else { Order::C };
        Ok(Self { dtype, shape, order, foreign_byte_order })
    }

    pub(super) fn check_data_size(&self, held: u64) -> Result<()> {
        let claimed = (self.len() * self.dtype.size()) as u64;
        let claim = format!(
            "its header claims {claimed} bytes of data ({}, shape {}) but the file holds {held}",
            self.dtype,
            shape_text(&self.shape)
        );
        ensure!(held >= claimed, "it is truncated: {claim}");
        ensure!(held == claimed, "{claim}; if several arrays were saved to it, give each its own file");
        Ok(())
    }

    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let header = format::Header {
            type_descriptor: Value::String(format!("{NATIVE}f{}", self.dtype.size())),
            layout: if self.order == Order::C { Layout::Standard } else { Layout::Fortran },
            shape: self.shape.clone(),
        };
        Ok(header.to_bytes()?)
    }
}

/// A shape as Python prints it.
pub fn shape_text(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", sizes.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The header's bytes. The parser allocates whatever length a file claims, and takes exponential
/// time over nested brackets, so both are bounded here.
fn read_bounded(source: &mut dyn Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_PREFIX_BYTES as u64).read_to_end(&mut bytes)?;
    let (prefix_len, text_len) = match bytes[..] {
        [] => bail!("it is empty, not an .npy file"),
        [b'P', b'K', ..] => bail!("it is a zip archive (.npz or .pt); save one array with numpy.save"),
        _ if !bytes.starts_with(b"\x93NUMPY") => bail!("it is not an .npy file, as numpy.save writes"),
        [.., 1, _, a, b, _, _] if bytes.len() == MAX_PREFIX_BYTES => {
            (10, usize::from(u16::from_le_bytes([a, b])))
        }
        [.., 2 | 3, _, a, b, c, d] if bytes.len() == MAX_PREFIX_BYTES => {
            (12, u32::from_le_bytes([a, b, c, d]) as usize)
        }
        [_, _, _, _, _, _, major @ (0 | 4..), minor, ..] => {
            bail!("its format version is {major}.{minor}; 1.0, 2.0 and 3.0 can be read")
        }
        _ => bail!("it is truncated inside its header"),
    };
    ensure!(
        text_len <= MAX_TEXT_BYTES,
        "its header claims to be {text_len} bytes long; the limit is {MAX_TEXT_BYTES}"
    );
    let rest = (prefix_len + text_len).saturating_sub(bytes.len());
    let found = source.take(rest as u64).read_to_end(&mut bytes)?;
    ensure!(found == rest, "it is truncated inside its header, which claims to be {text_len} bytes long");
    ensure!(
        bytes[prefix_len..].iter().filter(|byte| b"{[(".contains(byte)).count() <= 2,
        "its header describes a structured type or is damaged; save a plain array of float16, float32 or float64"
    );
    Ok(bytes)
}

fn explain(error: ReadHeaderError) -> anyhow::Error {
    match error {
        // This one would quote the whole header, control characters and all.
        ReadHeaderError::Parse(ParseHeaderError::DictParse(_)) => {
            anyhow!("its header is damaged: it is not a Python dictionary")
        }
        other => anyhow!("its header is damaged: {other}"),
    }
}

/// The type that a descriptor such as `<f4` names, and whether its bytes need reversing.
fn element_type(descriptor: &Value) -> Result<(Dtype, bool)> {
    let text = descriptor.as_string().context("its header's type is not a string such as '<f4'")?;
    let code = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
    let dtype = match code {
        "f2" => Dtype::F16,
        "f4" => Dtype::F32,
        "f8" => Dtype::F64,
        _ => {
            let convert = "convert it with x.astype(numpy.float32)";
            let (kind, advice) = match code.chars().next() {
                Some('i' | 'u') => ("integers", convert),
                Some('b') => ("booleans", convert),
                Some('f') => ("floats of another width", convert),
                Some('c') => ("complex numbers", "save x.real or x.imag"),
                Some('V') if code == "V2" => (
                    "untyped bytes, as NumPy saves bfloat16",
                    "convert it with x.view(ml_dtypes.bfloat16).astype(numpy.float32)",
                ),
                Some('O') => ("pickled objects", convert),
                Some('U' | 'S') => ("strings", convert),
                _ => ("elements of another type", "convert it before saving"),
            };
            bail!("it holds {kind} (dtype {descriptor}), not float16, float32 or float64; {advice}")
        }
    };
    Ok((dtype, text.starts_with(['<', '>']) && !text.starts_with(NATIVE)))
}
