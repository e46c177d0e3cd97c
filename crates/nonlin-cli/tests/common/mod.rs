//! Runs the command in a scratch folder, and writes and reads `.npy` files independently of it.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod table;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nonlin::{Element, f16};
use serde_json::Value;
use tempfile::TempDir;

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<PathBuf> {
        let mut names: Vec<_> = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path()).collect();
        names.sort();
        names
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nonlin"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command
    }

    /// Standard output of a run that must succeed.
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    /// Checks that a run fails without a panic, names `cause`, and leaves no file behind.
    pub fn refuses(&self, line: &str, cause: &str) {
        let before = self.names();
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)), "{line}: {:?} {message}", output.status);
        assert!(message.contains(cause), "{line}: expected {cause:?} in {message}");
        assert_eq!(self.names(), before, "{line}");
    }

    /// Saves `values`, which are in C order, in the order and type asked for.
    pub fn save(&self, name: &str, descr: &str, fortran: bool, shape: &[usize], values: &[f64]) {
        let mut stored = values.to_vec();
        if fortran {
            for (index, &value) in values.iter().enumerate() {
                stored[fortran_index(index, shape)] = value;
            }
        }
        let mut bytes = header(1, descr, fortran, shape);
        for value in stored {
            let start = bytes.len();
            match &descr[1..] {
                "f2" => bytes.extend(f16::from_f64(value).to_le_bytes()),
                "f4" => bytes.extend((value as f32).to_le_bytes()),
                _ => bytes.extend(value.to_le_bytes()),
            }
            if descr.starts_with('>') {
                bytes[start..].reverse();
            }
        }
        self.write(name, &bytes);
    }

    /// Checks a written file's type, shape and values, which are given in C order.
    pub fn assert_holds<T: Element>(&self, name: &str, shape: &[usize], expected: &[T]) {
        let bytes = self.read(name);
        let data_start = 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]]));
        let text = String::from_utf8_lossy(&bytes[10..data_start]).replace(' ', "").replace(",)", ")");
        let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
        assert!(text.contains(&format!("'shape':({})", sizes.join(","))), "{text}");
        assert!(text.contains(&format!("'<f{}'", size_of::<T>())), "{text}");
        assert_eq!(bytes.len() - data_start, size_of_val(expected));
        let fortran = text.contains("True");
        for (index, expected) in expected.iter().enumerate() {
            let at = if fortran { fortran_index(index, shape) } else { index };
            let element = &bytes[data_start + at * size_of::<T>()..][..size_of::<T>()];
            let found = match *element {
                [a, b] => f16::from_le_bytes([a, b]).to_f64(),
                [a, b, c, d] => f32::from_le_bytes([a, b, c, d]).into(),
                _ => f64::from_le_bytes(element.try_into().unwrap()),
            };
            assert_eq!(found, expected.to_f64(), "element {index} of {text}");
        }
    }
}

fn fortran_index(mut c_index: usize, shape: &[usize]) -> usize {
    shape.iter().rev().fold(0, |index, size| {
        let coordinate = c_index % size;
        c_index /= size;
        index * size + coordinate
    })
}

pub fn header(version: u8, descr: &str, fortran: bool, shape: &[usize]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let fortran = if fortran { "True" } else { "False" };
    framed(version, &format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': ({shape}), }}"))
}

/// A header around any text.
pub fn framed(version: u8, text: &str) -> Vec<u8> {
    let length = (text.len() as u32 + 1).to_le_bytes();
    let length = &length[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, text.as_bytes(), b"\n"].concat()
}

/// Seeded values in [-8, 8) that every float type holds exactly.
pub fn values(shape: &[usize], mut seed: u64) -> Vec<f64> {
    let next = |_| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 54) as f64 / 64.0 - 8.0
    };
    (0..shape.iter().product::<usize>()).map(next).collect()
}

pub fn narrow<T: Element>(values: &[f64]) -> Vec<T> {
    values.iter().map(|&value| T::from_f64(value)).collect()
}
