use std::collections::BTreeSet;
use std::fs;

use zelith_rigs::{Rig, ocloc, spirv_val};

use crate::support::{Folder, exits_with, succeeds};

const MODEL: &str = "model('m.onnx', '''g (float[n, 64] x, float[64, 64] w) => (float[n, 64] y)
    { product = MatMul(x, w) y = Softmax(product) }''')
np.savez('in', x=np.ones((64, 64), 'f4'), w=np.ones((64, 64), 'f4'))";

#[test]
fn the_folder_holds_just_the_kernels_that_a_run_launches() {
    let folder = Folder::made_by(MODEL);
    let write = |options| {
        succeeds(&mut folder.zelith(&format!("kernels m.onnx --out k --shape x=64x64 {options}")));
    };
    write("--target tgllp");
    write("--target bmg --precision f16");

    let mut listed = BTreeSet::from(["manifest.json".to_owned()]);
    let mut uses_xmx = false;
    for entry in folder.json("k/manifest.json").as_array().unwrap() {
        let name = entry["file"].as_str().unwrap();
        let spirv = fs::read(folder.join("k").join(name)).unwrap();
        spirv_val(&spirv);
        uses_xmx |= ocloc(&spirv, "bmg", entry["build_flags"].as_str().unwrap()).has_dpas;
        listed.insert(name.to_owned());
    }
    assert!(uses_xmx);
    let names = fs::read_dir(folder.join("k")).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(names.map(|name| name.into_string().unwrap()).collect::<BTreeSet<_>>(), listed);

    let line = "run m.onnx --input in.npz --device gpu --precision f16 --report r.json";
    succeeds(&mut folder.zelith_on(&Rig::simulated("bmg"), line));
    assert_eq!(folder.json("r.json")["kernels_compiled"], listed.len() - 1);
}

#[test]
fn unknown_targets_and_shapes_are_refused() {
    let folder = Folder::made_by(MODEL);
    let kernels = |options| folder.zelith(&format!("kernels m.onnx --out k {options}"));
    folder.assert_refuses(&mut kernels("--target rtx --shape x=1x64"), &["rtx", "bmg"]);
    folder.assert_refuses(&mut kernels("--target bmg"), &["x: f32[n, 64]", "--shape"]);
    folder.assert_refuses(&mut kernels("--target bmg --shape x=1x64 --shape z=1"), &["\"z\""]);
    folder
        .assert_refuses(&mut kernels("--target bmg --shape x=1x65"), &["[1, 65]", "x: f32[n, 64]"]);
    exits_with(2, &mut kernels("--target bmg --shape x=big"));
}

#[test]
fn input_files_give_the_kernels_of_a_run_whose_data_decides_shapes() {
    let folder = Folder::made_by(
        "model('m.onnx', '''g (float[n] x, int64[2] shape) => (float[?, ?] y) {
            rows = Reshape(x, shape) shares = Softmax(rows) kept = Relu(x) places = NonZero(kept)
            floats = Cast<to = 1>(places) total = ReduceSum(floats) y = Mul(shares, total) }''')
np.savez('in', x=np.arange(-30, 34, dtype='f4'), shape=[4, 16])
np.save('x', np.ones(64, 'f4'))",
    );
    let kernels =
        |options| folder.zelith(&format!("kernels m.onnx --out k --target bmg {options}"));
    folder.assert_refuses(&mut kernels("--input x=x.npy"), &["missing input `shape`"]);
    folder.assert_refuses(&mut kernels("--shape x=64"), &["shape", "--input"]);
    exits_with(2, &mut kernels("--input in.npz --shape x=64"));

    succeeds(&mut kernels("--input in.npz"));
    let manifest = folder.json("k/manifest.json");
    for entry in manifest.as_array().unwrap() {
        spirv_val(&fs::read(folder.join("k").join(entry["file"].as_str().unwrap())).unwrap());
    }
    let listed = manifest.as_array().unwrap().len();
    let line = "run m.onnx --input in.npz --device gpu --report r.json";
    succeeds(&mut folder.zelith_on(&Rig::interpreted("bmg"), line));
    assert!(listed >= 3);
    assert_eq!(folder.json("r.json")["kernels_compiled"], listed);
}
