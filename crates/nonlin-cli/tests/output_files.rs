//! Every subcommand that writes a file does so whole or not at all, and can write to a stream.
#![cfg(unix)]

mod common;

use std::fs::File;
use std::process::Command;

use common::table::QUICK;
use common::{Folder, values};

/// Command lines that lack only the output's path, and a folder with their inputs.
fn writers() -> (Folder, [String; 3]) {
    let folder = Folder::new();
    // Files in two orders make `apply` seek in its output.
    folder.save("g.npy", "<f4", true, &[30, 70], &values(&[30, 70], 1));
    folder.save("v.npy", "<f4", false, &[30, 70], &values(&[30, 70], 2));
    let apply = "apply swiglu g.npy v.npy --grad v.npy -o".to_owned();
    (folder, [apply, "plot relu -o".to_owned(), format!("compare {QUICK} --html")])
}

#[test]
fn a_full_disk_leaves_the_old_file() {
    let (folder, lines) = writers();
    folder.write("out", b"earlier");
    let before = folder.names();
    for line in lines {
        let script = format!(r#"trap "" XFSZ; ulimit -f 1; exec "$0" {line} out"#);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_nonlin")]).current_dir(folder.path(""));
        let message = String::from_utf8(shell.output().unwrap().stderr).unwrap();
        assert!(message.contains("cannot write out"), "{line}: {message}");
        assert_eq!((&folder.names(), &folder.read("out")[..]), (&before, &b"earlier"[..]));
    }
}

#[test]
fn standard_output_gets_the_file_and_nothing_else() {
    let (folder, lines) = writers();
    for line in lines {
        folder.run(&format!("{line} out"));
        let piped = folder.command(&format!("{line} /dev/stdout")).output().unwrap();
        assert!(piped.status.success() && !piped.stderr.is_empty(), "{line}");

        folder.write("log", b"earlier");
        let log = File::options().append(true).open(folder.path("log")).unwrap();
        assert!(
            folder.command(&format!("{line} /dev/stdout")).stdout(log).output().unwrap().status.success()
        );
        let (expected, log) = (folder.read("out"), folder.read("log"));
        for written in [&piped.stdout[..], log.strip_prefix(b"earlier").unwrap()] {
            // A page has timings, which differ from run to run.
            let is_page = written.starts_with(b"<!DOCTYPE") && written.ends_with(b"</html>");
            assert!(if line.starts_with("compare") { is_page } else { written == expected }, "{line}");
        }
    }
}

#[test]
fn a_named_pipe_is_written_to_and_stays_a_pipe() {
    let folder = Folder::new();
    assert!(Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    folder.run("plot relu -o out");
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| folder.read("pipe"));
        folder.run("plot relu -o pipe");
        assert_eq!(reader.join().unwrap(), folder.read("out"));
    });
    assert!(!folder.path("pipe").is_file());
}
