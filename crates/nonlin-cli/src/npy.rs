//! Reading and writing `.npy` files a tile at a time.

mod header;
mod tile;

use std::fs::{self, File};
use std::io::{Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayViewD, ArrayViewMutD};
use nonlin::Element;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use header::{Header, Order, shape_text};
pub use tile::{Tile, tiles};

/// An element that is its bytes.
pub trait Stored: Element + FromBytes + IntoBytes + Immutable {}
impl<T: Element + FromBytes + IntoBytes + Immutable> Stored for T {}

/// Calls a generic function with the element type that a file's `Dtype` names.
macro_rules! with_element_type {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            nonlin::Dtype::F16 => $function::<nonlin::f16>($($argument),*),
            nonlin::Dtype::F32 => $function::<f32>($($argument),*),
            nonlin::Dtype::F64 => $function::<f64>($($argument),*),
            nonlin::Dtype::Bf16 => unreachable!("no .npy header names bf16"),
        }
    };
}
pub(crate) use with_element_type;

trait Source: Read + Seek {}
impl<S: Read + Seek> Source for S {}

/// An array whose header has been checked against the size of its file.
pub struct Reader {
    pub name: String,
    pub header: Header,
    source: Box<dyn Source>,
    data_start: u64,
}

/// Memory that is reused from one tile to the next.
#[derive(Default)]
pub struct Buffer<T> {
    elements: Vec<T>,
    transposed: Vec<T>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
            Self::new(path.display().to_string(), Box::new(File::open(path)?))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn embedded(name: &str, bytes: &'static [u8]) -> Result<Self> {
        Self::new(name.to_owned(), Box::new(Cursor::new(bytes)))
    }

    fn new(name: String, mut source: Box<dyn Source>) -> Result<Self> {
        let header = Header::read(&mut source)?;
        let data_start = source.stream_position()?;
        header.check_data_size(source.seek(SeekFrom::End(0))?.saturating_sub(data_start))?;
        Ok(Self { name, header, source, data_start })
    }

    /// The first `limit` elements as they lie in the file, or all of them if there are fewer.
    pub fn read_first<T: Stored>(&mut self, limit: usize) -> Result<Vec<T>> {
        let mut elements = vec![T::default(); self.header.len().min(limit)];
        self.read_run(0, elements.as_mut_bytes())?;
        Ok(elements)
    }

    /// The elements of `tile`, laid out in `order`, which is also the order of the tile's axes.
    pub fn read_tile<'b, T: Stored>(
        &mut self,
        tile: &Tile,
        order: Order,
        buffer: &'b mut Buffer<T>,
    ) -> Result<&'b [T]> {
        buffer.elements.resize(tile.len(), T::default());
        if order == self.header.order {
            self.read_runs(tile, buffer.elements.as_mut_bytes())?;
            return Ok(&buffer.elements);
        }
        let stored = tile.reversed();
        self.read_runs(&stored, buffer.elements.as_mut_bytes())?;
        buffer.transposed.resize(tile.len(), T::default());
        ArrayViewMutD::from_shape(tile.extents(), &mut buffer.transposed)?
            .assign(&ArrayViewD::from_shape(stored.extents(), &buffer.elements)?.t());
        Ok(&buffer.transposed)
    }

    fn read_runs(&mut self, tile: &Tile, bytes: &mut [u8]) -> Result<()> {
        let (run_len, starts) = tile.runs();
        let runs = bytes.chunks_mut(run_len * self.header.dtype.size());
        starts.zip(runs).try_for_each(|(start, run)| self.read_run(start, run))
    }

    fn read_run(&mut self, start: usize, bytes: &mut [u8]) -> Result<()> {
        let size = self.header.dtype.size();
        self.source
            .seek(SeekFrom::Start(self.data_start + (start * size) as u64))
            .and_then(|_| self.source.read_exact(bytes))
            .with_context(|| format!("cannot read {}", self.name))?;
        if self.header.foreign_byte_order {
            match size {
                2 => swap_bytes::<2>(bytes),
                4 => swap_bytes::<4>(bytes),
                _ => swap_bytes::<8>(bytes),
            }
        }
        Ok(())
    }
}

/// The size is a constant so that the loop vectorises.
fn swap_bytes<const SIZE: usize>(bytes: &mut [u8]) {
    bytes.as_chunks_mut::<SIZE>().0.iter_mut().for_each(|element| element.reverse());
}

/// Writes an array in this machine's byte order, tile by tile.
pub struct Writer<'f> {
    file: &'f mut File,
    data_start: u64,
}

impl<'f> Writer<'f> {
    pub fn new(file: &'f mut File, header: &Header) -> Result<Self> {
        let header = header.to_bytes()?;
        file.write_all(&header)?;
        Ok(Self { file, data_start: header.len() as u64 })
    }

    pub fn write_tile<T: Stored>(&mut self, tile: &Tile, elements: &[T]) -> Result<()> {
        let (run_len, starts) = tile.runs();
        for (start, run) in starts.zip(elements.chunks(run_len)) {
            self.file.seek(SeekFrom::Start(self.data_start + (start * size_of::<T>()) as u64))?;
            self.file.write_all(run.as_bytes())?;
        }
        Ok(())
    }
}
