//! Constants, which keep their identity from plan to plan and are computed only when asked for.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use zelith_cpu::{Array, HostBuffer, run_call};
use zelith_ops::{Call, DType};

use crate::Result;

/// Arrays up to this size are identified by their contents.
const SMALL_BYTES: usize = 8192;

/// Names a constant's bytes: within one process, equal identities mean equal bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConstantId(u128);

impl ConstantId {
    fn of(key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let low = hasher.finish();
        hasher.write_u8(1);
        Self(u128::from(hasher.finish()) << 64 | u128::from(low))
    }
}

/// Weights or other fixed data of a plan: an array, or a recipe for one.
#[derive(Clone, Debug)]
pub struct Constant {
    id: ConstantId,
    dtype: DType,
    len: usize,
    /// How many calls it takes to compute, those of its inputs included.
    cost: usize,
    contents: Arc<Contents>,
}

#[derive(Debug)]
enum Contents {
    Array(Array),
    /// Calls that each fill part of the result.
    Recipe(Vec<(Call, Vec<Constant>)>),
}

impl Constant {
    pub(crate) fn new(array: Array) -> Self {
        let id = match array.bytes() {
            bytes if bytes.len() <= SMALL_BYTES => ConstantId::of((0u8, array.dtype(), bytes)),
            _ => ConstantId::of((1u8, array.data_id())),
        };
        let (dtype, len) = (array.dtype(), array.len());
        Self { id, dtype, len, cost: 0, contents: Arc::new(Contents::Array(array)) }
    }

    pub(crate) fn derived(dtype: DType, len: usize, parts: Vec<(Call, Vec<Self>)>) -> Self {
        let inputs = || parts.iter().flat_map(|(_, inputs)| inputs);
        let calls: Vec<&Call> = parts.iter().map(|(call, _)| call).collect();
        let id = ConstantId::of((2u8, calls, inputs().map(Self::id).collect::<Vec<_>>()));
        let cost = parts.len() + inputs().map(Self::cost).sum::<usize>();
        Self { id, dtype, len, cost, contents: Arc::new(Contents::Recipe(parts)) }
    }

    /// Its identity, under which an uploaded copy can be shared among plans.
    pub fn id(&self) -> ConstantId {
        self.id
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    /// Its data. A given array is shared; a narrowed, merged or transposed one is computed anew.
    pub fn load(&self) -> Result<Array> {
        let parts = match &*self.contents {
            Contents::Array(array) => return Ok(array.clone()),
            Contents::Recipe(parts) => parts,
        };
        let mut buffer = HostBuffer::zeroed(self.bytes())?;
        for (call, inputs) in parts {
            let inputs = inputs.iter().map(Self::load).collect::<Result<Vec<_>>>()?;
            let inputs: Vec<&[u8]> = inputs.iter().map(Array::bytes).collect();
            run_call(call, &inputs, &mut [&mut buffer])?;
        }
        Ok(Array::from_bytes(self.dtype, &[self.len], buffer)?)
    }

    /// Its data, unless that has to be computed.
    pub(crate) fn array(&self) -> Option<&Array> {
        match &*self.contents {
            Contents::Array(array) => Some(array),
            Contents::Recipe(_) => None,
        }
    }

    pub(crate) fn cost(&self) -> usize {
        self.cost
    }
}
