//! What is measured.

use std::time::Duration;

use zelith::DType::{BF16, F16, F32, I8};
use zelith::graph::{self, AttentionOptions, Combine, Window};
use zelith::{DType, Device, Executable, Graph, Options, Result, Tensor, Tuning, Value};
use zelith_oneapi::{Convolution, Matmul};

use super::peak::Bound;
use super::peers::{Counterpart, Peers, Timing};
use crate::random;

const OPERANDS: [&str; 3] = ["a", "b", "c"];

type Build = fn(&Graph, &[Value]) -> graph::Result<Value>;

/// One operation at one size.
pub struct Workload {
    pub name: &'static str,
    pub shape: String,
    pub bound: Bound,
    /// The operations or the bytes of one run.
    pub amount: f64,
    dtype: DType,
    operands: Vec<Vec<usize>>,
    build: Build,
    counterpart: Option<Counterpart>,
}

/// The median time of a run whose operands are on the device.
pub struct Measured {
    pub time: Duration,
    /// What tuning found first.
    pub tuning: Vec<Tuning>,
    /// The times of other libraries, on the same data.
    pub peers: Vec<Timing>,
}

/// Every workload, scaled to matrices of `size` by `size`.
pub fn all(size: usize) -> Vec<Workload> {
    let matmul: Build = |g, x| g.matmul(&x[0], &x[1]);
    let linear: Build = |g, x| g.linear(&x[0], &x[1], None);
    let square = [size, size];
    let product = |name, dtype, build| {
        let multiplications = size.pow(3);
        Workload::arithmetic(name, dtype, &[&square, &square], multiplications, build)
    };
    let plain = Counterpart::Product(Matmul::new(size, size, size));
    let transposed = Counterpart::Product(Matmul::new(size, size, size).transpose_b(true));
    let images = [size.div_ceil(128), 128, 56.min(size / 8), 56.min(size / 8)];
    let convolve: Build = |g, x| g.conv(&x[0], &x[1], &[Window::new(1, 1); 2], 1);
    let fused: Build = |g, x| {
        let sums = g.conv(&x[0], &x[1], &[Window::new(1, 1); 2], 1)?;
        g.relu(&g.add(&sums, &g.per_channel(&x[2], &sums)?)?)
    };
    let (filters, taps) = ([128, 128, 3, 3], images.iter().product::<usize>() * 128 * 9);
    let convolution = |name, build, relu: bool| {
        let operands = &[&images[..], &filters, &filters[..1]][..2 + usize::from(relu)];
        let sizes = Convolution::new(images, filters).padding([1, 1]).relu(relu);
        Workload::arithmetic(name, F32, operands, taps, build).like(Counterpart::Convolution(sizes))
    };
    let heads = [size.div_ceil(1024), 16, size, 64];
    let attend: Build = |g, x| {
        let mut options = AttentionOptions::default();
        options.causal = Some(0);
        g.attention(&x[0], &x[1], &x[2], &options)
    };
    // Two products, of which the causal mask spares half.
    let scores = heads.iter().product::<usize>() * size;

    // At the default size these are far larger than an Arc's cache. The sum, which is held against
    // the rated bandwidth, has 1 GiB, since a Max caches 204 MB on each tile.
    let long = [(16 * size * size).min(1 << 28).max(4 * size * size)];
    let (rows, flat) = ([4 * size, size], [4 * size * size]);
    let weights = [4 * size, 2 * size];
    vec![
        product("gemm f32", F32, matmul).like(plain),
        product("gemm f16", F16, matmul).like(plain),
        product("gemm f16 A·Bᵀ", F16, linear).like(transposed),
        product("gemm bf16", BF16, matmul).like(plain),
        product("gemm i8", I8, matmul),
        convolution("conv 3×3 f32", convolve, false),
        convolution("conv+bias+relu", fused, true),
        Workload::arithmetic("attention f16", F16, &[&heads[..]; 3], scores, attend),
        Workload::memory("gemv f16", F16, &[&weights, &[2 * size]], 1, matmul),
        Workload::memory("copy", F32, &[&flat], 2, |_, x| Ok(x[0].clone())),
        Workload::memory("add", F32, &[&flat, &flat], 3, |g, x| g.add(&x[0], &x[1])),
        Workload::memory("sum", F32, &[&long], 1, |g, x| g.sum(&x[0], &[0])),
        Workload::memory("scan", F32, &[&flat], 2, |g, x| g.scan(Combine::Sum, &x[0], 0, false)),
        Workload::memory("softmax", F32, &[&rows], 2, |g, x| g.softmax(&x[0], -1)),
        Workload::memory("layer norm", F32, &[&rows], 2, |g, x| g.layer_norm(&x[0], &[-1], 1e-5)),
    ]
}

