//! `nonlin apply` gives the library's results, however the files are stored.

mod common;

use common::{Folder, header, narrow, values};
use nonlin::{Activation, Element, Gate, Layout, Prelu, f16};

/// Saves seeded f32 values, and returns them in C order.
fn saved(folder: &Folder, name: &str, fortran: bool, shape: &[usize]) -> Vec<f32> {
    let values = values(shape, name.bytes().map(u64::from).sum());
    folder.save(name, if fortran { ">f4" } else { "<f4" }, fortran, shape, &values);
    narrow(&values)
}

fn check_activation<T: Element>(descr: &str) {
    let folder = Folder::new();
    for shape in [&[][..], &[0], &[3, 0, 2], &[7], &[3, 4, 5]] {
        for fortran in [false, true] {
            let x = values(shape, 1);
            folder.save("x.npy", descr, fortran, shape, &x);
            folder.run("apply GELU-new x.npy -o y.npy");
            let mut y = narrow::<T>(&x);
            Activation::GeluTanh.forward_in_place(&mut y);
            folder.assert_holds("y.npy", shape, &y);
        }
    }
}

#[test]
fn every_type_byte_order_and_shape() {
    for byte_order in ['<', '>'] {
        check_activation::<f16>(&format!("{byte_order}f2"));
        check_activation::<f32>(&format!("{byte_order}f4"));
        check_activation::<f64>(&format!("{byte_order}f8"));
    }
}

#[test]
fn every_format_version_with_a_parameter() {
    let folder = Folder::new();
    for version in 1..=3 {
        let data = [-2.0_f32, 3.0].map(f32::to_le_bytes).concat();
        folder.write("x.npy", &[header(version, "<f4", false, &[2]), data].concat());
        let report = folder.json("apply leaky_relu x.npy -o y.npy --param alpha=0.25");
        assert_eq!(report, serde_json::json!({"output": "y.npy", "dtype": "f32", "shape": [2]}));
        folder.assert_holds("y.npy", &[2], &[-0.5_f32, 3.0]);
    }
}

#[test]
fn backward_over_many_tiles_of_opposite_orders() {
    let (folder, shape) = (Folder::new(), &[1510, 1530]);
    for fortran in [false, true] {
        let x = saved(&folder, "x.npy", fortran, shape);
        let mut grad = saved(&folder, "g.npy", !fortran, shape);
        folder.run("apply silu x.npy --grad g.npy -o y.npy");
        Activation::Silu.backward_in_place(&x, &mut grad).unwrap();
        folder.assert_holds("y.npy", shape, &grad);
    }
}

#[test]
fn gates_from_two_files() {
    let folder = Folder::new();
    let gate = Gate::swiglu_gpt_oss(7.0).unwrap();
    for shape in [&[][..], &[0, 3], &[3, 4, 5], &[301, 503]] {
        for orders in 0..4 {
            let g = saved(&folder, "g.npy", orders & 1 != 0, shape);
            let u = saved(&folder, "u.npy", orders & 2 != 0, shape);
            let grad = saved(&folder, "d.npy", orders == 1, shape);
            let (mut y, mut d_value) = (g.clone(), g.clone());

            folder.run("apply mish g.npy u.npy -o y.npy");
            Gate::new(Activation::Mish).forward(&g, &u, &mut y).unwrap();
            folder.assert_holds("y.npy", shape, &y);

            folder.run("apply swiglu_gpt_oss g.npy u.npy --param limit=7 --grad d.npy -o y.npy");
            gate.backward(&g, &u, &grad, &mut y, &mut d_value).unwrap();
            folder.assert_holds("y.npy", &[&[2], shape].concat(), &[y, d_value].concat());
        }
    }
}

