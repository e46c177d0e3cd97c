//! Bad files and arguments get an error that names the cause, and nothing is written.

mod common;

use common::{Folder, framed, header, values};

#[test]
fn damaged_files() {
    let folder = Folder::new();
    let with_data = |shape: &[usize], bytes| [header(1, "<f4", false, shape), vec![0; bytes]].concat();
    let nested = format!("{{'descr': {}{}}}", "[".repeat(9000), "]".repeat(9000));
    let cases = [
        (Vec::new(), "empty"),
        (b"1.0,2.0\n3.0,4.0\n".to_vec(), "not an .npy file"),
        (b"PK\x03\x04 and so on".to_vec(), "zip archive"),
        (b"\x93NUMPY\x09\x00\x10\x00\x00\x00".to_vec(), "version is 9.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "4294967295 bytes long"),
        (framed(1, "{'descr': "), "header is damaged"),
        (framed(1, "{'descr': '<f4', 'fortran_order': False, 'shape': (-1,)}"), "shape"),
        (framed(2, &nested), "structured"),
        (with_data(&[2, 3], 23), "truncated: its header claims 24 bytes"),
        (with_data(&[2, 3], 25), "the file holds 25"),
        (with_data(&[1 << 40], 8), "truncated"),
        (with_data(&[1 << 32, 1 << 32], 0), "too large"),
        (with_data(&[0, 1 << 40, 1 << 40], 0), "too large"),
        (with_data(&[1; 65], 4), "65 axes"),
        (header(1, "<i8", false, &[0]), "integers"),
        (header(1, "<V2", false, &[0]), "bfloat16"),
        (header(1, "|O", false, &[0]), "pickled"),
        (header(1, "<c8", false, &[0]), "complex"),
    ];
    for (bytes, cause) in cases {
        folder.write("x.npy", &bytes);
        folder.refuses("apply relu x.npy -o y.npy", cause);
        folder.refuses("bench x.npy", cause);
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let folder = Folder::new();
    let whole = [header(2, "<f4", false, &[2]), vec![0; 8]].concat();
    folder.write("y.npy", b"earlier");
    for len in 6..whole.len() {
        folder.write("x.npy", &whole[..len]);
        folder.refuses("apply relu x.npy -o y.npy", "truncated");
    }
    assert_eq!(folder.read("y.npy"), b"earlier");
}

#[test]
fn arguments_that_do_not_fit() {
    let folder = Folder::new();
    for (name, descr, shape) in [
        ("x.npy", "<f4", &[2, 3][..]),
        ("turned.npy", "<f4", &[3, 2]),
        ("double.npy", "<f8", &[2, 3]),
        ("slopes.npy", "<f4", &[3]),
        ("scalar.npy", "<f4", &[]),
        ("empty.npy", "<f4", &[0]),
    ] {
        folder.save(name, descr, false, shape, &values(shape, 1));
    }
    for (arguments, cause) in [
        ("gelo x.npy", "gelu"),
        ("swiglo x.npy", "swiglu"),
        ("relu missing.npy", "cannot read missing.npy"),
        ("relu .", "not a regular file"),
        ("relu x.npy --param alpha=1", "alpha"),
        ("elu x.npy --param alpha", "NAME=NUMBER"),
        ("elu x.npy --param alpha=0,2", "not a number"),
        ("elu x.npy --param alpha=1 --param alpha=2", "twice"),
        ("relu x.npy --axis 0", "--axis is for prelu"),
        ("relu x.npy --grad turned.npy", "shape (3, 2)"),
        ("swiglu x.npy", "--layout"),
        ("swiglu x.npy turned.npy", "shape (3, 2)"),
        ("swiglu x.npy double.npy", "dtype f64"),
        ("swiglu x.npy x.npy --layout gate_first", "cannot be used with"),
        ("swiglu x.npy --layout gate_first", "even length"),
        ("swiglu scalar.npy --layout gate_first", "even length"),
        ("swiglu turned.npy --layout gate_first --grad turned.npy", "(3, 1)"),
        ("swiglu_gpt_oss x.npy x.npy", "limit"),
        ("prelu x.npy", "slopes"),
        ("prelu x.npy slopes.npy", "--axis"),
        ("prelu x.npy slopes.npy --axis 0", "needs 2"),
        ("prelu x.npy slopes.npy --axis -3", "out of range"),
        ("prelu x.npy x.npy --axis 0", "vector"),
    ] {
        folder.refuses(&format!("apply {arguments} -o y.npy"), cause);
    }
    for (line, cause) in [
        ("apply relu x.npy -o missing/y.npy", "cannot write missing/y.npy"),
        ("apply relu x.npy -o .", "not a regular file"),
        ("bench empty.npy", "empty"),
        ("list gelo", "gelu"),
        ("trace one", "not a number"),
        ("plot relu -o a.png", ".svg"),
        ("plot relu -o a.svg --from 2 --to 1", "less than"),
        ("plot relu -o a.svg --from -inf", "within"),
        ("plot relu -o a.svg --from 1 --to 1.0000000001", "too close"),
        ("plot leaky_relu:alpha=1e300 -o a.svg", "narrow"),
    ] {
        folder.refuses(line, cause);
    }
}

#[cfg(unix)]
#[test]
fn names_and_cells_cannot_steer_a_terminal() {
    use common::table::{QUICK, clean, with_cell};

    let (folder, name) = (Folder::new(), "a\x1b[2J\u{9b}\u{202e}\x7f\x07");
    folder.save(&format!("{name}.npy"), "<f4", false, &[4], &values(&[4], 1));
    folder.write("bad.npy", &framed(3, &format!("{{'{name}': 1}}")));
    folder.write("t.csv", clean().replace("colour", name).replace("true", name).as_bytes());
    folder.write("bad.csv", with_cell(1, name).as_bytes());
    for line in [
        format!("apply relu {name}.npy -o {name}.npy"),
        format!("apply {name} {name}.npy -o y.npy"),
        format!("apply relu {name} -o y.npy"),
        "apply relu bad.npy -o y.npy".to_owned(),
        format!("bench {name}.npy"),
        format!("plot relu -o {name}.svg"),
        format!("width 8 {name}"),
        format!("compare t.csv --target label {QUICK}"),
        "compare t.csv".to_owned(),
        "compare bad.csv --target label".to_owned(),
    ] {
        for line in [format!("{line} --json"), line] {
            let output = folder.command(&line).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(
                text.contains("202e") && !text.contains(|c: char| name.contains(c) && !c.is_ascii_graphic()),
                "{text:?}"
            );
        }
    }
    assert_eq!(folder.json(&format!("plot relu -o {name}.svg"))["output"], format!("{name}.svg"));
}

#[test]
fn a_bad_environment_is_named() {
    let output = Folder::new().command("list").env("NONLIN_ISA", "sse9").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("NONLIN_ISA"));
}

#[test]
fn a_closed_pipe_is_no_fault() {
    for line in ["list", "trace --json", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Folder::new().command(line).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}
