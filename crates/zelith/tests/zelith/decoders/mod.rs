//! Decoders whose presents are bound to their pasts, against onnxruntime.

mod smollm2;

use std::path::{Path, PathBuf};

use zelith::{Array, DType, Decoder, Device, Graph, Model, Options, Precision};
use zelith_rigs::{installed, python, succeeds};

use crate::support::{Trace, assert_refused, bridge, counting_calls, gpu, relative_error, saved};

const REFERENCES: &str = include_str!("references.py");
const TEXT_TOKENS: usize = 260;
const VOCABULARY: usize = 96;
/// How many tokens of padding start the second row.
const PADDING: usize = 2;
/// A prompt, some tokens, a second prompt, and more tokens.
const CONVERSATION: [usize; 7] = [5, 1, 1, 1, 3, 1, 1];

fn folder() -> PathBuf {
    let exported = crate::sizes::decoders();
    installed("bound-decoders", (REFERENCES, TEXT_TOKENS, &exported), |folder: &Path| {
        let mut script = python();
        script.args(["-c", REFERENCES]).arg(folder).arg(TEXT_TOKENS.to_string());
        script.args(["llama.onnx", "gpt2.onnx"].map(|name| exported.join(name)));
        succeeds(&mut script);
        Ok(())
    })
}

fn model(name: &str) -> Model {
    Model::load(folder().join(format!("{name}.onnx"))).unwrap()
}

/// A decoder that is fed the text whose logits onnxruntime has saved.
struct Reader {
    name: &'static str,
    decoder: Decoder,
    logits: Vec<f64>,
    batch: usize,
    tolerance: f64,
}

impl Reader {
    fn new(device: &Device, name: &'static str, precision: Option<Precision>) -> Self {
        let options = Options::default().precision(precision);
        let decoder = Decoder::new(device.compile(model(name), &options).unwrap()).unwrap();
        let file = folder().join(format!("{name}.logits"));
        let logits = saved(&file, DType::F32, &[2, TEXT_TOKENS, VOCABULARY]);
        let tolerance = if precision.is_some() { 1e-2 } else { 1e-4 };
        Self { name, decoder, logits: logits.to_f64_vec(), batch: 2, tolerance }
    }

    fn inputs(&self, count: usize) -> Vec<(&'static str, Array)> {
        let (past, total) = (self.decoder.tokens(), self.decoder.tokens() + count);
        let table = |first: usize, value: fn(usize, usize) -> usize| {
            let row = |row| (first..total).map(move |place| value(row, place) as i64);
            Array::from_vec(&[self.batch, total - first], (0..self.batch).flat_map(row).collect())
        };
        let inputs = [
            ("input_ids", table(past, |row, place| (place * 7 + row * 3) % VOCABULARY)),
            ("attention_mask", table(0, |row, place| (place >= row * PADDING).into())),
            ("position_ids", table(past, |_, place| place)),
        ];
        let ports = self.decoder.executable().inputs();
        let taken = inputs.into_iter().filter(|(name, _)| ports.iter().any(|it| it.name == *name));
        taken.map(|(name, array)| (name, array.unwrap())).collect()
    }

    /// Runs the next `count` tokens, and checks the logits of the last in each row.
    #[track_caller]
    fn read(&mut self, count: usize) {
        let (inputs, last) = (self.inputs(count), self.decoder.tokens() + count - 1);
        let outputs = self.decoder.run(&inputs).unwrap();
        assert_eq!((outputs.len(), self.decoder.tokens()), (1, last + 1));
        for (row, got) in outputs["logits"].to_f64_vec().chunks(count * VOCABULARY).enumerate() {
            let want = &self.logits[(row * TEXT_TOKENS + last) * VOCABULARY..][..VOCABULARY];
            let error = relative_error(&got[(count - 1) * VOCABULARY..], want);
            assert!(error < self.tolerance, "{} is off by {error} at token {last}", self.name);
        }
    }
}

fn assert_replays(device: &Device, name: &'static str, precision: Option<Precision>) {
    let mut reader = Reader::new(device, name, precision);
    CONVERSATION.into_iter().for_each(|count| reader.read(count));
    assert_eq!(reader.decoder.why_not_replayed(), None, "{name}");
    let report = reader.decoder.executable().report();
    assert_eq!((report.runs, report.host_ops.len()), (CONVERSATION.len() as u64, 0));
}

#[test]
fn tokens_in_place_match_onnxruntime() {
    for (profile, precision) in [("tgllp", None), ("bmg", Some(Precision::F16))] {
        bridge(profile).run(|| {
            for name in ["operator", "window", "counted"] {
                assert_replays(&gpu(), name, precision);
            }
        });
    }
    for name in ["llama", "operator", "window", "counted", "noisy"] {
        assert_replays(&Device::cpu(), name, None);
        assert_replays(&Device::cpu(), name, Some(Precision::F16));
    }
}

