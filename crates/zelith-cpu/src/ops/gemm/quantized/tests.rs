//! Every format with each set of instructions that this processor has.

use fastrand::Rng;
use zelith_ops::{
    Blocks, Content, DType, Encoding, Expr, Format, Gemm, Indexing, Layout, TableType,
};

use super::simd::{self, Simd};
use super::{Job, Quantized, Sizes};
use crate::formula::{Formula, Operands};
use crate::ops::Target;
use crate::ops::compressed::{Matrices, Piece};
use crate::{Array, GgufType};

const EXPERTS: usize = 3;

/// A product by expert, with counts of rows.
struct Case {
    gemm: Gemm,
    sizes: Sizes,
    layouts: Vec<Layout>,
    arrays: Vec<Array>,
}

fn formats() -> impl Iterator<Item = Blocks> {
    let others =
        [(&Format::UINT2, 16), (&Format::UINT4, 48), (&Format::UINT8, 64), (&Format::INT4, 160)];
    let others = others.map(|(format, group)| Blocks { format, group });
    GgufType::ALL.iter().map(|it| it.blocks).chain(others)
}

fn drawn(dtype: DType, shape: &[usize], mut draw: impl FnMut() -> f64) -> Array {
    let values = (0..shape.iter().product()).map(|_| draw()).collect();
    Array::from_vec::<f64>(shape, values).unwrap().cast(dtype).unwrap()
}

impl Case {
    fn new(rng: &mut Rng, blocks: Blocks, quantized: bool) -> Self {
        let mut gemm = Gemm::new(Expr::computed());
        (gemm.right.encoding, gemm.right.indexing) =
            (Encoding::Blocks(blocks), Indexing::CountedExpert);
        gemm.quantized_activations = quantized;
        let unit = gemm.right.encoding.block_len();
        let unit = if unit.is_multiple_of(32) { unit } else { 2 * unit };
        let (batches, m, n) = (rng.usize(1..4), rng.usize(1..9), rng.usize(1..70));
        let k = rng.usize(1..1700).next_multiple_of(unit);
        // Whole numbers, of which each block has the largest byte, are their own bytes.
        // Outliers must stay floats, and leave their blocks as they were.
        let (mut terms, has_outliers) = (0.., rng.bool());
        let x = drawn(DType::F32, &[batches, m, k], || match terms.next() {
            Some(term) if has_outliers && term % 97 == 5 => {
                (5000.0 + rng.f64()) * if rng.bool() { 1.0 } else { -1.0 }
            }
            Some(term) if term % 32 < 2 => 127.0,
            _ => rng.i32(-127..=127).into(),
        });
        let (mut layouts, mut arrays) = (vec![Layout::contiguous(DType::F32, x.shape())], vec![x]);
        for part in gemm.right.encoding.parts() {
            let floats = [DType::F16, DType::BF16, DType::F32][rng.usize(..3)];
            let dtype = part.content.dtype(DType::F32, floats);
            let by_row = part.content != Content::Codes && rng.u8(..4) == 0;
            let order = if by_row { [0, 1, 2] } else { [0, 2, 1] };
            let shape = order.map(|axis| [EXPERTS, k / part.span, n][axis]);
            layouts.push(Layout::contiguous(dtype, &shape).permuted(&order));
            arrays.push(drawn(dtype, &shape, || match part.content {
                Content::Table(TableType::Float) => rng.f64() - 0.5,
                Content::Table(TableType::Exponent) => rng.u8(120..130).into(),
                Content::Table(TableType::I8) => rng.i8(..).into(),
                _ => rng.u8(..).into(),
            }));
        }
        arrays.push(drawn(DType::I32, &[batches], || rng.usize(..EXPERTS) as f64));
        arrays.push(drawn(DType::I32, &[batches], || rng.i32(-1..2 * m as i32).into()));
        layouts.extend([(); 2].map(|()| Layout::contiguous(DType::I32, &[batches])));
        Self { gemm, sizes: Sizes { batches, m, k, n }, layouts, arrays }
    }

    fn with_operands<R>(&self, work: impl FnOnce(&Operands) -> R) -> R {
        let buffers: Vec<&[u8]> = self.arrays.iter().map(Array::bytes).collect();
        work(&Operands { layouts: &self.layouts, buffers: &buffers, failure: Default::default() })
    }

    /// Rows that are not in use stay NaN.
    fn sums(&self, simd: impl Simd) -> Vec<f32> {
        let sizes @ Sizes { batches, m, n, .. } = self.sizes;
        let (shape, mut sums) = (&[batches, m, n], vec![f32::NAN; batches * m * n]);
        self.with_operands(|operands| {
            let epilogue = &Formula::new(&self.gemm.epilogue, operands, shape, DType::F32);
            let target =
                Target { dtype: DType::F32, shape, bytes: bytemuck::cast_slice_mut(&mut sums) };
            let product = Quantized::new(&self.gemm, operands, sizes).unwrap();
            product.multiply_with(simd, Job { sizes, epilogue, target }).unwrap();
        });
        sums
    }

