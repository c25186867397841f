//! A decoder's past keys and values.

use zelith_graph::PadMode;
use zelith_onnx::{Dim, Port};
use zelith_ops::DType;

use crate::error::{invalid, require};
use crate::{Device, Result, Tensor};

/// A tensor `[batch, heads, capacity, size]` for each bound input, whose first tokens are in use.
pub(super) struct KvCache {
    forms: Vec<PastForm>,
    /// Empty before the first run.
    pub tensors: Vec<Tensor>,
    pub tokens: usize,
}

/// What the model fixes of one past.
struct PastForm {
    name: String,
    dtype: DType,
    heads: usize,
    size: usize,
}

impl KvCache {
    pub fn new<'a>(pasts: impl Iterator<Item = &'a Port>) -> Result<Self> {
        let form = |port: &Port| match port.shape.as_deref() {
            Some(&[_, Dim::Fixed(heads), Dim::Named(_) | Dim::Unknown, Dim::Fixed(size)]) => {
                Ok(PastForm { name: port.name.clone(), dtype: port.dtype, heads, size })
            }
            _ => Err(invalid!(
                "cannot bind {port}: a past is [batch, heads, tokens, size], where the model fixes \
                 the heads and the size, and leaves the tokens open"
            )),
        };
        Ok(Self { forms: pasts.map(form).collect::<Result<_>>()?, tensors: Vec::new(), tokens: 0 })
    }

    /// The type and shape that the model takes for one past, once a run has set the batch size.
    pub fn signature(&self, past: usize, tokens: usize) -> (DType, Vec<usize>) {
        let PastForm { dtype, heads, size, .. } = self.forms[past];
        (dtype, vec![self.tensors[past].shape()[0], heads, tokens, size])
    }

    pub fn require_batch(&self, batch: usize) -> Result<()> {
        match self.tensors.first().map(|tensor| tensor.shape()[0]) {
            Some(held) if self.tokens > 0 && held != batch => Err(invalid!(
                "the past has a batch of {held}, not {batch}: call `truncate(0)` to start again"
            )),
            _ => Ok(()),
        }
    }

    /// The tokens in use, as the model takes them.
    pub fn pasts(&self, device: &Device, batch: usize) -> Result<Vec<Tensor>> {
        let past = |(place, form): (usize, &PastForm)| match self.tokens {
            0 => Tensor::zeros(device, form.dtype, &[batch, form.heads, 0, form.size]),
            tokens => resized(&self.tensors[place], tokens, form.dtype),
        };
        self.forms.iter().enumerate().map(past).collect()
    }

    /// Gives one tensor this capacity and type, unless it has them.
    pub fn fit(&mut self, past: usize, capacity: usize, dtype: DType) -> Result<()> {
        self.tensors[past] = resized(&self.tensors[past], capacity, dtype)?;
        Ok(())
    }

    /// Takes a run's presents, which must all hold the same tokens.
    pub fn replace(&mut self, presents: Vec<Tensor>) -> Result<()> {
        let length = |axis: usize| presents[0].shape().get(axis).copied().unwrap_or(0);
        let (batch, tokens) = (length(0), length(2));
        for (present, PastForm { name, dtype, heads, size }) in presents.iter().zip(&self.forms) {
            present.checks.wait()?;
            let shape = [batch, *heads, tokens, *size];
            require!(
                (present.dtype(), present.shape()) == (*dtype, &shape),
                "the output that is bound to {name:?} is {present:?}, not {dtype}{shape:?}"
            );
        }
        (self.tensors, self.tokens) = (presents, tokens);
        Ok(())
    }
}

fn resized(tensor: &Tensor, tokens: usize, dtype: DType) -> Result<Tensor> {
    let mut tensor = tensor.clone();
    // A negative amount cuts tokens off.
    let growth = tokens as isize - tensor.shape()[2] as isize;
    if growth != 0 {
        tensor = tensor.pad(&[(0, 0), (0, 0), (0, growth), (0, 0)], PadMode::Zero)?;
    }
    if tensor.dtype() == dtype { Ok(tensor) } else { tensor.cast(dtype) }
}
