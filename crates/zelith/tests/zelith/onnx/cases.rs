//! The test cases, and the judgement of a result against one.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;
use zelith::onnx::Specialized;
use zelith::{Array, Bytes, DType, Device, Model, Options};
use zelith_rigs::{NODE_TEST_ALLOWANCES, NUMPY_TYPES, installed, python, succeeds};

const GENERATOR: &str = include_str!("cases.py");
const RECORDS: &str = include_str!("records.py");
const MODELS: [&str; 3] = [
    include_str!("models.onnxtxt"),
    include_str!("draws.onnxtxt"),
    include_str!("transforms.onnxtxt"),
];

#[derive(Deserialize)]
pub struct Suite {
    /// Every standard operator, with a model that only names it.
    pub operators: BTreeMap<String, Span>,
    pub node_tests: Vec<Case>,
    pub models: Vec<Case>,
    /// The models that need the host, several times more on other inputs.
    pub reruns: Vec<Case>,
    pub draws: Vec<Case>,
    pub transforms: Vec<Case>,
    #[serde(skip)]
    bytes: Bytes,
}

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    /// The operators of its nodes, those of subgraphs left out.
    pub operators: Vec<String>,
    pub model: Span,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    relative: f64,
    absolute: f64,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Span {
    InSuite(Range<usize>),
    File(PathBuf),
}

impl Span {
    pub fn bytes(&self) -> Bytes {
        match self {
            Self::InSuite(range) => SUITE.bytes.slice(range.clone()),
            Self::File(path) => fs::read(path).unwrap().into(),
        }
    }
}

#[derive(Deserialize)]
struct Tensor {
    name: String,
    dtype: String,
    shape: Vec<usize>,
    bytes: Span,
}

/// The folder that the Python `script` fills. It is given that folder and then `arguments`.
pub fn generated(name: &str, script: &str, arguments: &[&str]) -> PathBuf {
    let interpreter = python().get_program().to_owned();
    installed(name, (script, RECORDS, arguments, interpreter), |folder| {
        let program = folder.join("generate.py");
        fs::write(&program, script)?;
        fs::write(folder.join("records.py"), RECORDS)?;
        succeeds(python().arg(program).arg(folder).args(arguments));
        Ok(())
    })
}

pub static SUITE: LazyLock<Suite> = LazyLock::new(|| {
    let folder = generated("onnx-node-tests", GENERATOR, &[&[NUMPY_TYPES], &MODELS[..]].concat());
    let suite = serde_json::from_slice(&fs::read(folder.join("cases.json")).unwrap()).unwrap();
    Suite { bytes: fs::read(folder.join("cases.bin")).unwrap().into(), ..suite }
});

impl Tensor {
    fn array(&self) -> Array {
        use DType::*;
        let types = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64];
        let dtype = types.into_iter().find(|dtype| dtype.name() == self.dtype).unwrap();
        Array::from_bytes(dtype, &self.shape, self.bytes.bytes()).unwrap()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Passed { on_host: bool },
    Refused(String),
    Wrong(String),
}

pub fn arrays(outputs: zelith::Outputs) -> Vec<Array> {
    outputs.into_iter().map(|(_, array)| array).collect()
}

impl Case {
    pub fn run(&self, device: &Device) -> Outcome {
        let run = || -> zelith::Result<Outcome> {
            let executable =
                device.compile(Model::from_bytes(self.model.bytes())?, &Options::default())?;
            let outputs = arrays(executable.run(&self.inputs())?);
            let on_host = !executable.report().host_ops.is_empty();
            Ok(self.fault(&outputs).map_or(Outcome::Passed { on_host }, Outcome::Wrong))
        };
        run().unwrap_or_else(|error| Outcome::Refused(error.to_string()))
    }

    pub fn load(&self) -> Model {
        Model::from_bytes(self.model.bytes()).unwrap()
    }

    /// The graph of `model` for this case's inputs.
    pub fn specialize(&self, model: &Model) -> Result<Specialized, zelith::onnx::Error> {
        let inputs = self.inputs();
        let given: Vec<_> = inputs.iter().map(|(name, x)| (*name, x.dtype(), x.shape())).collect();
        model.graph(&given, |input| Some(inputs[input].1.clone()))
    }

    pub fn inputs(&self) -> Vec<(&str, Array)> {
        self.inputs.iter().map(|input| (input.name.as_str(), input.array())).collect()
    }

    pub fn expected(&self) -> Vec<Array> {
        self.outputs.iter().map(Tensor::array).collect()
    }

    /// What is wrong with these outputs, by the case's own tolerances.
    pub fn fault(&self, outputs: &[Array]) -> Option<String> {
        assert_eq!(outputs.len(), self.outputs.len(), "{}", self.name);
        let allowance = NODE_TEST_ALLOWANCES.iter().find(|(name, _)| *name == self.name);
        let absolute = self.absolute + allowance.map_or(0.0, |&(_, more)| more);
        outputs.iter().zip(&self.outputs).find_map(|(got, expected)| {
            let (want, name) = (expected.array(), &expected.name);
            if (got.dtype(), got.shape()) != (want.dtype(), want.shape())
                || !want.dtype().is_float()
            {
                return (*got != want).then(|| format!("{name} is {got:?}, not {want:?}"));
            }
            let close = |got: f64, want: f64| match want.is_finite() {
                true => (got - want).abs() <= absolute + self.relative * want.abs(),
                false => got == want || got.is_nan() && want.is_nan(),
            };
            let mut pairs = got.to_f64_vec().into_iter().zip(want.to_f64_vec()).enumerate();
            let (place, (got, want)) = pairs.find(|&(_, (got, want))| !close(got, want))?;
            Some(format!("{name}[{place}] ({}) is {got}, not {want}", expected.dtype))
        })
    }
}
