//! Output files that appear whole or not at all. The Python package writes through this too.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;

/// Linux's own limit on a chain of symbolic links.
const MOST_LINKS: usize = 40;

/// What a path leads to.
enum Destination {
    /// A name that is not a link, and need not exist.
    Name(PathBuf),
    /// The number of a file that the process has open, as with `/dev/stdout`.
    Descriptor(OsString),
}

enum Output {
    File(AtomicWriteFile),
    /// A pipe or a device, which cannot be replaced, and the temporary file that is copied to it.
    Stream(Box<dyn Write>, File),
}

/// Writes `content` to `path`, which stays as it was if that fails.
pub fn write_bytes(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut output = Output::open(path)?;
    output.file().write_all(content)?;
    output.commit()
}

/// Lets `fill` write a file, which takes the place of `path` only once it is complete.
pub(crate) fn write(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut output = Output::open(path).with_context(|| cannot_write(path))?;
    fill(output.file())?;
    output.commit().with_context(|| cannot_write(path))
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

pub(crate) fn is_stdout(path: &Path) -> bool {
    matches!(follow_links(path), Ok(Destination::Descriptor(number)) if number == "1")
}

/// Unlike `canonicalize`, this follows a link to a file that does not exist yet, and stops at a descriptor. The file
/// behind a descriptor may be a log that the shell is appending to, so it must not be replaced.
fn follow_links(path: &Path) -> io::Result<Destination> {
    let (mut path, descriptors) = (path.to_owned(), fs::canonicalize("/dev/fd").ok());
    for _ in 0..MOST_LINKS {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(Destination::Name(path));
        };
        if descriptors.is_some() && folder.canonicalize().ok() == descriptors {
            return Ok(Destination::Descriptor(name.to_owned()));
        } else if !path.is_symlink() {
            return Ok(Destination::Name(path));
        }
        path = folder.join(path.read_link()?);
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

impl Output {
    fn open(path: &Path) -> io::Result<Self> {
        let appending = || File::options().append(true).open(path);
        let stream: Box<dyn Write> = match follow_links(path)? {
            Destination::Descriptor(number) if number == "1" => Box::new(io::stdout()),
            Destination::Descriptor(number) if number == "2" => Box::new(io::stderr()),
            Destination::Descriptor(_) => Box::new(appending()?),
            Destination::Name(name) => match fs::metadata(path) {
                Ok(existing) if existing.is_dir() => return Err(names_a_folder()),
                Ok(existing) if !existing.is_file() => Box::new(appending()?),
                // A rename would replace a protected file, where a plain write would not.
                Ok(existing) if existing.permissions().readonly() => {
                    return Err(io::Error::new(ErrorKind::PermissionDenied, "it is read-only"));
                }
                Ok(_) => return appending().and_then(|_| AtomicWriteFile::open(name)).map(Self::File),
                Err(_) if name.to_string_lossy().ends_with(std::path::is_separator) => {
                    return Err(names_a_folder());
                }
                Err(_) => return AtomicWriteFile::open(name).map(Self::File),
            },
        };
        Ok(Self::Stream(stream, tempfile::tempfile()?))
    }

    fn file(&mut self) -> &mut File {
        match self {
            Self::File(file) => file.as_file_mut(),
            Self::Stream(_, file) => file,
        }
    }

    fn commit(self) -> io::Result<()> {
        match self {
            Self::File(file) => file.commit(),
            Self::Stream(mut stream, mut file) => {
                file.rewind()?;
                io::copy(&mut file, &mut stream)?;
                stream.flush()
            }
        }
    }
}

fn names_a_folder() -> io::Error {
    io::Error::new(ErrorKind::IsADirectory, "it names a folder, not a regular file")
}
