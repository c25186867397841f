//! Matrix products against sums in `f64`.

use std::collections::BTreeSet;

use fastrand::Rng;
use zelith_ir::Family;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::{self, BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, U8};
use zelith_ops::{Blocks, Call, Encoding, Gemm, Layout, Op};

use crate::data::{
    add_products, bias_and_relu, buffer, padded, pick, random_inputs, relative_error, values,
};
use crate::gpu::Gpu;
use crate::on_profiles;

#[derive(Clone, Copy)]
pub struct Case {
    pub dtypes: [DType; 2],
    pub batch: usize,
    pub size: [usize; 3],
    /// For the left and right operands and the result.
    pub transposed: [bool; 3],
    /// What lines and starts are aligned to, in elements.
    pub unit: usize,
    pub weights: Encoding,
    pub tf32: bool,
}

impl Case {
    pub fn new(dtype: DType, size: [usize; 3]) -> Self {
        let (transposed, weights) = ([false; 3], Encoding::Dense);
        Self { dtypes: [dtype; 2], batch: 1, size, transposed, unit: 64, weights, tf32: false }
    }

    fn shuffled(self, rng: &mut Rng) -> Self {
        let transposed = [rng.bool(), rng.bool(), rng.u8(..4) == 0];
        Self { transposed, batch: pick(rng, &[1, 1, 3]), unit: pick(rng, &[1, 2, 8, 64]), ..self }
    }

    pub fn call(&self, rng: &mut Rng) -> Call {
        let ([m, n, k], sum) = (self.size, self.dtypes[0].accumulated_as());
        let mut matrix = |dtype, rows, columns, which: usize| {
            padded(rng, dtype, &[self.batch, rows, columns], self.transposed[which], self.unit)
        };
        let mut inputs = vec![matrix(self.dtypes[0], m, k, 0)];
        inputs.extend(match self.weights {
            Encoding::Dense => vec![matrix(self.dtypes[1], k, n, 1)],
            Encoding::Sparse => {
                vec![matrix(self.dtypes[1], k / 2, n, 1), matrix(U8, k.div_ceil(8), n, 1)]
            }
            Encoding::Blocks(Blocks { format, group }) => {
                let bits = format.planes[0];
                vec![matrix(U8, k * bits / 8, n, 1), matrix(F16, k / group, n, 1)]
            }
        });
        let output = matrix(sum, m, n, 2);
        let mut gemm = Gemm::new(bias_and_relu(inputs.len(), sum));
        (gemm.right.encoding, gemm.tf32) = (self.weights, self.tf32);
        inputs.push(Layout::contiguous(sum, &[n]).broadcast(&output.shape).unwrap());
        Call { op: Op::Gemm(gemm), inputs, outputs: vec![output] }
    }

    fn inputs(&self, rng: &mut Rng, call: &Call) -> Vec<Vec<u8>> {
        let mut inputs = random_inputs(rng, &call.inputs);
        if self.weights == Encoding::Sparse {
            let mut four = || pick(rng, &[0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110, 0b0011]);
            let places = (0..call.inputs[2].elements()).map(|_| f64::from(four() | four() << 4));
            inputs[2] = buffer(&call.inputs[2], &places.collect::<Vec<_>>());
        }
        inputs
    }

    fn reference(&self, call: &Call, inputs: &[Vec<u8>]) -> Vec<f64> {
        let [m, n, k] = self.size;
        let read = |(layout, bytes): (&Layout, &Vec<u8>)| values(layout, bytes).to_f64_vec();
        let data: Vec<Vec<f64>> = call.inputs.iter().zip(inputs).map(read).collect();
        let weight = |batch: usize, depth: usize, column: usize| {
            let at = |input: usize, row: usize| {
                data[input][(batch * call.inputs[input].shape[1] + row) * n + column]
            };
            match self.weights {
                Encoding::Dense => at(1, depth),
                Encoding::Sparse => (depth / 4 * 2..depth / 4 * 2 + 2)
                    .find(|&kept| at(2, kept / 4) as usize >> (2 * (kept % 4)) & 3 == depth % 4)
                    .map_or(0.0, |kept| at(1, kept)),
                Encoding::Blocks(Blocks { format, group }) => {
                    let bits = format.planes[0];
                    let code =
                        at(1, depth * bits / 8) as u32 >> (depth * bits % 8) & ((1 << bits) - 1);
                    (f64::from(code) - f64::from(1 << (bits - 1))) * at(2, depth / group)
                }
            }
        };
        let mut sums = data[data.len() - 1].clone();
        add_products(&mut sums, &data[0], [self.batch, m, n, k], weight);
        sums.into_iter().map(|sum| sum.max(0.0)).collect()
    }

