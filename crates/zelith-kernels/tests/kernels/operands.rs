//! Block formats, experts and pages against `f64`, on the CPU executor and in the kernels.

use fastrand::Rng;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::{self, BF16, F16, F32, I32};
use zelith_ops::{
    Attention, Blocks, Call, CodeValues, Content, Encoding, Expr, Factor, Format, Gemm, Indexing,
    Layout, Op, Operand, OperandInputs, Role, SideTable, TableType,
};
use zelith_rigs::{attended, dot};

use crate::data::{add_products, buffer, on_cpu, padded, random, relative_error, values};
use crate::gemm::symmetric;
use crate::gpu::Gpu;
use crate::on_profiles;

/// The experts or pages of a pool.
const POOL: usize = 5;
const BATCH: usize = 2;

pub const Q5_1: Encoding = blocks(&Format::Q5_1, 32);

const fn blocks(format: &'static Format, group: usize) -> Encoding {
    Encoding::Blocks(Blocks { format, group })
}

const fn table(entries: TableType, groups: usize) -> SideTable {
    SideTable { entries, groups }
}

const IQ4_NL_VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Four of GGUF's rows, and one with a table of zero points that nothing but this table knows.
const OTHER_ROWS: [Encoding; 5] = [
    blocks(&Format::Q2_K, 16),
    blocks(&Format::Q6_K, 16),
    blocks(&Format::IQ4_NL, 32),
    blocks(&Format::MXFP4, 32),
    blocks(
        &Format {
            name: "nbits",
            values: CodeValues::Minus(0),
            least_group: 16,
            tables: &[SideTable::FLOAT, table(TableType::U8, 1)],
            offset: Some(Factor { constant: -1.0, tables: &[0, 1] }),
            ..Format::INT4
        },
        16,
    ),
];

/// Element `i` of a line by its format's definition, which reads nothing of the row but its name.
/// `at` gives an entry of a part.
fn element(encoding: Encoding, i: usize, at: impl Fn(usize, usize) -> f64) -> f64 {
    let Encoding::Blocks(Blocks { format, group }) = encoding else { return at(0, i) };
    let field =
        |part, bits: usize| (at(part, i * bits / 8) as usize >> (i * bits % 8)) % (1 << bits);
    let (of_group, of_256) = (|part| at(part, i / group), |part| at(part, i / 256));
    match format.name {
        "int8" => (field(0, 8) as f64 - 128.0) * of_group(1),
        "uint2" => field(0, 2) as f64 * of_group(1) + of_group(2),
        "uint4" => field(0, 4) as f64 * of_group(1) + of_group(2),
        "uint8" => field(0, 8) as f64 * of_group(1) + of_group(2),
        "q5_1" => (field(0, 4) + 16 * field(1, 1)) as f64 * of_group(2) + of_group(3),
        "q2_k" => of_256(3) * of_group(1) * field(0, 2) as f64 - of_256(4) * of_group(2),
        "q6_k" => of_256(3) * of_group(2) * ((field(0, 4) + 16 * field(1, 2)) as f64 - 32.0),
        "iq4_nl" => f64::from(IQ4_NL_VALUES[field(0, 4)]) * of_group(1),
        "mxfp4" => {
            let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][field(0, 4) % 8];
            let sign = if field(0, 4) < 8 { 1.0 } else { -1.0 };
            sign * magnitude * (of_group(1) - 127.0).exp2()
        }
        "nbits" => (field(0, 4) as f64 - of_group(2)) * of_group(1),
        name => panic!("no definition of {name}"),
    }
}

/// A batch of products, with weights that are stored by column as models have them, or by row.
pub fn product(
    rng: &mut Rng,
    right: Operand,
    dtype: DType,
    [m, n, k]: [usize; 3],
    by_column: bool,
) -> Call {
    let has_experts = right.indexing == Indexing::Expert;
    let mut inputs = vec![Layout::contiguous(dtype, &[BATCH, m, k])];
    for part in right.encoding.parts() {
        let shape = [if has_experts { POOL } else { BATCH }, k / part.span, n];
        inputs.push(padded(rng, part.content.dtype(dtype, F16), &shape, by_column, 16));
    }
    inputs.extend(has_experts.then(|| Layout::contiguous(I32, &[BATCH])));
    let mut gemm = Gemm::new(Expr::computed());
    gemm.right = right;
    Call { op: Op::Gemm(gemm), inputs, outputs: vec![Layout::contiguous(F32, &[BATCH, m, n])] }
}

