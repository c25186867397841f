//! The layers that one device holds, with a compiled graph for each size of step.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::ops::Range;

use lru::LruCache;
use zelith::{Array, Device, Executable, Options, Outputs, Report};

use super::placement::Share;
use crate::Result;
use crate::graph::{self, Batch, STEP, Storage};
use crate::loading::{Named, Uploader};

/// How many graphs for prompts are kept, each with its arena.
const KEPT_PREFILLS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

pub(crate) struct Stage {
    device: Device,
    layers: Range<usize>,
    /// The cache and the weights. Every graph takes them all.
    pub tensors: Vec<Named>,
    /// For one token of one sequence.
    pub decode: Executable,
    /// For one token of several.
    batches: HashMap<Batch, Executable>,
    prefills: LruCache<Batch, Executable>,
    /// Of the other graphs than `decode`.
    host_ops: BTreeSet<String>,
    weight_bytes: u64,
}

impl Stage {
    pub(super) fn load(storage: &Storage, share: Share, uploader: &mut Uploader) -> Result<Self> {
        let Share { device, layers, residents } = share;
        Ok(Self {
            tensors: uploader.upload(&residents, &device)?,
            decode: compile(storage, &device, &layers, Batch::ONE_TOKEN)?,
            batches: HashMap::new(),
            prefills: LruCache::new(KEPT_PREFILLS),
            host_ops: BTreeSet::new(),
            weight_bytes: residents.weight_bytes(),
            device,
            layers,
        })
    }

    /// `received` is what the stage before gave.
    pub fn run(
        &mut self,
        storage: &Storage,
        batch: Batch,
        step: &Array,
        received: Option<&Outputs>,
    ) -> Result<Outputs> {
        let mut inputs = vec![(STEP, step.clone())];
        inputs.extend(received.into_iter().flat_map(Outputs::iter).map(|(n, it)| (n, it.clone())));
        let compile = || compile(storage, &self.device, &self.layers, batch);
        let is_known = self.batches.contains_key(&batch) || self.prefills.contains(&batch);
        let executable = match batch {
            Batch::ONE_TOKEN => {
                return Ok(self.decode.run_with_state(&inputs, &mut self.tensors)?);
            }
            Batch { tokens: 1, .. } if is_known => &self.batches[&batch],
            Batch { tokens: 1, .. } => self.batches.entry(batch).or_insert(compile()?),
            _ => self.prefills.try_get_or_insert(batch, compile)?,
        };
        let outputs = executable.run_with_state(&inputs, &mut self.tensors)?;
        if !is_known {
            self.host_ops.extend(executable.report().host_ops);
        }
        Ok(outputs)
    }

    /// The inputs of `decode`, with zeros for what another stage would give.
    pub fn stand_in_inputs(&self, step: &Array) -> Result<Vec<(&str, Array)>> {
        let mut inputs = vec![(STEP, step.clone())];
        for port in self.decode.inputs() {
            if port.name != STEP && !self.tensors.iter().any(|(name, _)| *name == port.name) {
                let shape = port.fixed_shape().unwrap_or_default();
                let zeros = Array::zeros(port.dtype, &shape).map_err(zelith::Error::from)?;
                inputs.push((&port.name, zeros));
            }
        }
        Ok(inputs)
    }

    /// An account of the steps that took one token. `host_ops` covers all steps, with repeats.
    pub fn report(&self) -> Report {
        let mut report = self.decode.report();
        report.host_ops.extend(self.host_ops.iter().cloned());
        report.weight_bytes += self.weight_bytes as usize;
        report
    }
}

fn compile(
    storage: &Storage,
    device: &Device,
    layers: &Range<usize>,
    batch: Batch,
) -> Result<Executable> {
    let (graph, _) = graph::build(storage, layers.clone(), batch)?;
    Ok(device.compile(graph, &Options::default())?)
}