    fn sums_of_each_set(&self) -> Vec<Vec<f32>> {
        let all = [
            simd::Avx512::new().map(|simd| self.sums(simd)),
            simd::Avx2::<true>::new().map(|simd| self.sums(simd)),
            simd::Avx2::<false>::new().map(|simd| self.sums(simd)),
        ];
        assert!(all[2].is_some(), "these tests need a processor with AVX2");
        all.into_iter().flatten().collect()
    }

    /// The sums in `f64` of the weights as the reader of any encoding expands them, each with the
    /// sum of its terms' magnitudes.
    fn reference(&self) -> Vec<Option<[f64; 2]>> {
        let Sizes { batches, m, k, n } = self.sizes;
        let (x, counts) =
            (self.arrays[0].to_f64_vec(), self.arrays[self.arrays.len() - 1].to_f64_vec());
        let mut all = Vec::new();
        self.with_operands(|operands| {
            let right = Matrices::new(&self.gemm.right_inputs(), operands);
            for (batch, &count) in counts.iter().enumerate().take(batches) {
                let piece =
                    Piece { matrix: right.matrix_of(batch), rows: &(0..k), columns: &(0..n) };
                let mut scratch = Vec::<f64>::new();
                let weights = right.read(&piece, &mut scratch).unwrap().transposed();
                let mut column = vec![0.0; k];
                for (row, x) in x.chunks(k).skip(batch * m).take(m).enumerate() {
                    all.extend((0..n).map(|nth| {
                        weights.copy_row(nth, 0, &mut column);
                        let terms = x.iter().zip(&column).map(|(x, weight)| x * weight);
                        let sums = [terms.clone().sum(), terms.map(f64::abs).sum()];
                        ((row as f64) < count).then_some(sums)
                    }));
                }
            }
        });
        all
    }
}

#[test]
fn every_format_sums_the_rows_in_use_and_leaves_the_others() {
    let rng = &mut Rng::with_seed(1);
    for (round, blocks) in formats().flat_map(|blocks| [blocks; 24]).enumerate() {
        let case = Case::new(rng, blocks, round % 2 == 0);
        let want = case.reference();
        for (set, sums) in case.sums_of_each_set().into_iter().enumerate() {
            for (got, want) in sums.into_iter().zip(&want) {
                let is_right = match want {
                    Some([sum, size]) => (f64::from(got) - sum).abs() <= 2e-6 * size,
                    None => got.is_nan(),
                };
                assert!(is_right, "{got} for {want:?}: {blocks:?} with set {set} in round {round}");
            }
        }
    }
}

#[test]
fn a_rows_sums_have_the_same_bits_alone_and_in_a_batch() {
    let rng = &mut Rng::with_seed(2);
    for (round, blocks) in formats().flat_map(|blocks| [blocks; 4]).enumerate() {
        let mut case = Case::new(rng, blocks, round % 2 == 0);
        let (Sizes { k, n, .. }, counts) = (case.sizes, case.arrays.len() - 1);
        (case.sizes.batches, case.sizes.m) = (1, 7);
        // A high power has outliers.
        let power = if round % 4 < 2 { 1 } else { 9 };
        case.arrays[0] = drawn(DType::F32, &[1, 7, k], || (rng.f64() - 0.5).powi(power));
        case.layouts[0] = Layout::contiguous(DType::F32, &[1, 7, k]);
        let [batch, alone] = [7.0, 1.0].map(|count| {
            case.arrays[counts] = drawn(DType::I32, &case.layouts[counts].shape, || count);
            case.sums_of_each_set()
        });
        for (batch, alone) in batch.iter().zip(&alone) {
            assert_eq!(batch[..n], alone[..n], "{blocks:?} in round {round}");
        }
    }
}

#[test]
fn activations_that_are_not_finite_reach_the_sums_and_tiny_ones_vanish() {
    let rng = &mut Rng::with_seed(3);
    let mut case = Case::new(rng, Blocks { format: &Format::INT4, group: 32 }, true);
    let (counts, shape) = (case.arrays.len() - 1, case.layouts[0].shape.clone());
    case.arrays[counts] = drawn(DType::I32, &case.layouts[counts].shape, || 100.0);
    for value in [f64::NAN, f64::INFINITY, 1e-40, 0.0] {
        let mut terms = 0..;
        case.arrays[0] = drawn(DType::F32, &shape, || match terms.next() {
            Some(term) if term % shape[2] == 5 => value,
            _ => 0.0,
        });
        for sum in case.sums_of_each_set().concat() {
            assert!(
                if value.is_finite() { sum.abs() < 1e-30 } else { !sum.is_finite() },
                "{sum} of {value}"
            );
        }
    }
}
