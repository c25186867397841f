//! Names from users' files stay text on a terminal, and a stream that fails is named.

use std::fs::File;

use crate::models::with_small_encoder;
use crate::support::{Folder, exits_with, succeeds};

const HOSTILE: &str = r"name = 'a\nerror: forged\u202e\u2028\x1b[2J'
model('m.onnx', 'g (float[n] x) => (float[n] y) { y = Add(x, x) }')
m = onnx.load('m.onnx')
m.graph.node[0].name = m.graph.node[0].output[0] = m.graph.output[0].name = name
onnx.save(m, 'm.onnx')
m.graph.node[0].op_type = name
onnx.save(m, 'unknown.onnx')
np.savez('in', x=np.ones(2, 'f4'), **{name: 1})";
const ESCAPED: &str = r"a\nerror: forged\u{202e}\u{2028}\u{1b}[2J";

#[test]
fn a_name_can_neither_start_a_line_nor_reorder_one() {
    let folder = Folder::made_by(HOSTILE);
    let run = succeeds(&mut folder.zelith("run m.onnx --input in.npz --profile"));
    assert!(run.stderr.contains(&format!("does not take `{ESCAPED}`")), "{}", run.stderr);
    let refusal = exits_with(1, &mut folder.zelith("run unknown.onnx --input in.npz --device cpu"));
    for text in [run.stdout, run.stderr, refusal.stderr] {
        assert!(text.contains(ESCAPED), "{text}");
        assert!(!text.contains("\nerror: forged"), "{text}");
        assert!(!text.contains(['\u{202e}', '\u{2028}', '\x1b']), "{text}");
    }
}

#[test]
fn a_text_cannot_reorder_the_table_of_similarities() {
    let folder = with_small_encoder();
    let table =
        succeeds(folder.zelith("embed --model model").arg("rain \u{202e}\u{2067}מים")).stdout;
    assert!(table.ends_with("rain \\u{202e}\\u{2067}מים\n"), "{table}");
}

#[test]
fn a_failed_write_to_standard_output_names_it() {
    let folder = with_small_encoder();
    folder.python(HOSTILE);
    for line in ["man", "completions bash", "doctor", "run m.onnx -i in.npz", "embed rain -m model"]
    {
        let printed = exits_with(1, folder.zelith(line).stdout(File::create("/dev/full").unwrap()));
        let message = "error: cannot write to standard output: No space left";
        assert!(printed.stderr.contains(message), "{line}: {}", printed.stderr);
    }
}
