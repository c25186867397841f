//! Some layers of a model as a graph, which takes a batch of tokens into the cache.
//!
//! An architecture asks the [`Builder`] for each weight by name, and the builder declares it as an
//! input. So building a graph also lists what must be on the device. The residual stream is `f32`.

mod architecture;
mod attention;
mod declare;
mod delta;
mod embeddings;
mod experts;
mod linear;
mod scope;
mod step;
mod storage;

use std::cell::RefCell;
use std::ops::Range;

use zelith::{DType, Graph, Value};

pub(crate) use architecture::Architecture;
pub(crate) use attention::{Attention, HeadNorms};
pub(crate) use delta::{Delta, DeltaSizes};
pub(crate) use embeddings::{embed, logits};
pub(crate) use experts::Routing;
pub(crate) use linear::{Activation, Gated, Linear, Norm};
pub(crate) use scope::{Module, Scope};
pub(crate) use step::{Batch, STEP, Sequence};
pub(crate) use storage::{PAGE, Storage};

use crate::Result;
use crate::settings::Rotary;
use crate::weights::Residents;
use declare::Declared;
use step::StepInputs;

/// `f32 [sequences, vocabulary]`: the scores of the token after each sequence's last.
pub(crate) const LOGITS: &str = "logits";
/// What one device hands to the next: the parts of a [`Stream`].
const HIDDEN: &str = "hidden";
const PER_LAYER: &str = "per layer";

/// What passes from one layer to the next, as `f32` with a row for each token.
pub(crate) struct Stream {
    pub hidden: Value,
    /// Embeddings of which each layer takes its own columns.
    pub per_layer: Option<Value>,
}

pub(crate) struct Builder<'a> {
    pub g: &'a Graph,
    pub storage: &'a Storage,
    pub batch: Batch,
    step: StepInputs,
    declared: RefCell<Declared>,
    /// The cosines and sines of each kind of RoPE, which layers share.
    rotations: RefCell<Vec<(Rotary, Value)>>,
}

/// The graph of `layers`, with the embeddings before the first layer and the head after the last.
pub(crate) fn build(
    storage: &Storage,
    layers: Range<usize>,
    batch: Batch,
) -> Result<(Graph, Residents)> {
    let g = Graph::new();
    let step = StepInputs::declare(&g, storage, batch)?;
    let (declared, rotations) = Default::default();
    let builder = Builder { g: &g, storage, batch, step, declared, rotations };
    builder.stage(layers)?;
    let residents = builder.declared.into_inner().residents;
    Ok((g, residents))
}

impl Builder<'_> {
    fn stage(&self, layers: Range<usize>) -> Result<()> {
        let (g, storage) = (self.g, self.storage);
        let (architecture, model) = (&storage.architecture, Scope::of_model(self));
        let mut stream = match layers.start {
            0 => architecture.embed(&model, &self.step.tokens)?,
            _ => self.received()?,
        };
        for index in layers.clone() {
            let layer = model.layer(index);
            stream.hidden = architecture.mix(&layer, &stream.hidden)?;
            if index + 1 == storage.sizes.layers {
                // The cache is complete, and only the last token is scored.
                stream.hidden = self.last_tokens(&stream.hidden)?;
                stream.per_layer = stream.per_layer.map(|it| self.last_tokens(&it)).transpose()?;
            }
            stream.hidden = architecture.feed_forward(&layer, &stream)?;
        }
        if layers.end == storage.sizes.layers {
            return Ok(g.output(LOGITS, &architecture.logits(&model, &stream.hidden)?)?);
        }
        g.output(HIDDEN, &stream.hidden)?;
        if let Some(per_layer) = &stream.per_layer {
            g.output(PER_LAYER, per_layer)?;
        }
        Ok(())
    }

    /// The stream as the device with the earlier layers left it.
    fn received(&self) -> Result<Stream> {
        let storage = self.storage;
        let input = |name, width| self.g.input(name, DType::F32, &[self.batch.rows(), width]);
        let per_layer = storage.architecture.per_layer_width();
        Ok(Stream {
            hidden: input(HIDDEN, storage.sizes.hidden)?,
            per_layer: per_layer
                .map(|it| input(PER_LAYER, it * storage.sizes.layers))
                .transpose()?,
        })
    }

    fn last_tokens(&self, x: &Value) -> Result<Value> {
        let Batch { sequences, tokens } = self.batch;
        Ok(self.g.slice_by(x, 0, tokens - 1, sequences, tokens as isize)?)
    }

    /// `residual + scale · term`, which becomes the epilogue of whatever computes the term.
    pub fn add(&self, residual: &Value, term: &Value, scale: f64) -> Result<Value> {
        Ok(self.g.zip(DType::F32, [residual, term], |[residual, term]| residual + term * scale)?)
    }
}