    fn tolerance(&self, candidate: &Candidate) -> f64 {
        let rounds_operands = self.tf32 || matches!(self.weights, Encoding::Blocks(_));
        match self.dtypes[0] {
            I8 | U8 => 0.0,
            F64 => 1e-14,
            BF16 if rounds_operands && candidate.uses_matrix_engines() => 8e-3,
            _ if rounds_operands && candidate.uses_matrix_engines() => 2e-3,
            _ => 5e-6,
        }
    }

    /// Checks the candidates that `choose` keeps, and gives their names.
    pub fn check(
        &self,
        gpu: &Gpu,
        rng: &mut Rng,
        choose: impl FnOnce(&mut Rng, Vec<Candidate>) -> Vec<Candidate>,
    ) -> Vec<String> {
        let call = self.call(rng);
        let inputs = self.inputs(rng, &call);
        let wanted = self.reference(&call, &inputs);
        let chosen = choose(rng, candidates(&call, &gpu.target));
        for candidate in &chosen {
            let got = gpu.result(&call, candidate, &inputs);
            let error = relative_error(&got, &wanted);
            assert!(
                error <= self.tolerance(candidate),
                "{} is off by {error}\n{call:?}",
                candidate.name()
            );
        }
        chosen.iter().map(Candidate::name).collect()
    }
}

pub fn symmetric(bits: usize, group: usize) -> Encoding {
    Encoding::Blocks(Blocks::symmetric(bits, group).unwrap())
}

fn default_only(_: &mut Rng, all: Vec<Candidate>) -> Vec<Candidate> {
    all[..1].to_vec()
}

fn any_one(rng: &mut Rng, all: Vec<Candidate>) -> Vec<Candidate> {
    vec![all[rng.usize(..all.len())].clone()]
}

/// The best candidate of each main loop and engine.
fn one_of_each_kind(_: &mut Rng, all: Vec<Candidate>) -> Vec<Candidate> {
    let mut seen = BTreeSet::new();
    let kind = |candidate: &Candidate| {
        candidate.name().replace("split_", "").split('_').nth(1).map(str::to_owned)
    };
    all.into_iter().filter(|candidate| seen.insert(kind(candidate))).collect()
}

on_profiles!(every_tiling: tgllp, acm_g10, bmg, nvidia, small_groups, pvc, cri);
fn every_tiling(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    let unsplit = |_: &mut Rng, all: Vec<Candidate>| {
        all.into_iter().filter(|c| !c.name().contains("split")).collect()
    };
    let names = Case::new(F16, [331, 264, 168]).check(gpu, rng, unsplit);
    let expected: &[&str] = match gpu.target.family {
        Family::XeHpg => &["dpas", "coop", "shuffle"],
        Family::Xe2 => &["block2d", "dpas", "shuffle"],
        Family::Nvidia => &["coop", "fma"],
        _ => &["shuffle", "fma"],
    };
    for kind in expected {
        assert!(names.iter().any(|name| name.contains(kind)), "no {kind} in {names:?}");
    }
}

