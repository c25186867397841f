//! Seeded operands for the tests that run one loop with each set of instructions.

use std::ops::RangeInclusive;

use fastrand::Rng;
use zelith_ops::{DType, Layout};

use super::Target;
use crate::Result;
use crate::formula::Operands;
use crate::storage::{Source, write};

/// An operand of whole numbers. Sums of their products are exact in any order, even as floats.
pub(super) struct Sample {
    pub layout: Layout,
    /// One spare byte may come first, which misaligns the rest.
    bytes: Vec<u8>,
    spare: usize,
    /// In the order of memory.
    values: Vec<i64>,
}

impl Sample {
    /// Stores the axes in any order if `shuffled`.
    pub fn new(
        rng: &mut Rng,
        dtype: DType,
        shape: &[usize],
        range: RangeInclusive<i64>,
        shuffled: bool,
    ) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        if shuffled {
            rng.shuffle(&mut order);
        }
        let mut stored = shape.to_vec();
        order.iter().zip(shape).for_each(|(&place, &len)| stored[place] = len);
        let layout = Layout::contiguous(dtype, &stored).permuted(&order);
        let values: Vec<i64> = (0..layout.elements()).map(|_| rng.i64(range.clone())).collect();
        let spare = rng.usize(0..2);
        let mut bytes = vec![0; spare + values.len() * dtype.size()];
        write(&values, dtype, &mut bytes[spare..]);
        Self { layout, bytes, spare, values }
    }

    pub fn at(&self, index: &[usize]) -> i64 {
        let steps = index.iter().zip(&self.layout.strides);
        self.values[steps.map(|(&index, &stride)| index * stride as usize).sum::<usize>()]
    }
}

/// Every value of a byte, and small values of any other type.
pub(super) fn values_of(dtype: DType) -> RangeInclusive<i64> {
    match dtype {
        DType::U8 => 0..=255,
        DType::I8 => -128..=127,
        _ => -9..=9,
    }
}

/// The row-major sums that `operation` writes.
pub(super) fn sums(
    inputs: [&Sample; 2],
    shape: &[usize],
    operation: impl FnOnce(&Operands, Target) -> Result,
) -> Vec<f64> {
    let layouts = &inputs.map(|input| input.layout.clone());
    let buffers = &inputs.map(|input| &input.bytes[input.spare..]);
    let dtype = layouts[0].dtype.accumulated_as();
    // What is left unwritten shows.
    let mut bytes = vec![0x55; shape.iter().product::<usize>() * dtype.size()];
    let operands = Operands { layouts, buffers, failure: Default::default() };
    operation(&operands, Target { dtype, shape, bytes: &mut bytes }).unwrap();
    Source::new(&Layout::contiguous(dtype, shape), &bytes).to_vec()
}
