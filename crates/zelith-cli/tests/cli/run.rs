use std::fs;

use zelith_rigs::Rig;

use crate::support::{Folder, closed_pipe, exits_with, succeeds};

/// A model with an integer and a float input and two outputs, good inputs, and onnxruntime's results.
const LOOKUP: &str =
    "model('m.onnx', '''g (int64[n] ids, float[n, 2] x) => (float[n, 2] sum, float[n, 2] rows)
    <float[3, 2] table = {1, 2, 3, 4, 5, 6}> { rows = Gather(table, ids) sum = Add(rows, x) }''')
ids, x = np.array([2, 0, -2]), np.arange(6, dtype='f4').reshape(3, 2) / 8
np.savez('in', ids=ids, x=x); np.save('ids', ids); np.save('x', x)
import onnxruntime
total, rows = onnxruntime.InferenceSession('m.onnx').run(None, {'ids': ids, 'x': x})
np.savez('want', sum=total, rows=rows)
";

fn lookup(more: &str) -> Folder {
    Folder::made_by(&format!("{LOOKUP}{more}"))
}

#[track_caller]
fn assert_right(folder: &Folder, files: &[&str]) {
    folder.python(&format!(
        "want = np.load('want.npz')
for got in map(np.load, {files:?}):
    assert got.files == want.files
    for name in want: same(got[name], want[name], strict=True)"
    ));
}

#[test]
fn arrays_are_matched_by_name_however_numpy_saved_them() {
    let folder = lookup(
        "np.savez_compressed('odd', x=np.asfortranarray(x).astype('>f4'), ids=ids.astype('>i8'), label='cat')
np.savez('wide', ids=ids.astype('i4'), x=x.astype('f8'))",
    );
    let run =
        |line| succeeds(&mut folder.zelith(&format!("run m.onnx --device cpu {line}"))).stderr;
    assert_eq!(run("--input in.npz --output a.npz"), "");
    assert_eq!(run("--input x=x.npy --input ids=ids.npy --output b.npz"), "");
    assert_eq!(run("--input odd.npz --output c.npz"), "note: the model does not take `label`\n");
    let notes = run("--input wide.npz --output d.npz");
    assert!(notes.contains("`x` was converted from f64 to f32"), "{notes}");
    assert!(notes.contains("`ids` was converted from i32 to i64"), "{notes}");
    assert_right(&folder, &["a.npz", "b.npz", "c.npz", "d.npz"]);
}

#[test]
fn a_seed_repeats_the_noise() {
    let folder = Folder::made_by(
        "model('m.onnx', 'g () => (float[99] y) { y = RandomNormal <shape = [99]> () }')",
    );
    for line in ["a.npy --seed 3", "b.npy --seed 3", "c.npy --seed 4", "d.npy", "e.npy"] {
        succeeds(&mut folder.zelith(&format!("run m.onnx --device cpu --output {line}")));
    }
    folder.python(
        "a, b, *others = (np.load(f'{name}.npy').tobytes() for name in 'abcde')
assert a == b and len({a, *others}) == 4
# Four standard errors of 99 draws from the standard normal distribution.
y = np.load('a.npy')
assert abs(y.mean()) < 0.4 and abs(y.std() - 1) < 0.28",
    );
}

#[test]
fn a_waveform_is_saved_as_a_sound_file() {
    let folder = Folder::made_by(
        "model('m.onnx', 'g (float[a, b] x) => (float[a, b] y) { y = Neg(x) }')
np.save('row', np.float32([[0, 0.25, -1, 3]])); np.save('two', np.zeros((2, 2), 'f4'))
np.save('nan', np.float32([[np.nan]]))",
    );
    let run = |line| folder.zelith(&format!("run m.onnx --device cpu {line}"));
    let notes = succeeds(&mut run("-i row.npy -o y.wav --sample-rate 22050")).stderr;
    assert_eq!(notes, "note: 1 of 4 samples were clipped to ±1\n");
    folder.python(
        "import wave
sound = wave.open('y.wav')
assert sound.getparams()[:4] == (1, 2, 22050, 4)
same(np.frombuffer(sound.readframes(4), '<i2'), [0, -8192, 32767, -32767])",
    );
    for (line, words) in [
        ("-i row.npy -o z.wav", "needs --sample-rate"),
        ("-i row.npy -o z.npy --sample-rate 8000", "give --output a .wav file"),
        ("-i two.npy -o z.wav --sample-rate 8000", "one row of floats"),
        ("-i nan.npy -o z.wav --sample-rate 8000", "NaN"),
    ] {
        folder.assert_refuses(&mut run(line), &[words]);
    }
    exits_with(2, &mut run("-i row.npy -o z.wav --sample-rate 0"));
}

#[test]
fn a_model_with_one_input_and_output_needs_no_names() {
    let folder = Folder::made_by(
        "model('m.onnx', 'g (float[n] x) => (float[n] y) { y = Add(x, x) }')
np.save('x', np.array([0.1, np.nan, -np.inf]))",
    );
    let printed = succeeds(&mut folder.zelith("run m.onnx --input x.npy --output y.npy"));
    assert!(printed.stderr.contains("running on"), "{}", printed.stderr);
    folder.python("same(np.load('y.npy'), np.float32([0.2, np.nan, -np.inf]), strict=True)");
    assert!(
        succeeds(&mut folder.zelith("run m.onnx --input x.npy")).stdout.starts_with("y: f32[3]")
    );
    succeeds(folder.zelith("run m.onnx --input x.npy").stdout(closed_pipe()).stderr(closed_pipe()));
}

#[test]
fn a_gpu_run_is_reported_and_profiled() {
    let (folder, rig) = (lookup(""), Rig::bridge("bmg"));
    let line = "run m.onnx --input in.npz --output out.npz --device gpu --report r.json";
    let printed = succeeds(&mut folder.zelith_on(&rig, &format!("{line} --repeat 3 --profile")));
    assert!(printed.stderr.contains("median of 3 runs") && printed.stderr.contains("in all"));
    assert_right(&folder, &["out.npz"]);
    let report = folder.json("r.json");
    assert_eq!(report["format"], 1);
    assert!(report["device"].is_string() && report["arena_bytes"].is_u64(), "{report}");
    assert_eq!(report["host_ops"], serde_json::json!([]));
    assert_eq!(report["shares"].as_array().unwrap().len(), 1);
    for positive in ["launches", "kernels_compiled", "median_ms"] {
        assert!(report[positive].as_f64().unwrap() > 0.0, "{report}");
    }
    succeeds(&mut folder.zelith_on(&rig, line));
    assert_eq!(folder.json("r.json")["kernels_compiled"], 0);
}

#[test]
fn a_bad_model_is_refused() {
    let folder = lookup(
        "whole = open('m.onnx', 'rb').read()
open('cut.onnx', 'wb').write(whole[:len(whole) // 2])
open('page.onnx', 'w').write('<!doctype html><title>Not found</title>')
open('empty.onnx', 'w')
model('odd.onnx', 'g (float[n, 2] x) => (float[n, 2] y) { a = Whisk(x) b = Add(a, a) y = Knead(b) }')",
    );
    for (model, words) in [
        ("cut.onnx", &["cut.onnx"][..]),
        ("page.onnx", &["page.onnx", "ONNX"]),
        ("empty.onnx", &["empty.onnx", "is empty"]),
        ("absent.onnx", &["absent.onnx", "No such file"]),
        ("odd.onnx", &["odd.onnx", "Whisk", "Knead"]),
    ] {
        let line = format!("run {model} --input in.npz --output out.npz --report r.json");
        folder.assert_refuses(&mut folder.zelith(&line), words);
    }
}

#[test]
fn bad_inputs_are_refused_and_an_earlier_output_is_kept() {
    let folder = lookup(
        "np.savez('misnamed', ids=ids, X=x)
np.savez('rank', ids=ids, x=x[0]); np.savez('size', ids=ids, x=np.zeros((3, 5), 'f4'))
np.savez('type', ids=ids + 0.5, x=x); np.savez('text', ids=ids.astype(str), x=x)
np.savez('huge', ids=ids, x=x.astype('f8') * 1e300); np.savez('sign', ids=ids.astype('u8'), x=x)
open('cut.npz', 'wb').write(open('in.npz', 'rb').read()[:300])
open('out.npz', 'w').write('earlier')",
    );
    for (inputs, words) in [
        ("", &["missing input `ids`, `x`"][..]),
        ("--input misnamed.npz", &["missing input `x`", "`X`"]),
        ("--input rank.npz", &["wrong rank", "f32[2]", "x: f32[n, 2]"]),
        ("--input size.npz", &["[3, 5]", "x: f32[n, 2]"]),
        ("--input type.npz", &["`ids`", "f64", "i64"]),
        ("--input text.npz", &["text.npz", "`ids`", "holds text"]),
        ("--input huge.npz", &["`x`", "f32", "1.25e299"]),
        ("--input sign.npz", &["`ids`", "u64", "element 2"]),
        ("--input cut.npz", &["cut.npz", "cut short"]),
        ("--input m.onnx", &["m.onnx", "not a NumPy file"]),
        ("--input absent.npz", &["absent.npz", "No such file"]),
        ("--input x.npy", &["x.npy", "NAME=FILE"]),
        ("--input y=x.npy", &["no input `y`", "`ids`, `x`"]),
        ("--input in.npz --input x=x.npy", &["`x` is given twice"]),
    ] {
        let line = format!("run m.onnx {inputs} --output out.npz --report r.json");
        folder.assert_refuses(&mut folder.zelith(&line), words);
    }
    assert_eq!(fs::read_to_string(folder.join("out.npz")).unwrap(), "earlier");
}

#[test]
fn an_index_out_of_range_is_refused_on_the_cpu_and_on_a_gpu() {
    let folder =
        lookup("for i in [3, -4, 2**32]: np.savez(f'at{i}', ids=np.array([0, i, 0]), x=x)");
    let rig = Rig::bridge("bmg");
    for index in ["3", "-4", "4294967296"] {
        for device in ["cpu", "gpu"] {
            let line =
                format!("run m.onnx --input at{index}.npz --output out.npz --device {device}");
            folder.assert_refuses(&mut folder.zelith_on(&rig, &line), &["index", "out of range"]);
        }
    }
}

#[test]
fn a_gpu_that_is_not_there_is_refused() {
    let folder = lookup("");
    let line = |device| format!("run m.onnx --input in.npz --output out.npz --device {device}");
    folder.assert_refuses(&mut folder.zelith(&line("gpu")), &["GPU"]);
    folder.assert_refuses(&mut folder.zelith_on(&Rig::bridge("none"), &line("gpu")), &["GPU"]);
    folder.assert_refuses(&mut folder.zelith_on(&Rig::bridge("bmg"), &line("gpu:7")), &["7"]);
    exits_with(2, &mut folder.zelith(&line("tpu")));
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_run() {
    let folder = lookup("");
    for (files, words) in [
        ("--output nowhere/out.npz", &["nowhere/out.npz", "folder"][..]),
        ("--output out.npz --report nowhere/r.json", &["nowhere/r.json"]),
        ("--output .", &["folder"]),
        ("--output ./in.npz", &["in.npz", "already uses"]),
        ("--output m.onnx", &["m.onnx", "already uses"]),
        ("--output both --report both", &["both", "already uses"]),
        ("--output out.npy", &["2 outputs", ".npz"]),
    ] {
        folder.assert_refuses(
            &mut folder.zelith(&format!("run m.onnx --input in.npz {files}")),
            words,
        );
    }
}

#[test]
fn arrays_can_come_from_a_pipe_and_go_to_one() {
    let folder = lookup("");
    let (reader, mut writer) = std::io::pipe().unwrap();
    std::io::copy(&mut fs::File::open(folder.join("in.npz")).unwrap(), &mut writer).unwrap();
    drop(writer);
    let mut command = folder.zelith("run m.onnx --input /dev/stdin --output /dev/stdout");
    fs::write(folder.join("out.npz"), command.stdin(reader).output().unwrap().stdout).unwrap();
    assert_right(&folder, &["out.npz"]);
}
