//! Output files that appear whole or not at all.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use atomic_write_file::AtomicWriteFile;

/// Lets `fill` write a file, which takes the place of `path` only once it is complete.
pub fn write(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut file = open(path).with_context(|| cannot_write(path))?;
    fill(file.as_file_mut())?;
    file.commit().with_context(|| cannot_write(path))
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn open(path: &Path) -> Result<AtomicWriteFile> {
    // A rename would replace a link, a device or a protected file, where a plain write would not.
    let Ok(existing) = fs::metadata(path) else {
        ensure!(!path.is_symlink(), "it is a link to nothing");
        ensure!(!path.to_string_lossy().ends_with(std::path::is_separator), "it names a folder");
        return Ok(AtomicWriteFile::open(path)?);
    };
    ensure!(existing.is_file(), "it is not a regular file");
    ensure!(!existing.permissions().readonly(), "it is read-only");
    Ok(AtomicWriteFile::open(path.canonicalize()?)?)
}
