//! An encoder from an ONNX file.

use std::path::Path;

use zelith::{Array, DType, Device, Executable, Model, Options, Outputs};

use crate::batch::{Batch, Inputs};
use crate::stages::rows_of;
use crate::{Error, Pooling, Result};

type Fill = fn(&Batch<'_>) -> Result<Array>;

/// The inputs that text encoders take. The first two are required.
const INPUTS: [(&str, Fill); 4] = [
    ("input_ids", |batch| batch.tokens()),
    ("attention_mask", |batch| batch.mask()),
    ("token_type_ids", |batch| batch.types()),
    ("position_ids", |batch| batch.positions()),
];
/// What exporters call the vectors of the tokens.
const STATES: [&str; 2] = ["token_embeddings", "last_hidden_state"];

pub(crate) struct Exported {
    pub executable: Executable,
    inputs: Vec<(&'static str, Fill, DType)>,
}

impl Exported {
    pub fn load(path: &Path, device: &Device, options: &Options) -> Result<Self> {
        let model = Model::load(path).map_err(Error::device)?;
        let takes = |name: &str| model.inputs().iter().find(|input| input.name == name);
        if INPUTS[..2].iter().any(|(name, _)| takes(name).is_none()) {
            return Err(Error::Unsupported(format!(
                "{} is not a text encoder, which takes `input_ids` and `attention_mask`",
                path.display()
            )));
        }
        let taken = |&(name, fill): &(&'static str, Fill)| Some((name, fill, takes(name)?.dtype));
        let inputs = INPUTS.iter().filter_map(taken).collect();
        Ok(Self { executable: device.compile(model, options)?, inputs })
    }

    pub fn gives(&self, output: &str) -> bool {
        self.executable.outputs().iter().any(|port| port.name == output)
    }

    pub fn inputs(&self, batch: &Batch<'_>) -> Result<Inputs> {
        let input = |&(name, fill, dtype): &(&'static str, Fill, DType)| {
            Ok((name, fill(batch)?.cast(dtype).map_err(Error::device)?))
        };
        self.inputs.iter().map(input).collect()
    }
}

/// Pools the output that has a vector for each token.
pub(crate) fn pool(
    outputs: &Outputs,
    batch: &Batch<'_>,
    modes: &[Pooling],
) -> Result<Vec<Vec<f32>>> {
    let named = STATES.iter().filter_map(|name| outputs.get(name));
    let mut arrays = named.chain(outputs.iter().map(|(_, array)| array));
    let states = arrays.find(|array| match *array.shape() {
        [rows, width, size] => [rows, width] == [batch.rows.len(), batch.width] && size > 0,
        _ => false,
    });
    let absent = "it gives no vector for each token, as a text encoder does";
    let states = states.ok_or_else(|| Error::Unsupported(absent.to_owned()))?;
    let size = states.shape()[2];
    let pool = |(row, states): (&&_, Vec<f32>)| {
        modes.iter().flat_map(|mode| mode.on_host(&states, size, &batch.pooled(row))).collect()
    };
    Ok(batch.rows.iter().zip(rows_of(states)?).map(pool).collect())
}

/// An output that has a vector for each text already.
pub(crate) fn pooled(outputs: &Outputs, batch: &Batch<'_>, name: &str) -> Result<Vec<Vec<f32>>> {
    let array = &outputs[name];
    if array.is_empty()
        || array.shape().len() > 2
        || array.shape().first() != Some(&batch.rows.len())
    {
        return Err(Error::Unsupported(format!(
            "its output {name} is {:?} for {} texts, and must have one row for each",
            array.shape(),
            batch.rows.len()
        )));
    }
    rows_of(array)
}