/// A product of two experts, whose first plane keeps the rules of 2D block loads.
pub fn of_experts(rng: &mut Rng, encoding: Encoding, dtype: DType, size: [usize; 3]) -> Call {
    let right = Operand { encoding, indexing: Indexing::Expert };
    let mut call = product(rng, right, dtype, size, true);
    call.inputs[1] = padded(rng, call.inputs[1].dtype, &call.inputs[1].shape, true, 64);
    call
}

/// Causal attention of four query heads to two key heads, under a mask.
pub fn attention(
    [keys, values]: [Operand; 2],
    dtype: DType,
    [queries, tokens, size]: [usize; 3],
    page_len: usize,
) -> Call {
    let mut inputs = vec![Layout::contiguous(dtype, &[BATCH, 4, queries, size])];
    for operand in [keys, values] {
        let is_paged = operand.indexing == Indexing::Pages;
        let (count, len) = if is_paged { (POOL, page_len) } else { (BATCH, tokens) };
        for part in operand.encoding.parts() {
            let dtype = part.content.dtype(dtype, F16);
            inputs.push(Layout::contiguous(dtype, &[count, 2, len, size / part.span]));
        }
        inputs.extend(is_paged.then(|| Layout::contiguous(I32, &[BATCH, tokens / page_len])));
    }
    let mask = Layout::contiguous(F32, &[tokens]).broadcast(&[BATCH, 4, queries, tokens]);
    inputs.extend(mask);
    let op = Attention { keys, values, ..Attention::new(0.2, Some((tokens - queries) as isize)) };
    let outputs = vec![Layout::contiguous(F32, &[BATCH, 4, queries, size])];
    Call { op: Op::Attention(op), inputs, outputs }
}

/// A buffer for each input, with scales that keep the elements small. Indices and counts are drawn
/// from `indices`.
pub fn inputs_for(rng: &mut Rng, call: &Call, indices: &[i32]) -> Vec<Vec<u8>> {
    let input = |(input, layout): (usize, &Layout)| {
        let drawn = |draw: &mut dyn FnMut(usize) -> f64| {
            buffer(layout, &(0..layout.elements()).map(draw).collect::<Vec<_>>())
        };
        match call.op.role(input) {
            Role::Index { .. } | Role::Counts => {
                drawn(&mut |i| indices[(i + input) % indices.len()].into())
            }
            Role::Part { content: Content::Table(TableType::Exponent), .. } => {
                drawn(&mut |_| rng.u8(122..128).into())
            }
            Role::Part { content: Content::Table(TableType::Float), .. } => {
                drawn(&mut |_| (rng.f64() - 0.5) / 32.0)
            }
            _ => random(rng, layout),
        }
    };
    call.inputs.iter().enumerate().map(input).collect()
}

/// A call with its inputs, as buffers and as numbers in row-major order.
struct Problem {
    call: Call,
    buffers: Vec<Vec<u8>>,
    numbers: Vec<Vec<f64>>,
}

impl Problem {
    /// Indices are drawn from `indices`.
    fn new(rng: &mut Rng, call: Call, indices: &[i32]) -> Self {
        let buffers = inputs_for(rng, &call, indices);
        let numbers = |(layout, bytes): (_, &Vec<u8>)| values(layout, bytes).to_f64_vec();
        let numbers = call.inputs.iter().zip(&buffers).map(numbers).collect();
        Self { call, buffers, numbers }
    }

    fn at(&self, input: usize, position: &[usize]) -> f64 {
        let axes = self.call.inputs[input].shape.iter().zip(position);
        self.numbers[input][axes.fold(0, |flat, (len, at)| flat * len + at)]
    }

    fn index(&self, input: usize, position: &[usize]) -> usize {
        self.at(input, position).clamp(0.0, (POOL - 1) as f64) as usize
    }

    fn product(&self, right: &OperandInputs) -> Vec<f64> {
        let ([m, k], n) =
            ([1, 2].map(|i| self.call.inputs[0].shape[i]), self.call.inputs[1].shape[2]);
        let mut sums = vec![0.0; BATCH * m * n];
        add_products(&mut sums, &self.numbers[0], [BATCH, m, n, k], |batch, depth, column| {
            let matrix = right.index.map_or(batch, |index| self.index(index, &[batch]));
            let at = |part: usize, row| self.at(1 + part, &[matrix, row, column]);
            element(right.operand.encoding, depth, at)
        });
        sums
    }

