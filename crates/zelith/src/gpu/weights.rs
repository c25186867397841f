//! Constants on the device, uploaded once for every plan and executable that uses them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use zelith_error::lock;
use zelith_graph::{Constant, ConstantId};
use zelith_runtime::Stream;

use super::{Gpu, Memory, Packing};
use crate::Result;

/// Small constants share allocations up to this size, since a submission pays for each one.
const BLOCK_BYTES: usize = 64 << 20;

/// The copies that some plan still holds.
pub(super) type Uploaded = HashMap<ConstantId, Weak<Weight>>;

/// The device's copy of a constant.
pub(crate) struct Weight {
    pub memory: Memory,
    block: Arc<Unwritten>,
}

/// What is still to be written to an allocation. No kernel uses it until that is nothing.
#[derive(Default)]
struct Unwritten(Mutex<Vec<(Constant, Memory)>>);

impl Gpu {
    /// The device's copy of each constant. The host holds one converted constant at a time.
    pub fn weights(&self, constants: &[&Constant]) -> Result<Vec<Arc<Weight>>> {
        let weights = self.reserve(constants)?;
        weights.iter().try_for_each(|weight| weight.block.write(&self.stream))?;
        Ok(weights)
    }

    fn reserve(&self, constants: &[&Constant]) -> Result<Vec<Arc<Weight>>> {
        let mut uploaded = lock(&self.weights);
        let (mut held, mut missing) = (HashMap::new(), Vec::new());
        for &constant in constants {
            held.entry(constant.id()).or_insert_with(|| {
                let known = uploaded.get(&constant.id()).and_then(Weak::upgrade);
                if known.is_none() {
                    missing.push(constant);
                }
                known
            });
        }
        if !missing.is_empty() {
            uploaded.retain(|_, weight| weight.strong_count() > 0);
        }
        let sizes = missing.iter().map(|constant| constant.bytes());
        let packing = Packing::new(BLOCK_BYTES.min(self.block_limit()), sizes);
        let blocks =
            packing.blocks.iter().map(|&bytes| Ok((self.allocate(bytes)?, Arc::default())));
        let blocks: Vec<(Memory, Arc<Unwritten>)> = blocks.collect::<Result<_>>()?;
        for (constant, (block, offset)) in missing.into_iter().zip(packing.places) {
            let (memory, block) = &blocks[block];
            let memory = memory.part(offset, constant.bytes())?;
            lock(&block.0).push((constant.clone(), memory.clone()));
            let weight = Arc::new(Weight { memory, block: Arc::clone(block) });
            uploaded.insert(constant.id(), Arc::downgrade(&weight));
            held.insert(constant.id(), Some(weight));
        }
        Ok(constants.iter().filter_map(|constant| held[&constant.id()].clone()).collect())
    }
}

impl Unwritten {
    /// Every thread that needs the block works on it: loading uses rayon, so none may hold a lock.
    fn write(&self, stream: &Stream) -> Result<()> {
        loop {
            let Some((constant, memory)) = lock(&self.0).last().cloned() else { return Ok(()) };
            let array = constant.load()?;
            let mut pending = lock(&self.0);
            if pending.last().is_some_and(|(next, _)| next.id() == constant.id()) {
                memory.write(stream, array.bytes())?;
                pending.pop();
            }
        }
    }
}