#[test]
fn group_query_attention_is_replayed_too() {
    let check = |device: &Device, precision| {
        // It takes a row's zeros for padding on the right, so only the first row suits it.
        let mut reader = Reader { batch: 1, ..Reader::new(device, "grouped", precision) };
        CONVERSATION.into_iter().for_each(|count| reader.read(count));
        assert_eq!(reader.decoder.why_not_replayed(), None);
    };
    bridge("bmg").run(|| check(&gpu(), Some(Precision::F16)));
    check(&Device::cpu(), None);
}

#[test]
fn a_token_is_one_replay() {
    counting_calls("bmg", |calls| {
        let mut reader = Reader::new(&gpu(), "llama", None);
        reader.read(3);
        reader.read(1);
        let costs = || ["zeModuleCreate", "zeMemAlloc", "zeCommandListAppendLaunch"].map(calls);
        let (before, submitted) = (costs(), calls("ExecuteCommandLists"));
        assert!(!before.contains(&0));
        (0..4).for_each(|_| reader.read(1));
        assert_eq!((costs(), calls("ExecuteCommandLists")), (before, submitted + 4));
    });
}

#[test]
fn the_cache_grows_and_can_be_cut_back() {
    for name in ["llama", "window", "counted"] {
        let mut reader = Reader::new(&Device::cpu(), name, None);
        reader.read(252);
        (252..TEXT_TOKENS).for_each(|_| reader.read(1));
        reader.decoder.truncate(9);
        [1, 2, 1].into_iter().for_each(|count| reader.read(count));

        reader.batch = 1;
        assert_refused(reader.decoder.run(&reader.inputs(1)), &["batch of 2", "truncate"]);
        reader.decoder.truncate(0);
        (0..3).for_each(|_| reader.read(1));
        assert_eq!(reader.decoder.why_not_replayed(), None);
    }
}

#[test]
fn a_decoder_that_padding_would_change_runs_at_its_own_sizes_and_says_so() {
    let check = |device: &Device, name, words| {
        let mut reader = Reader::new(device, name, None);
        CONVERSATION.into_iter().for_each(|count| reader.read(count));
        let reason = reader.decoder.why_not_replayed().unwrap();
        assert!(reason.contains(words), "{name}: {reason}");
    };
    bridge("bmg").run(|| {
        let warnings = Trace::of_warnings();
        check(&gpu(), "absolute", "mask changes");
        assert_eq!(warnings.take().len(), 1);
    });
    check(&Device::cpu(), "gpt2", "positions");
    check(&Device::cpu(), "measured", "length of the past decides");
    check(&Device::cpu(), "sliced", "the value of \"position_ids\"");
    check(&Device::cpu(), "capped", "not plain attention");
}

#[test]
fn wrong_inputs_are_refused_and_leave_the_past_as_it_was() {
    let mut reader = Reader::new(&Device::cpu(), "llama", None);
    for count in [4, 1, 1, 2] {
        let mut inputs = reader.inputs(count);
        assert_refused(reader.decoder.run(&inputs[..2]), &["missing", "position_ids"]);
        inputs[0].1 = Array::from_vec(&[2, count], vec![1000i64; 2 * count]).unwrap();
        assert_refused(reader.decoder.run(&inputs), &["1000", "out of range"]);
        inputs[0].0 = "past_key_values.0.key";
        assert_refused(reader.decoder.run(&inputs), &["is bound"]);
        reader.read(count);
    }
    assert_eq!(reader.decoder.why_not_replayed(), None);
}

#[test]
fn bindings_can_be_named_and_are_checked() {
    let bind = |pairs: &[(&str, &str)]| {
        let executable = Device::cpu().compile(model("window"), &Options::default()).unwrap();
        Decoder::with_bindings(executable, pairs)
    };
    let [keys, values] = [("present_key", "past_key"), ("present_value", "past_value")];
    let mut reader = Reader::new(&Device::cpu(), "window", None);
    reader.decoder = bind(&[values, keys]).unwrap();
    CONVERSATION.into_iter().for_each(|count| reader.read(count));

    assert_refused(bind(&[]), &["needs an output"]);
    assert_refused(bind(&[keys, keys]), &["bound twice"]);
    assert_refused(bind(&[("next", "past_key")]), &["no output \"next\"", "present_key"]);
    assert_refused(bind(&[("present_key", "input_ids")]), &["cannot bind input_ids"]);
    reader.decoder = bind(&[keys, ("logits", "past_value")]).unwrap();
    assert_refused(reader.decoder.run(&reader.inputs(3)), &["past_value", "[2, 3, 96]"]);

    let executable = Device::cpu().compile(Graph::new(), &Options::default()).unwrap();
    assert_refused(Decoder::new(executable), &["no `present` output"]);
}