    /// The vectors of one head of keys or values.
    fn tokens(&self, operand: &OperandInputs, batch: usize, head: usize) -> Vec<Vec<f64>> {
        let (inputs, first) = (&self.call.inputs, operand.parts.start);
        let vector = |token: usize| {
            let page_len = inputs[first].shape[2];
            let matrix =
                operand.index.map_or(batch, |it| self.index(it, &[batch, token / page_len]));
            let at = |part: usize, i| self.at(first + part, &[matrix, head, token % page_len, i]);
            (0..inputs[0].shape[3]).map(|i| element(operand.operand.encoding, i, at)).collect()
        };
        (0..inputs[inputs.len() - 1].shape[3]).map(vector).collect()
    }

    fn attention(&self, op: &Attention) -> Vec<f64> {
        let [queries, size] = [2, 3].map(|axis| self.call.inputs[0].shape[axis]);
        let (mut results, mask) = (Vec::new(), &self.numbers[self.numbers.len() - 1]);
        for (head, queries_of_head) in self.numbers[0].chunks(queries * size).enumerate() {
            let [keys, values] = [op.key_inputs(), op.value_inputs()]
                .map(|operand| self.tokens(&operand, head / 4, head % 4 / 2));
            for (row, query) in queries_of_head.chunks(size).enumerate() {
                let score =
                    |token: usize| dot(query, &keys[token]) * f64::from(op.scale) + mask[token];
                let scores: Vec<f64> = (0..=keys.len() - queries + row).map(score).collect();
                let column = |i: usize| scores.iter().zip(&values).map(move |(&s, v)| (s, v[i]));
                results.extend((0..size).map(column).map(attended));
            }
        }
        results
    }

    /// Checks the CPU executor and one kernel, and gives that kernel's name.
    fn check(&self, gpu: &Gpu) -> String {
        // A product this small may rank GEMV low, though a real one of as few rows takes it.
        let all = candidates(&self.call, &gpu.target);
        let candidate = all.iter().find(|it| it.name().contains("gemv")).unwrap_or(&all[0]);
        self.check_with(gpu, candidate);
        candidate.name()
    }

    fn check_with(&self, gpu: &Gpu, candidate: &Candidate) {
        let call = &self.call;
        let wanted = match &call.op {
            Op::Gemm(gemm) => self.product(&gemm.right_inputs()),
            Op::Attention(op) => self.attention(op),
            _ => unreachable!("no other operation takes operands"),
        };
        let from_cpu = on_cpu(call, &self.buffers)[0].to_f64_vec();
        let error = relative_error(&from_cpu, &wanted);
        assert!(error <= 1e-5, "the CPU is off by {error}\n{call:?}");

        let got = gpu.result(call, candidate, &self.buffers);
        let tolerance = match call.inputs[0].dtype {
            BF16 if candidate.uses_matrix_engines() => 8e-3,
            F16 if candidate.uses_matrix_engines() => 1e-3,
            _ => 1e-5,
        };
        let error = relative_error(&got, &wanted);
        assert!(error <= tolerance, "{} is off by {error}\n{call:?}", candidate.name());
    }
}

const IN_RANGE: [i32; 7] = [3, 0, 4, 1, 2, 4, 2];

fn indexed(encoding: Encoding, indexing: Indexing) -> Operand {
    Operand { encoding, indexing }
}

on_profiles!(five_bits_experts_and_pages:
    tgllp, mtl, acm_g10, pvc, bmg, lnl_m, cri, nvidia, native, bmg_xe, acm_g10_xe);
fn five_bits_experts_and_pages(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    for (rows, loop_for_few) in [(2, true), (21, false)] {
        let call = product(rng, indexed(Q5_1, Indexing::Expert), F16, [rows, 43, 96], true);
        assert_eq!(Problem::new(rng, call, &IN_RANGE).check(gpu).contains("gemv"), loop_for_few);

        let cache = [Q5_1, Encoding::Dense].map(|it| indexed(it, Indexing::Pages));
        let call = attention(cache, F16, [rows.min(5), 36, 32], 12);
        assert_eq!(Problem::new(rng, call, &IN_RANGE).check(gpu).contains("decode"), loop_for_few);
    }
}