impl Workload {
    fn arithmetic(
        name: &'static str,
        dtype: DType,
        operands: &[&[usize]],
        multiplications: usize,
        build: Build,
    ) -> Self {
        let lengths: Vec<_> = operands[0].iter().map(usize::to_string).collect();
        Self {
            name,
            shape: lengths.join("×"),
            bound: Bound::Arithmetic(dtype),
            amount: 2.0 * multiplications as f64,
            dtype,
            operands: operands.iter().map(|shape| shape.to_vec()).collect(),
            build,
            counterpart: None,
        }
    }

    fn like(self, counterpart: Counterpart) -> Self {
        Self { counterpart: Some(counterpart), ..self }
    }

    /// The least that it can move is the size of its first operand, `passes` times.
    fn memory(
        name: &'static str,
        dtype: DType,
        operands: &[&[usize]],
        passes: usize,
        build: Build,
    ) -> Self {
        let amount = (passes * operands[0].iter().product::<usize>() * dtype.size()) as f64;
        Self { bound: Bound::Memory, amount, ..Self::arithmetic(name, dtype, operands, 0, build) }
    }

    /// Also gives the length of the result.
    fn compile(&self, device: &Device) -> Result<(Executable, usize)> {
        let graph = Graph::new();
        graph.label(self.name);
        let inputs = OPERANDS
            .iter()
            .zip(&self.operands)
            .map(|(name, shape)| graph.input(name, self.dtype, shape));
        let result = (self.build)(&graph, &inputs.collect::<graph::Result<Vec<_>>>()?)?;
        graph.output("result", &result)?;
        let length = result.shape().iter().product();
        Ok((device.compile(graph, &Options::default())?, length))
    }

    #[cfg(test)]
    pub fn run_on_zeros(&self, device: &Device) -> Result<()> {
        let tensors = self.operands.iter().map(|shape| Tensor::zeros(device, self.dtype, shape));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = OPERANDS.into_iter().zip(&tensors).collect();
        self.compile(device)?.0.run_on_device(&inputs)?;
        device.synchronize()
    }

    pub fn measure(&self, device: &Device, tune: bool, peers: &mut Peers) -> Result<Measured> {
        let (executable, length) = self.compile(device)?;
        let tuning = if tune { executable.tune(&[], |_, _| ())? } else { Vec::new() };

        // Zeros, even in the low bits of a float, would flatter a GPU, which compresses them and
        // spends less power on them.
        let mut generator = fastrand::Rng::new();
        let arrays =
            self.operands.iter().map(|shape| random::array(&mut generator, self.dtype, shape));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let tensors = arrays.iter().map(|array| Tensor::from_array(device, array));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = OPERANDS.into_iter().zip(&tensors).collect();
        let time = device.time(|| executable.run_on_device(&inputs).map(drop))?;
        drop((tensors, executable));
        let peers = self.counterpart.map(|work| peers.measure(work, &arrays, length));
        Ok(Measured { time, tuning, peers: peers.unwrap_or_default() })
    }
}