on_profiles!(every_type: tgllp, acm_g10, bmg, pvc, cri, nvidia, native);
fn every_type(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(2);
    let pairs = [[F32; 2], [BF16; 2], [I8; 2], [U8, I8], [F8E4M3; 2], [F8E5M2; 2], [F64; 2]];
    for (i, dtypes) in
        pairs.into_iter().filter(|pair| pair[0] != F64 || gpu.target.fp64).enumerate()
    {
        let case = Case {
            dtypes,
            transposed: [false, i % 2 == 1, false],
            ..Case::new(F32, [37, 80, 144])
        };
        let names = case.check(gpu, rng, |rng, all| {
            let matrix = all.iter().any(Candidate::uses_matrix_engines);
            one_of_each_kind(rng, all)
                .into_iter()
                .filter(|c| c.uses_matrix_engines() == matrix)
                .collect()
        });
        if gpu.target.name == "cri" && dtypes[0].size() == 1 {
            assert!(names.iter().any(|name| name.contains("block2d")), "not native: {names:?}");
        }
    }
    for transposed in [false, true] {
        let case = Case {
            tf32: true,
            transposed: [false, transposed, false],
            ..Case::new(F32, [37, 72, 100])
        };
        let names = case.check(gpu, rng, default_only);
        assert_eq!(names[0].contains("block2d"), gpu.target.block_2d);
    }
}

on_profiles!(random_shapes_and_layouts: tgllp, acm_g10, bmg, pvc, cri, nvidia, native);
fn random_shapes_and_layouts(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.bytes().map(u64::from).sum());
    for _ in 0..40 {
        let size = [(); 3].map(|()| pick(rng, &[1, 2, 3, 7, 8, 16, 31, 32, 48, 64, 67, 96, 131]));
        Case::new(pick(rng, &[F32, F16, F16, BF16, I8, F8E4M3]), size)
            .shuffled(rng)
            .check(gpu, rng, any_one);
    }
    for size in [[0, 5, 5], [5, 0, 5], [5, 9, 0]] {
        Case::new(F32, size).shuffled(rng).check(gpu, rng, default_only);
    }
}

on_profiles!(skinny_and_split: tgllp, acm_g10, bmg, nvidia);
fn skinny_and_split(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(4);
    let named = |part: &'static str| {
        move |_: &mut Rng, all: Vec<Candidate>| {
            all.into_iter().filter(|c| c.name().contains(part)).take(4).collect()
        }
    };
    for (size, transposed) in [([1, 72, 4360], false), ([3, 9, 4360], true), ([50, 1, 1031], false)]
    {
        let case = Case { transposed: [false, transposed, false], ..Case::new(F16, size) };
        assert!(case.check(gpu, rng, default_only)[0].contains("gemv"));
        case.check(gpu, rng, named("gemv"));
    }
    assert!(!Case::new(F16, [9, 24, 1101]).check(gpu, rng, named("split")).is_empty());
}

on_profiles!(compressed_weights: tgllp, acm_g10, bmg, nvidia, pvc, cri);
fn compressed_weights(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(5);
    let (int4, int8) = (symmetric(4, 32), symmetric(8, 96));
    for (weights, depth) in [(Encoding::Sparse, 140), (int4, 160), (int8, 288)] {
        for (rows, transposed) in [(21, false), (21, true), (1, true), (2, false)] {
            let size = [rows, pick(rng, &[40, 43]), depth];
            let case = Case {
                weights,
                transposed: [false, transposed, false],
                ..Case::new(pick(rng, &[F16, BF16, F32]), size)
            };
            case.check(gpu, rng, default_only);
        }
    }
}

on_profiles!(probes_take_their_calls_path: acm_g10, bmg, acm_g10_compiled, bmg_compiled);
fn probes_take_their_calls_path(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(6);
    for size in [[4096, 4096, 4096], [128, 1536, 384], [1, 4096, 4096], [1001, 77, 13]] {
        let call =
            Case { transposed: [false, rng.bool(), false], ..Case::new(F16, size) }.call(rng);
        let candidate = &candidates(&call, &gpu.target)[0];
        let (name, probe) = candidate.probe(&call).unwrap();
        let form =
            |call| zelith_kernels::tuning_key(call).unwrap().rsplit_once(' ').unwrap().0.to_owned();
        assert!(name.ends_with(&form(&call)), "{name} stands for {}", form(&call));
        assert!(gpu.agrees(&probe, candidate, &random_inputs(rng, &probe.inputs), 1e-5));
    }
}
