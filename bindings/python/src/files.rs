//! Writing users' files, and checking the JSON that is read from them.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use serde_json::Value;

use crate::value_error;

/// The subclass of `OSError` that Python's own call would raise, with the path.
fn os_error(error: io::Error, path: &Path) -> PyErr {
    match error.raw_os_error() {
        Some(code) if cfg!(unix) => {
            PyOSError::new_err((code, error.to_string(), path.as_os_str().to_owned()))
        }
        _ => io::Error::new(error.kind(), format!("cannot write {path:?}: {error}")).into(),
    }
}

/// Writes UTF-8. If that fails, the path is as it was.
#[pyfunction]
pub fn write_file(py: Python<'_>, path: PathBuf, text: &str) -> PyResult<()> {
    py.detach(|| nonlin_cli::write_bytes(&path, text.as_bytes())).map_err(|error| os_error(error, &path))
}

/// Why the text is not a JSON object that Python's recursive parser can safely be given, if it is not.
#[pyfunction]
pub fn json_problem(text: &str) -> Option<String> {
    Some(match serde_json::from_str(text) {
        Ok(Value::Object(_)) => return None,
        Ok(_) => "it is not a JSON object".to_owned(),
        Err(_) if text.trim().is_empty() => "it is empty".to_owned(),
        Err(error) if error.is_eof() => format!("it is truncated ({error})"),
        Err(error) if error.to_string().starts_with("recursion limit") => {
            format!("it is nested too deeply ({error})")
        }
        Err(error) => format!("it is not JSON ({error})"),
    })
}

/// A file of lines that is read once and then appended to. Each call keeps the GIL, so threads take turns.
#[pyclass(module = "nonlin._native")]
pub struct Journal {
    path: PathBuf,
    file: Option<BufReader<File>>,
}

impl Journal {
    fn with_file<T>(&mut self, act: impl FnOnce(&mut BufReader<File>) -> io::Result<T>) -> PyResult<T> {
        let file = self.file.as_mut().ok_or_else(|| value_error("the file is closed"))?;
        act(file).map_err(|error| os_error(error, &self.path))
    }
}

#[pymethods]
impl Journal {
    /// Opens the file, or creates it.
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        let file = File::options().read(true).append(true).create(true).open(&path);
        Ok(Self { file: Some(BufReader::new(file.map_err(|error| os_error(error, &path))?)), path })
    }

    /// False if the file is already locked, by this process or another.
    fn try_lock(&mut self) -> PyResult<bool> {
        self.with_file(|file| match file.get_ref().try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        })
    }

    fn unlock(&mut self) -> PyResult<()> {
        if self.file.is_none() { Ok(()) } else { self.with_file(|file| file.get_ref().unlock()) }
    }

    /// The next line with its end, or its first `limit` bytes.
    fn read_line(&mut self, limit: u64) -> PyResult<Vec<u8>> {
        let mut line = Vec::new();
        self.with_file(|file| file.take(limit).read_until(b'\n', &mut line))?;
        Ok(line)
    }

    /// Takes this many bytes off the end.
    fn shorten(&mut self, bytes: u64) -> PyResult<()> {
        self.with_file(|file| file.get_ref().set_len(file.get_ref().metadata()?.len().saturating_sub(bytes)))
    }

    /// Returns once the bytes are on the disk. If they do not all fit, none stays to spoil the next line.
    fn append(&mut self, bytes: &[u8]) -> PyResult<()> {
        self.with_file(|file| {
            let file = file.get_mut();
            let length = file.metadata()?.len();
            file.write_all(bytes).or_else(|error| file.set_len(length).and(Err(error)))?;
            file.sync_all()
        })
    }

    fn close(&mut self) {
        self.file = None;
    }
}