#[test]
fn packed_gates_in_either_order() {
    let folder = Folder::new();
    // The long ones are cut across rows, and inside a row.
    for shape in [&[5][..], &[6, 1], &[1, 6], &[3, 4, 5], &[301, 503], &[2, 140_001]] {
        let (&width, leading) = shape.split_last().unwrap();
        let packed_shape = [leading, &[2 * width]].concat();
        for (layout, fortran) in Layout::ALL.into_iter().flat_map(|l| [(l, false), (l, true)]) {
            let x = saved(&folder, "x.npy", fortran, &packed_shape);
            let grad = saved(&folder, "g.npy", width == 503, shape);
            let (mut y, mut dx) = (grad.clone(), x.clone());
            let line = format!("apply swiglu x.npy --layout {} -o y.npy", layout.name());

            folder.run(&line);
            Gate::SWIGLU.forward_packed(&x, width, layout, &mut y).unwrap();
            folder.assert_holds("y.npy", shape, &y);

            folder.run(&format!("{line} --grad g.npy"));
            Gate::SWIGLU.backward_packed(&x, width, layout, &grad, &mut dx).unwrap();
            folder.assert_holds("y.npy", &packed_shape, &dx);
        }
    }
    saved(&folder, "x.npy", false, &[3, 0]);
    folder.run("apply swiglu x.npy --layout gate_first -o y.npy");
    folder.assert_holds::<f32>("y.npy", &[3, 0], &[]);
}

#[test]
fn prelu_along_each_axis() {
    let (folder, shape) = (Folder::new(), &[5, 301, 203]);
    for fortran in [false, true] {
        let x = saved(&folder, "x.npy", fortran, shape);
        let grad = saved(&folder, "g.npy", false, shape);
        let mut y = x.clone();
        for (option, axis, slopes_shape) in
            [("--axis 0", 0, &[5][..]), ("--axis 1", 1, &[301, 1]), ("--axis -1", 2, &[203]), ("", 0, &[])]
        {
            let slopes = saved(&folder, "s.npy", false, slopes_shape);
            let prelu = Prelu::new(&slopes, shape[axis + 1..].iter().product()).unwrap();

            folder.run(&format!("apply prelu x.npy s.npy {option} -o y.npy"));
            prelu.forward(&x, &mut y).unwrap();
            folder.assert_holds("y.npy", shape, &y);

            folder.run(&format!("apply prelu x.npy s.npy {option} --grad g.npy -o y.npy"));
            prelu.backward(&x, &grad, &mut y).unwrap();
            folder.assert_holds("y.npy", shape, &y);
        }
    }
}

#[test]
fn the_output_may_be_the_input() {
    let (folder, shape) = (Folder::new(), &[300_000]);
    let mut x = saved(&folder, "x.npy", false, shape);
    folder.run("apply tanh x.npy -o x.npy");
    Activation::Tanh.forward_in_place(&mut x);
    folder.assert_holds("x.npy", shape, &x);
    assert_eq!(folder.names().len(), 1);
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_those_of_a_plain_write() {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    let x = saved(&folder, "x.npy", false, &[4]);
    folder.run("apply relu x.npy -o y.npy");
    assert_eq!(mode("y.npy"), mode("x.npy"));

    fs::set_permissions(folder.path("y.npy"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("y.npy", folder.path("link.npy")).unwrap();
    folder.run("apply identity x.npy -o link.npy");
    folder.assert_holds("y.npy", &[4], &x);
    assert_eq!(mode("y.npy"), 0o640);

    fs::set_permissions(folder.path("y.npy"), PermissionsExt::from_mode(0o440)).unwrap();
    folder.refuses("apply relu x.npy -o y.npy", "read-only");

    symlink("missing.npy", folder.path("dangling.npy")).unwrap();
    folder.run("apply identity x.npy -o dangling.npy");
    folder.assert_holds("missing.npy", &[4], &x);
    assert!(folder.path("link.npy").is_symlink() && folder.path("dangling.npy").is_symlink());

    symlink("loop.npy", folder.path("loop.npy")).unwrap();
    folder.refuses("apply relu x.npy -o loop.npy", "form a loop");
    folder.refuses("apply relu x.npy -o new/", "names a folder");
}

#[cfg(target_os = "linux")]
#[test]
fn a_run_killed_while_writing_leaves_nothing() {
    let folder = Folder::new();
    saved(&folder, "x.npy", false, &[300_000]);
    folder.write("y.npy", b"earlier");
    let before = folder.names();
    // The limit on file size delivers a fatal signal part of the way through.
    let script = r#"ulimit -c 0; ulimit -f 100; exec "$0" apply relu x.npy -o y.npy"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_nonlin")]).current_dir(folder.path(""));
    assert!(!shell.output().unwrap().status.success());
    assert_eq!((folder.names(), folder.read("y.npy")), (before, b"earlier".to_vec()));
}
