//! An encoder's weights, under the names that transformers saves them by.

use zelith::{Array, Precision};
use zelith_files::Checkpoint;

use super::{Architecture, Family};
use crate::layers::{Activation, LayerNorm, Linear, read, read_f32};
use crate::stages::{Residual, Stage};
use crate::{Error, Result};

/// MPNet tells no greater distances apart.
pub(super) const MAX_DISTANCE: usize = 128;

pub(super) struct Weights {
    /// In the type that it was saved in, since it can be most of the model.
    pub words: Array,
    pub positions: Array,
    pub token_types: Option<Array>,
    /// What is added to a score, by the key's position less the query's:
    /// `[heads, 2 * MAX_DISTANCE + 1]`.
    pub distance_bias: Option<Array>,
    pub norm: LayerNorm,
    pub layers: Vec<Layer>,
    pub saved_as: Precision,
}

pub(super) struct Layer {
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    pub attention_norm: LayerNorm,
    pub up: Linear,
    pub down: Linear,
    pub norm: LayerNorm,
}

impl Weights {
    pub fn read(checkpoint: &Checkpoint, model: &Architecture) -> Result<Self> {
        let (prefix, hidden) = (prefix(checkpoint), model.hidden);
        let table = |name| format!("{prefix}embeddings.{name}_embeddings.weight");
        let small = |name, rows| read_f32(checkpoint, &table(name), &[rows, hidden]);
        let is_mpnet = model.family == Family::Mpnet;
        let norm = format!("{prefix}embeddings.LayerNorm");
        let layer =
            |number| Layer::read(checkpoint, &format!("{prefix}encoder.layer.{number}"), model);
        Ok(Self {
            saved_as: checkpoint.find(&table("word"), &[model.vocabulary, hidden])?.precision,
            positions: small("position", model.positions)?,
            token_types: (!is_mpnet).then(|| small("token_type", model.token_types)).transpose()?,
            distance_bias: is_mpnet.then(|| distance_bias(checkpoint, model)).transpose()?,
            norm: LayerNorm::read(checkpoint, &norm, hidden, model.epsilon)?,
            layers: (0..model.layers).map(layer).collect::<Result<_>>()?,
            words: read(checkpoint, &table("word"), &[model.vocabulary, hidden])?,
        })
    }
}

impl Layer {
    fn read(checkpoint: &Checkpoint, layer: &str, model: &Architecture) -> Result<Self> {
        let &Architecture { hidden, intermediate, epsilon, .. } = model;
        let [query, key, value, output, attention_norm] = match model.family {
            Family::Mpnet => ["attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"],
            _ => ["self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"],
        }
        .map(|name| format!("attention.{name}"));
        let linear = |name: &str, inputs, outputs| {
            Linear::read(checkpoint, &format!("{layer}.{name}"), inputs, outputs)
        };
        let norm =
            |name: &str| LayerNorm::read(checkpoint, &format!("{layer}.{name}"), hidden, epsilon);
        Ok(Self {
            query: linear(&query, hidden, hidden)?,
            key: linear(&key, hidden, hidden)?,
            value: linear(&value, hidden, hidden)?,
            output: linear(&output, hidden, hidden)?,
            attention_norm: norm(&attention_norm)?,
            up: linear("intermediate.dense", hidden, intermediate)?,
            down: linear("output.dense", intermediate, hidden)?,
            norm: norm("output.LayerNorm")?,
        })
    }
}

/// The layers that make a score of the first token's vector.
pub(crate) fn classifier(checkpoint: &Checkpoint, model: &Architecture) -> Result<Vec<Stage>> {
    let (first, second) = match model.family {
        Family::Bert => (format!("{}pooler.dense", prefix(checkpoint)), "classifier"),
        Family::Roberta | Family::Mpnet => ("classifier.dense".to_owned(), "classifier.out_proj"),
    };
    if let Some(&[labels, _]) = checkpoint.shape(&format!("{second}.weight"))
        && labels > 1
    {
        return Err(Error::too_many_labels(labels));
    }
    let dense = |name: &str, outputs, activation| -> Result<Stage> {
        let linear = Linear::read(checkpoint, name, model.hidden, outputs)?;
        Ok(Stage::Dense(linear, activation, Residual::None))
    };
    Ok(vec![
        dense(&first, model.hidden, Activation::Tanh)?,
        dense(second, 1, Activation::Identity)?,
    ])
}

/// An encoder that was saved with a head lies under the name of its family.
fn prefix(checkpoint: &Checkpoint) -> &'static str {
    let holds =
        |prefix: &&str| checkpoint.contains(&format!("{prefix}embeddings.word_embeddings.weight"));
    ["bert.", "roberta.", "mpnet."].into_iter().find(holds).unwrap_or("")
}

fn distance_bias(checkpoint: &Checkpoint, model: &Architecture) -> Result<Array> {
    // Whatever the table's size, transformers reads its first 32 rows.
    let name = format!("{}encoder.relative_attention_bias.weight", prefix(checkpoint));
    let table =
        read(checkpoint, &name, &[model.distance_buckets.max(32), model.heads])?.to_f64_vec();
    let mut bias = Vec::new();
    for head in 0..model.heads {
        let offsets = -(MAX_DISTANCE as isize)..=MAX_DISTANCE as isize;
        bias.extend(offsets.map(|offset| table[bucket(offset) * model.heads + head] as f32));
    }
    Array::from_vec(&[model.heads, 2 * MAX_DISTANCE + 1], bias).map_err(Error::device)
}

/// T5's buckets, 16 in each direction: one for each distance below 8, then two for each doubling.
fn bucket(offset: isize) -> usize {
    let distance = offset.unsigned_abs();
    let bucket = if distance < 8 { distance } else { 2 + distance.pow(2).ilog2() as usize };
    bucket.min(15) + if offset > 0 { 16 } else { 0 }
}
