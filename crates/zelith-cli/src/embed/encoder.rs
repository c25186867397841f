//! Batches of tokens to embeddings.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish};
use zelith::{Array, DType, Device, Executable, Model, Options};

use super::tokens::Batch;

/// The value of an input for a position, the token there if it is not padding, and the padding token.
type Fill = fn(usize, Option<u32>, u32) -> i64;

/// The inputs that text encoders take. The first two are required.
const INPUTS: [(&str, Fill); 4] = [
    ("input_ids", |_, token, padding| token.unwrap_or(padding).into()),
    ("attention_mask", |_, token, _| token.is_some().into()),
    ("token_type_ids", |_, _, _| 0),
    ("position_ids", |position, _, _| position as i64),
];

pub struct Encoder {
    pub executable: Executable,
    inputs: Vec<(&'static str, Fill, DType)>,
}

impl Encoder {
    pub fn load(path: &Path, device: &Device, options: &Options) -> Result<Self> {
        let model = Model::load(path)?;
        let takes = |name| model.inputs().iter().find(|input| input.name == name);
        let inputs: Vec<_> = INPUTS
            .iter()
            .filter_map(|&(name, fill)| Some((name, fill, takes(name)?.dtype)))
            .collect();
        ensure!(
            INPUTS[..2].iter().all(|(name, _)| takes(name).is_some()),
            "{} is not a text encoder, which takes `input_ids` and `attention_mask`: try `zelith run`",
            path.display(),
        );
        let executable = device.compile(model, options);
        let executable = executable.with_context(|| format!("cannot run {}", path.display()))?;
        Ok(Self { executable, inputs })
    }

    pub fn inputs(&self, batch: &Batch) -> Result<Vec<(&'static str, Array)>> {
        let Batch { rows, width, padding, first_position } = batch;
        let input = |&(name, fill, dtype): &(&'static str, Fill, DType)| {
            let values = rows.iter().flat_map(|(_, tokens)| {
                (0..*width)
                    .map(move |at| fill(first_position + at, tokens.get(at).copied(), *padding))
            });
            Ok((name, Array::from_vec(&[rows.len(), *width], values.collect())?.cast(dtype)?))
        };
        self.inputs.iter().map(input).collect()
    }

    /// One vector of unit length for each text, in the texts' own order.
    pub fn embed(&self, batches: &[Batch]) -> Result<Vec<Vec<f32>>> {
        let count = batches.iter().map(|batch| batch.rows.len()).sum();
        let mut embeddings = vec![Vec::new(); count];
        let bar =
            if batches.len() > 1 { ProgressBar::new(count as u64) } else { ProgressBar::hidden() };
        let bar = bar.with_finish(ProgressFinish::AndClear);
        for batch in batches {
            let outputs = self.executable.run(&self.inputs(batch)?)?;
            let mut arrays = outputs.iter().map(|(_, array)| array);
            let states = arrays.find(|array| match *array.shape() {
                [rows, width, size] => [rows, width] == [batch.rows.len(), batch.width] && size > 0,
                _ => false,
            });
            let states =
                states.context("it gives no vector for each token, as a text encoder does")?;
            let size = states.shape()[2];
            let states = states.to_f64_vec();
            for ((position, tokens), row) in
                batch.rows.iter().zip(states.chunks(batch.width * size))
            {
                embeddings[*position] = unit_mean(&row[..tokens.len() * size], size);
                ensure!(
                    embeddings[*position].iter().all(|value| value.is_finite()),
                    "the embedding of text {} is not finite: the model's values overflow in this \
                     precision (use --precision bf16 or f32), or its weights are damaged",
                    position + 1
                );
            }
            bar.inc(batch.rows.len() as u64);
        }
        Ok(embeddings)
    }
}

/// The mean of `vectors`, each of `size` values, scaled to unit length.
fn unit_mean(vectors: &[f64], size: usize) -> Vec<f32> {
    let mut sum = vec![0.0; size];
    for vector in vectors.chunks(size) {
        sum.iter_mut().zip(vector).for_each(|(total, value)| *total += value);
    }
    let length = sum.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    sum.iter().map(|value| (value / length) as f32).collect()
}
