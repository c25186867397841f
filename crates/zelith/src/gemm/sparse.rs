//! Weights of which two in every four are zero.

use zelith_cpu::{Array, HostBuffer};
use zelith_ops::{DType, Layout};

use crate::error::{invalid, require};
use crate::{Device, Result, Tensor};

/// A `k × n` right operand of a [`Gemm`](crate::Gemm) with 2:4 sparsity, stored compressed.
///
/// It takes half the memory of the dense matrix, and a bit more for each element. Kernels expand
/// it in registers, so it saves memory traffic and no arithmetic.
///
/// ```
/// use zelith::{Array, DType, Device, Gemm, SparseWeights, Tensor};
///
/// let device = Device::auto();
/// let column = Array::from_slice(&[4, 1], &[0.0f32, 2.0, 0.0, 10.0])?;
/// let weights = SparseWeights::compress(&device, &column)?;
/// let row = Tensor::from_slice(&device, &[1, 4], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let mut product = Tensor::zeros(&device, DType::F32, &[1, 1])?;
/// Gemm::new(1, 1, 4).run(&row, &weights, &mut product)?;
/// assert_eq!(product.to_vec::<f32>()?, [44.0]);
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SparseWeights {
    pub(super) values: Tensor,
    pub(super) places: Tensor,
}

impl SparseWeights {
    /// Compresses a `k × n` matrix and puts it on `device`.
    ///
    /// `k` is a multiple of 4, and each column has at least two zeros in rows 0 to 3, in rows 4
    /// to 7 and so on. The error names the first place where it does not.
    pub fn compress(device: &Device, dense: &Array) -> Result<Self> {
        Self::from_view(device, dense, &matrix(dense)?)
    }

    /// As [`compress`](Self::compress), for a matrix that is stored as `n × k`, as PyTorch's are.
    pub fn compress_transposed(device: &Device, dense: &Array) -> Result<Self> {
        Self::from_view(device, dense, &matrix(dense)?.permuted(&[1, 0]))
    }

    /// `[k, n]`.
    pub fn shape(&self) -> [usize; 2] {
        [2 * self.values.shape()[0], self.values.shape()[1]]
    }

    fn from_view(device: &Device, dense: &Array, view: &Layout) -> Result<Self> {
        let (k, n, size) = (view.shape[0], view.shape[1], view.dtype.size());
        require!(
            k.is_multiple_of(4),
            "2:4 weights need a k that is a multiple of 4, not {k}: pad them with zeros"
        );
        let mut values = HostBuffer::zeroed(k / 2 * n * size)?;
        let mut places = HostBuffer::zeroed(k.div_ceil(8) * n)?;
        for four in 0..k / 4 {
            let rows = dense.gather(&view.sliced(0, 4 * four, 4, 1))?;
            let numbers = rows.to_f64_vec();
            for column in 0..n {
                let is_zero = |&place: &usize| numbers[place * n + column] == 0.0;
                let mut order = [0, 1, 2, 3];
                order.sort_by_key(is_zero);
                require!(
                    is_zero(&order[2]),
                    "the weights are not 2:4 sparse: k = {} to {} at n = {column} hold more \
                     than two values that are not zero; prune them first",
                    4 * four,
                    4 * four + 3
                );
                order[..2].sort_unstable();
                for (row, place) in (2 * four..).zip(&order[..2]) {
                    let value = &rows.bytes()[(place * n + column) * size..][..size];
                    values[(row * n + column) * size..][..size].copy_from_slice(value);
                    places[row / 4 * n + column] |= (*place as u8) << (2 * (row % 4));
                }
            }
        }
        let values = Array::from_bytes(view.dtype, &[k / 2, n], values)?;
        let places = Array::from_bytes(DType::U8, &[k.div_ceil(8), n], places)?;
        let [values, places] = [values, places].map(|array| Tensor::from_array(device, &array));
        Ok(Self { values: values?, places: places? })
    }
}

fn matrix(dense: &Array) -> Result<Layout> {
    match dense.shape() {
        [_, _] => Ok(dense.layout()),
        shape => Err(invalid!("sparse weights are a matrix, not {shape:?}")),
    }
}
