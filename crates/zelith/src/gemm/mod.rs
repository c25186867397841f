//! The general matrix product, in the manner of BLAS.

mod epilogue;
mod in_library;
mod sparse;

use zelith_ops::{Call, DType, Encoding, Layout, Op};

pub use epilogue::Activation;
use epilogue::Epilogue;
pub use sparse::SparseWeights;

use crate::error::{invalid, require};
use crate::tensor::{IndexChecks, Storage};
use crate::{Device, Result, Tensor, Tuning};

/// `C = activation(alpha · op(A) · op(B) + beta · C + bias)`, for row-major matrices.
///
/// `op(A)` is `m × k`, `op(B)` is `k × n` and `C` is `m × n`. The tensors serve as plain buffers:
/// their shapes do not matter, and elements of `C` outside the matrices are left alone.
///
/// `A` and `B` are floats of one type, summed in `f32` (or `f64`), or any two of `i8` and `u8`,
/// summed in `i32`. `C` and the bias may have any type.
///
/// ```
/// use zelith::{Activation, DType, Device, Gemm, Tensor};
///
/// let device = Device::auto();
/// let a = Tensor::from_slice(&device, &[2, 3], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let bias = Tensor::from_slice(&device, &[2], &[-20.0f32, 1.0])?;
/// let mut c = Tensor::zeros(&device, DType::F32, &[2, 2])?;
///
/// let gemm = Gemm::new(2, 2, 3).transpose_b(true).bias(&bias).activation(Activation::Relu);
/// gemm.run(&a, &a, &mut c)?;
/// assert_eq!(c.to_vec::<f32>()?, [0.0, 33.0, 12.0, 78.0]);
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Gemm {
    sizes: [usize; 3],
    batch: usize,
    /// A, B and C.
    matrices: [Matrix; 3],
    epilogue: Epilogue,
    bias: Option<Tensor>,
    tf32: bool,
}

/// The `B` of a [`Gemm`]. References to its forms convert by themselves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RightOperand<'a> {
    /// A buffer of every element.
    Dense(&'a Tensor),
    /// One compressed matrix, which every product of a batch reads.
    Sparse(&'a SparseWeights),
}

impl<'a> From<&'a Tensor> for RightOperand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl<'a> From<&'a SparseWeights> for RightOperand<'a> {
    fn from(weights: &'a SparseWeights) -> Self {
        Self::Sparse(weights)
    }
}

/// Where one of the three lies in its buffer.
#[derive(Clone, Copy, Debug, Default)]
struct Matrix {
    transposed: bool,
    leading: Option<usize>,
    batch_stride: Option<usize>,
    offset: usize,
}

impl Gemm {
    /// The plain product `C = A · B` of matrices without gaps.
    pub fn new(m: usize, n: usize, k: usize) -> Self {
        let (matrices, epilogue) = Default::default();
        Self { sizes: [m, n, k], batch: 1, matrices, epilogue, bias: None, tf32: false }
    }

    /// Whether `A` is stored as `k × m`.
    pub fn transpose_a(mut self, transposed: bool) -> Self {
        self.matrices[0].transposed = transposed;
        self
    }

    /// Whether `B` is stored as `n × k`.
    pub fn transpose_b(mut self, transposed: bool) -> Self {
        self.matrices[1].transposed = transposed;
        self
    }

    /// The distance in elements between the stored rows of `A`, `B` and `C`.
    pub fn leading_dimensions(self, distances: [usize; 3]) -> Self {
        self.set_each(distances, |matrix, distance| matrix.leading = Some(distance))
    }

    /// Where `A`, `B` and `C` start in their tensors, in elements.
    pub fn offsets(self, offsets: [usize; 3]) -> Self {
        self.set_each(offsets, |matrix, offset| matrix.offset = offset)
    }

    /// How many products there are. The matrices of each follow those of the last.
    pub fn batch(mut self, count: usize) -> Self {
        self.batch = count;
        self
    }

    /// The distance in elements between the matrices of a batch, for `A`, `B` and `C`. With 0,
    /// every product reads the same matrix.
    pub fn batch_strides(self, strides: [usize; 3]) -> Self {
        self.set_each(strides, |matrix, stride| matrix.batch_stride = Some(stride))
    }

    /// The factor of the product: 1 by default. With 0, `A` and `B` are never read.
    pub fn alpha(mut self, alpha: f64) -> Self {
        self.epilogue.alpha = alpha;
        self
    }

    /// The factor of the old `C`: 0 by default, with which `C` is never read.
    pub fn beta(mut self, beta: f64) -> Self {
        self.epilogue.beta = beta;
        self
    }

