//! Reads and writes a tensor that is an argument of a kernel.

use zelith_ir::{Access, Family, Pointer, Value};
use zelith_ops::DType;

use super::{Index, Recorder};
use crate::storage;
use crate::tensor::Tensor;

impl Recorder {
    pub fn reading(&self, tensor: &Tensor) -> View<'_> {
        self.view(tensor, Access::Read)
    }

    /// As [`Recorder::reading`], for loads that are to be in flight when a barrier is reached.
    /// NVIDIA's compiler would put those of a read-only buffer off until each is needed.
    pub fn reading_early(&self, tensor: &Tensor) -> View<'_> {
        let is_lazy = self.target().family == Family::Nvidia;
        self.view(tensor, if is_lazy { Access::Write } else { Access::Read })
    }

    pub fn writing(&self, tensor: &Tensor) -> View<'_> {
        self.view(tensor, Access::Write)
    }

    fn view(&self, tensor: &Tensor, access: Access) -> View<'_> {
        let layout = &tensor.layout;
        let base = self.pointer(tensor.buffer, storage::stored_as(layout.dtype), access);
        let stride = |&stride: &isize| match stride {
            0 | 1 => self.fixed(stride as usize),
            _ => self.signed(stride),
        };
        View {
            tensor: tensor.clone(),
            base,
            offset: self.size(layout.offset),
            strides: layout.strides.iter().map(stride).collect(),
        }
    }
}

/// A tensor as a kernel sees it.
#[derive(Clone)]
pub(crate) struct View<'k> {
    pub tensor: Tensor,
    pub base: Pointer<'k>,
    offset: Index<'k>,
    pub strides: Vec<Index<'k>>,
}

impl<'k> View<'k> {
    pub fn dtype(&self) -> DType {
        self.tensor.dtype()
    }

    /// The element's place in the buffer. Coordinates left off the end are zero.
    pub fn position(&self, at: &[Index<'k>]) -> Index<'k> {
        at.iter().zip(&self.strides).fold(self.offset, |sum, (&at, &stride)| sum + at * stride)
    }

    pub fn address(&self, at: &[Index<'k>]) -> Pointer<'k> {
        self.base.at(self.position(at))
    }

    /// The values at `at` and its next `width - 1` neighbours along the last axis, where that
    /// coordinate is a multiple of `width`.
    pub fn load(&self, at: &[Index<'k>], width: usize) -> Vec<Value<'k>> {
        let (address, widen) = (self.address(at), |bits| storage::widen(self.dtype(), bits));
        match (self.tensor.layout.strides.last(), self.strides.last()) {
            (None | Some(0), _) | (_, None) => vec![widen(address.load()); width],
            (_, Some(&stride)) => {
                let run = self.run(width);
                let runs = (0..width).step_by(run).map(|i| address.at(stride * i).load_vector(run));
                runs.flat_map(Value::components).map(widen).collect()
            }
        }
    }

    /// The counterpart of [`View::load`].
    pub fn store(&self, at: &[Index<'k>], values: &[Value<'k>]) {
        let (k, address, run) = (self.offset.kernel(), self.address(at), self.run(values.len()));
        let stride = self.strides.last().copied().unwrap_or(k.constant(0));
        for (i, values) in values.chunks(run).enumerate() {
            let stored: Vec<_> = values.iter().map(|&x| storage::narrow(self.dtype(), x)).collect();
            address.at(stride * (i * run)).store(k.vector(&stored));
        }
    }

    fn run(&self, width: usize) -> usize {
        let limit = width.min(16 / self.dtype().size());
        self.strides.len().checked_sub(1).map_or(1, |last| self.tensor.widest_vector(last, limit))
    }
}
