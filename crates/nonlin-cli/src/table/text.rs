//! A file's text and its lines.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs::Encoding;

const MOST_BYTES: u64 = 2 << 30;

pub fn decode(path: &Path, encoding: &'static Encoding) -> Result<String> {
    let too_large =
        || format!("it is larger than the limit of {} GiB: take a sample of its rows", MOST_BYTES >> 30);
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    ensure!(size <= MOST_BYTES, too_large());
    let mut bytes = Vec::with_capacity(size as usize);
    // A pipe has no size to go by.
    ensure!(file.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MOST_BYTES, too_large());
    let (text, encoding, is_malformed) = encoding.decode(&bytes);
    ensure!(
        !is_malformed,
        "row {} is not {} text: save the table as CSV in UTF-8, or name its encoding, as in --encoding windows-1252",
        line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0)),
        encoding.name()
    );
    Ok(match text {
        Cow::Owned(text) => text,
        Cow::Borrowed(text) => {
            let mark = bytes.len() - text.len();
            bytes.drain(..mark);
            String::from_utf8(bytes)?
        }
    })
}

/// The offset after each LF, CRLF or CR.
pub fn line_ends(text: &str) -> impl Iterator<Item = usize> {
    let bytes = text.as_bytes();
    let breaks = memchr::memchr2_iter(b'\r', b'\n', bytes);
    breaks.filter(|&at| !bytes[at..].starts_with(b"\r\n")).map(|at| at + 1)
}

pub fn spans_lines(text: &str) -> bool {
    line_ends(text).next().is_some()
}

/// The line, counted from 1, that this offset is in.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + line_ends(&text[..offset]).count()
}