    /// What is added, broadcast to `[batch, m, n]`: `[n]` gives each column a value, and `[m, 1]`
    /// each row.
    pub fn bias(mut self, bias: &Tensor) -> Self {
        self.bias = Some(bias.clone());
        self
    }

    /// The function that is applied last.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.epilogue.activation = Some(activation);
        self
    }

    /// Whether `f32` operands may be cut to 10 bits of mantissa, where matrix engines take those.
    pub fn tf32(mut self, allowed: bool) -> Self {
        self.tf32 = allowed;
        self
    }

    fn set_each(mut self, values: [usize; 3], set: impl Fn(&mut Matrix, usize)) -> Self {
        self.matrices.iter_mut().zip(values).for_each(|(matrix, value)| set(matrix, value));
        self
    }

    /// Queues the product. Operands that do not fit their tensors or each other are refused
    /// first, and `c` is then unchanged.
    ///
    /// Where `c` is on [several GPUs](Device::all_gpus), a large product is split among them and
    /// waited for. If one of them fails, `c` is unchanged too.
    pub fn run<'b>(
        &self,
        a: &Tensor,
        b: impl Into<RightOperand<'b>>,
        c: &mut Tensor,
    ) -> Result<()> {
        let _span = self.span(a, None).entered();
        c.change_within_buffer(|c| self.run_into(a, b.into(), c))
    }

    fn span(&self, a: &Tensor, library: Option<&str>) -> tracing::Span {
        let ([m, n, k], batch, device) = (self.sizes, self.batch, a.device().name());
        tracing::debug_span!("Gemm::run", m, n, k, batch, dtype = %a.dtype(), device, library)
    }

    fn run_into(&self, a: &Tensor, b: RightOperand<'_>, c: &mut Tensor) -> Result<()> {
        let (call, inputs) = self.call(a, b, c)?;
        let inputs: Vec<Tensor> = inputs.into_iter().cloned().collect();
        // Tensors made from buffers may overlap. A clone sends the result to new memory.
        let _old = (c.is_lent() && inputs.iter().any(Tensor::is_lent)).then(|| c.clone());
        let replaces_all = call.outputs[0].elements() == c.len();
        let checks = IndexChecks::merged(inputs.iter().chain((!replaces_all).then_some(&*c)))?;
        let device = c.device().clone();
        if let Some(team) = device.team()
            && let Some(split) = team.split_call(&call)?
        {
            let mut new = match replaces_all {
                true => Tensor::unwritten(&device, c.dtype(), c.shape())?,
                false => c.clone(),
            };
            let operands: Vec<_> = inputs.iter().map(|tensor| tensor.storage.operand()).collect();
            split.run(team, &operands, new.make_writable()?.memory())?;
            *c = new;
        } else if replaces_all && !c.is_writable() {
            // A clone needs the old values, perhaps the one among the inputs: spare copying them.
            let mut new = Tensor::unwritten(&device, c.dtype(), c.shape())?;
            multiply(&device, &call, &inputs, new.make_writable()?)?;
            *c = new;
        } else {
            multiply(&device, &call, &inputs, c.make_writable()?)?;
        }
        c.checks = checks;
        Ok(())
    }

    /// Times every kernel that gives right answers for this product, on data of its own, and
    /// stores the fastest for this device and driver. `None` on the CPU, which has one. Several
    /// GPUs each tune their own slab, and the first result is returned.
    pub fn tune<'b>(
        &self,
        a: &Tensor,
        b: impl Into<RightOperand<'b>>,
        c: &Tensor,
    ) -> Result<Option<Tuning>> {
        let (call, _) = self.call(a, b.into(), c)?;
        Ok(c.device().tune("gemm", &call)?.into_iter().next())
    }

    fn call<'a>(
        &'a self,
        a: &'a Tensor,
        b: RightOperand<'a>,
        c: &'a Tensor,
    ) -> Result<(Call, Vec<&'a Tensor>)> {
        let [m, n, k] = self.sizes;
        let mut operands = vec![(a, self.layout(0, a, [m, k])?)];
        let encoding = match b {
            RightOperand::Dense(b) => {
                operands.push((b, self.layout(1, b, [k, n])?));
                Encoding::Dense
            }
            RightOperand::Sparse(b) => {
                operands.extend(self.sparse_operands(b)?);
                Encoding::Sparse
            }
        };
        let factors = operands.len();
        let output = self.layout(2, c, [m, n])?;
        require!(output.is_disjoint(), "the matrices of C overlap: raise its batch stride");
        if self.epilogue.alpha == 0.0 {
            operands[0].1.shape[2] = 0;
            operands[1..].iter_mut().for_each(|(_, layout)| layout.shape[1] = 0);
        }
        if self.epilogue.beta != 0.0 {
            operands.push((c, output.clone()));
        }
        if let Some(bias) = &self.bias {
            let layout = Layout::contiguous(bias.dtype(), bias.shape()).broadcast(&output.shape);
            let misfit =
                || invalid!("a bias of {:?} does not fit {:?}", bias.shape(), output.shape);
            operands.push((bias, layout.ok_or_else(misfit)?));
        }
        let (tensors, inputs): (Vec<&Tensor>, Vec<Layout>) = operands.into_iter().unzip();
        tensors.iter().try_for_each(|tensor| tensor.require_on(c.device()))?;

        let addends: Vec<_> = inputs.iter().map(|it| it.dtype).enumerate().skip(factors).collect();
        let epilogue = self.epilogue.formula(a.dtype().accumulated_as(), &addends, c.dtype());
        let mut gemm = zelith_ops::Gemm::new(epilogue);
        (gemm.right.encoding, gemm.tf32) = (encoding, self.tf32 && a.dtype() == DType::F32);
        let call = Call { op: Op::Gemm(gemm), inputs, outputs: vec![output] };
        call.validate()?;
        Ok((call, tensors))
    }

    fn sparse_operands<'a>(&self, b: &'a SparseWeights) -> Result<[(&'a Tensor, Layout); 2]> {
        let ([_, n, k], [rows, columns]) = (self.sizes, b.shape());
        require!([rows, columns] == [k, n], "B is {rows}×{columns}, but k×n is {k}×{n}");
        require!(
            !self.matrices[1].transposed && self.matrices[1].offset == 0,
            "a sparse B takes no transpose or offset: see `SparseWeights::compress_transposed`"
        );
        Ok([&b.values, &b.places].map(|tensor| {
            let mut layout = Layout::contiguous(tensor.dtype(), tensor.shape());
            layout.shape.insert(0, self.batch);
            layout.strides.insert(0, 0);
            (tensor, layout)
        }))
    }

    /// The `[batch, rows, columns]` view of operand `index`, checked against its tensor.
    fn layout(&self, index: usize, tensor: &Tensor, [rows, columns]: [usize; 2]) -> Result<Layout> {
        let (name, matrix) = (["A", "B", "C"][index], self.matrices[index]);
        let [height, width] = if matrix.transposed { [columns, rows] } else { [rows, columns] };
        let leading = matrix.leading.unwrap_or(width);
        require!(
            leading >= width,
            "the leading dimension of {name} is {leading}, but its stored rows have {width} elements"
        );
        let batch_stride = matrix.batch_stride.unwrap_or(leading.saturating_mul(height));
        let shape = vec![self.batch, height, width];
        // An axis of one element is never stepped along, so its stride must not count as too large.
        let stride = |(stride, &len): (usize, &usize)| match isize::try_from(stride) {
            Ok(stride) if stride <= i32::MAX as isize => stride,
            _ if len > 1 => isize::MAX,
            _ => 0,
        };
        let strides = [batch_stride, leading, 1].into_iter().zip(&shape).map(stride).collect();
        let layout = Layout { dtype: tensor.dtype(), shape, strides, offset: matrix.offset };
        if layout.required_bytes().is_none_or(|needed| needed > tensor.bytes()) {
            let needed = layout.required_bytes().map(|bytes| bytes / layout.dtype.size());
            return Err(invalid!(
                "{name} ({} of {height}×{width}, rows {leading} and matrices {batch_stride} apart, \
                 from element {}) needs {} elements, but its tensor has {}",
                self.batch,
                matrix.offset,
                needed.map_or("too many".to_owned(), |needed| needed.to_string()),
                tensor.len()
            ));
        }
        Ok(if matrix.transposed { layout.permuted(&[0, 2, 1]) } else { layout })
    }
}

fn multiply(device: &Device, call: &Call, inputs: &[Tensor], output: &mut Storage) -> Result<()> {
    let Some(gpu) = device.as_gpu() else {
        let inputs: Vec<&[u8]> = inputs.iter().map(|tensor| tensor.storage.host()).collect();
        return Ok(zelith_cpu::run_call(call, &inputs, &mut [output.host_mut()])?);
    };
    let inputs: Vec<_> = inputs.iter().map(|tensor| tensor.memory().clone()).collect();
    gpu.run(call, &inputs, output.memory())
}