on_profiles!(products_in_every_layout: acm_g10, bmg);
fn products_in_every_layout(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(2);
    let (plain, experts) = (Operand::new(Q5_1), indexed(Encoding::Dense, Indexing::Expert));
    for (right, dtype, size, by_column) in [
        (plain, F32, [1, 40, 1056], true),
        (plain, BF16, [3, 40, 96], false),
        (plain, BF16, [19, 40, 160], false),
        (plain, F32, [19, 13, 32], true),
        // So few columns that the weights become the left operand.
        (plain, F16, [40, 3, 64], true),
        (experts, F16, [1, 33, 70], true),
        (experts, F16, [19, 48, 64], false),
    ] {
        let call = product(rng, right, dtype, size, by_column);
        Problem::new(rng, call, &IN_RANGE).check(gpu);
    }
}

on_profiles!(keys_and_values_in_every_form: acm_g10, bmg);
fn keys_and_values_in_every_form(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(3);
    let paged = |encoding| indexed(encoding, Indexing::Pages);
    for (cache, dtype, [tokens, size], page_len) in [
        ([paged(Encoding::Dense); 2], F32, [35, 20], 7),
        ([paged(symmetric(8, 32)), paged(Q5_1)], F16, [48, 96], 16),
        ([Operand::DENSE, Operand::new(symmetric(8, 32))], BF16, [37, 32], 1),
    ] {
        for queries in [1, 5] {
            let call = attention(cache, dtype, [queries, tokens, size], page_len);
            Problem::new(rng, call, &IN_RANGE).check(gpu);
        }
    }
}

on_profiles!(a_new_format_is_a_row: acm_g10, bmg);
fn a_new_format_is_a_row(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(4);
    let with_minima = [&Format::UINT2, &Format::UINT4, &Format::UINT8].map(|row| blocks(row, 16));
    for encoding in OTHER_ROWS.into_iter().chain(with_minima) {
        let by_column = gpu.target.name == "bmg";
        for (rows, by_column) in [(1, by_column), (9, !by_column)] {
            let size = [rows, 12, encoding.block_len().max(96)];
            let call = product(rng, Operand::new(encoding), F16, size, by_column);
            Problem::new(rng, call, &[]).check(gpu);
        }
    }
}

on_profiles!(block_loads_take_experts_tables_and_offsets: bmg, bmg_xe);
fn block_loads_take_experts_tables_and_offsets(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(6);
    let [_, _, with_table, with_exponents, Encoding::Blocks(with_offsets)] = OTHER_ROWS else {
        unreachable!("each row is a block format")
    };
    let with_offsets = blocks(with_offsets.format, 64);
    let (bytes, with_minima) = (symmetric(8, 32), blocks(&Format::UINT8, 32));
    for encoding in [Encoding::Dense, bytes, with_table, with_exponents, with_offsets, with_minima]
    {
        let [layer, small] =
            [[9, 4096, 4096], [9, 20, 384]].map(|size| of_experts(rng, encoding, F16, size));
        let default = candidates(&layer, &gpu.target)[0].name();
        assert!(default.contains("block2d"), "{default} for {encoding:?}");

        let problem = Problem::new(rng, small, &IN_RANGE);
        for tile in [default.as_str(), "gemm_block2d_128x128"] {
            problem.check_with(gpu, &gpu.candidate(&problem.call, tile));
        }
    }
}

on_profiles!(lanes_hold_experts_in_every_format: acm_g10_xe);
fn lanes_hold_experts_in_every_format(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(7);
    for encoding in [Encoding::Dense, symmetric(8, 32), Q5_1].into_iter().chain(OTHER_ROWS) {
        let call = product(rng, indexed(encoding, Indexing::Expert), F16, [9, 20, 768], true);
        let held = gpu.candidate(&call, "dpasw_columns");
        Problem::new(rng, call, &IN_RANGE).check_with(gpu, &held);
    }
}

// Whatever lies around a buffer is NaN, and the interpreter refuses a read beyond that.
on_profiles!(a_wild_index_reads_the_nearest_matrix: bmg);
fn a_wild_index_reads_the_nearest_matrix(gpu: &Gpu) {
    let (rng, wild) = (&mut Rng::with_seed(5), [POOL as i32, -1, i32::MAX, i32::MIN]);
    for rows in [1, 5] {
        let call = product(rng, indexed(Q5_1, Indexing::Expert), F16, [rows, 16, 32], true);
        Problem::new(rng, call, &wild).check(gpu);
        let call =
            attention([indexed(Encoding::Dense, Indexing::Pages); 2], F16, [rows, 32, 32], 8);
        Problem::new(rng, call, &wild).check(gpu);
    }
}
