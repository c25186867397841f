//! BERT and its kin, built as graphs from their safetensors.

mod architecture;
mod graph;
mod weights;

use zelith::{Array, Computation, Device, Executable, Options, Precision};
use zelith_files::Checkpoint;

pub(crate) use architecture::{Architecture, Family};
use graph::Model;
use weights::Weights;
pub(crate) use weights::classifier;

use crate::batch::{Batch, Inputs};
use crate::{Error, LoadOptions, Pooling, Result};

/// An encoder with its pooling, so that only one vector a text leaves the device.
pub(crate) struct Encoder {
    pub executable: Executable,
    pooling: Vec<Pooling>,
    has_types: bool,
}

impl Encoder {
    pub fn load(
        architecture: Architecture,
        checkpoint: &Checkpoint,
        pooling: &[Pooling],
        device: &Device,
        options: &LoadOptions,
    ) -> Result<Self> {
        let weights = Weights::read(checkpoint, &architecture)?;
        // Narrow operands would cost the CPU accuracy, and gain it no speed.
        let own = Some(weights.saved_as).filter(|&it| it != Precision::F32 && device.is_gpu());
        let options = Options::default().precision(options.precision.or(own));
        let has_types = weights.token_types.is_some();
        let model = Model { architecture, weights, pooling: pooling.to_vec() };
        let graphs = Computation::by_shape(&[1, 1], move |shape| model.graph(shape[0], shape[1]))?;
        Ok(Self {
            executable: device.compile(graphs, &options)?,
            pooling: pooling.to_vec(),
            has_types,
        })
    }

    pub fn inputs(&self, batch: &Batch<'_>) -> Result<Inputs> {
        let (mut lengths, mut shares) = (Vec::new(), Vec::new());
        for row in &batch.rows {
            // A query that sees no key would give NaN.
            lengths.push(row.tokens.len().max(1) as i32);
            let pooled = batch.pooled(row);
            for at in 0..batch.width {
                shares.extend(self.pooling.iter().map(|mode| mode.weight(at, &pooled) as f32));
            }
        }
        let shape = [batch.rows.len(), batch.width, self.pooling.len()];
        let mut inputs = vec![
            ("tokens", batch.tokens()?),
            ("positions", batch.positions()?),
            ("lengths", Array::from_vec(&shape[..1], lengths).map_err(Error::device)?),
            ("pooling", Array::from_vec(&shape, shares).map_err(Error::device)?),
        ];
        if self.has_types {
            inputs.push(("types", batch.types()?));
        }
        Ok(inputs)
    }
}
