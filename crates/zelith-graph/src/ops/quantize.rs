//! Conversion to and from narrow integers and 8-bit floats.

use zelith_ops::{BinaryOp, Blocks, DType, Encoding};

use crate::error::{invalid, require};
use crate::{Graph, Result, Value};

/// A matrix `[k, n]` whose elements are `(code - 2^(bits - 1)) · scale`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedWeights {
    /// `[k · bits / 8, n]` as `u8`. With 4 bits, the low half of a byte is the earlier row.
    pub codes: Value,
    /// `[k / group, n]`, as floats. The group is a multiple of 32.
    pub scales: Value,
    /// 4 or 8.
    pub bits: usize,
}

impl QuantizedWeights {
    /// Weights that are quantized already. The product that takes them checks their shapes.
    pub fn new(codes: Value, scales: Value, bits: usize) -> Self {
        Self { codes, scales, bits }
    }
}

impl Graph {
    /// Quantizes `[k, n]` to 4 or 8 bits, with an `f16` scale for each `group` rows of a column.
    ///
    /// For a constant this happens once, when a plan's weights are loaded.
    pub fn quantize_weights(
        &self,
        weights: &Value,
        bits: usize,
        group: usize,
    ) -> Result<QuantizedWeights> {
        let &[k, n] = weights.shape() else {
            return Err(invalid!("only a matrix can be quantized, not {:?}", weights.shape()));
        };
        require!(matches!(bits, 4 | 8), "weights are quantized to 4 or 8 bits, not {bits}");
        require!(
            group > 0 && group.is_multiple_of(32) && k.is_multiple_of(group),
            "a group must be a multiple of 32 that divides the {k} rows, not {group}"
        );
        let (half, per_byte) = (f64::from(1 << (bits - 1)), 8 / bits);
        // Working in the order of memory leaves the results in the weights' own orientation.
        let is_transposed = weights.layout().strides[0] == 1 && n > 1;
        let (groups, axis) = match is_transposed {
            true => (self.reshape(&self.transpose(weights, 0, 1)?, &[n, k / group, group])?, 2),
            false => (self.reshape(weights, &[k / group, group, n])?, 1),
        };
        let as_matrix = |x: &Value, rows: usize| match is_transposed {
            true => self.transpose(&self.reshape(x, &[n, rows])?, 0, 1),
            false => self.reshape(x, &[rows, n]),
        };
        // Codes reach one step further below zero than above, so the extreme value is put there.
        let ends = [&self.min(&groups, &[axis])?, &self.max(&groups, &[axis])?];
        let scales = self.zip(DType::F16, ends, |[least, greatest]| {
            ((-least).greater(greatest).select(least, greatest) / -half).cast(DType::F16)
        })?;
        let parts = (0..per_byte)
            .map(|part| self.slice_by(&groups, axis, part, group / per_byte, per_byte as isize));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let codes = self.map(DType::U8, parts[0].shape(), |at| {
            let scale = at.read(&scales);
            parts.iter().rev().fold(at.integer(DType::I32, 0), |byte, part| {
                let steps = (!scale.equal(0)).select((at.read(part) / scale).round(), 0);
                let code = (steps.max(-half).min(half - 1.0) + half).cast(DType::I32);
                byte.binary(BinaryOp::ShiftLeft, bits) | code
            })
        })?;
        let (codes, scales) = (as_matrix(&codes, k / per_byte)?, as_matrix(&scales, k / group)?);
        Ok(QuantizedWeights { codes, scales, bits })
    }

    /// `[.., k]` times quantized weights, which are never stored at full size.
    pub fn quantized_matmul(&self, x: &Value, weights: &QuantizedWeights) -> Result<Value> {
        let QuantizedWeights { codes, scales, bits } = weights;
        let (Some(&k), &[groups, n]) = (x.shape().last(), scales.shape()) else {
            return Err(invalid!(
                "cannot multiply {:?} by weights with the scales {:?}",
                x.shape(),
                scales.shape()
            ));
        };
        let Some(blocks) = Blocks::symmetric(*bits, k / groups.max(1)) else {
            return Err(invalid!("weights are quantized to 4 or 8 bits, not {bits}"));
        };
        self.product_by_matrix(Encoding::Blocks(blocks), x, &[codes, scales], n)
    }

    /// `[.., k]` times a matrix in which two of every four along `k` are zero.
    ///
    /// The kept `values` are `[k / 2, n]`, and their `places` are `[⌈k / 8⌉, n]` as `u8`: bits
    /// `2j..2j + 2` of row `r` say where in its four the value of row `4r + j` belongs.
    pub fn sparse_matmul(&self, x: &Value, values: &Value, places: &Value) -> Result<Value> {
        self.product_by_matrix(
            Encoding::Sparse,
            x,
            &[values, places],
            values.shape()[values.axis(1)?],
        )
    }

    /// `round(x / scale) + zero_point`, saturated to the zero point's type: an integer type of at
    /// most 16 bits, or an 8-bit float. Both parameters broadcast.
    pub fn quantize(&self, x: &Value, scale: &Value, zero_point: &Value) -> Result<Value> {
        let dtype = zero_point.dtype();
        require!(dtype.size() <= 2 && dtype != DType::Bool, "cannot quantize to {dtype}");
        let count = f64::from(1 << (8 * dtype.size()));
        let least = if dtype.is_signed_integer() { -count / 2.0 } else { 0.0 };
        self.zip(dtype, [x, scale, zero_point], |[x, scale, zero_point]| {
            let steps = x.cast(scale.dtype()) / scale;
            let zero_point = zero_point.cast(steps.dtype());
            match dtype.is_float() {
                true => (steps + zero_point).cast(dtype),
                false => (steps.round() + zero_point).max(least).min(least + count - 1.0),
            }
        })
    }

    /// `(x - zero_point) · scale`, in the scale's type. Both parameters broadcast.
    pub fn dequantize(&self, x: &Value, scale: &Value, zero_point: &Value) -> Result<Value> {
        self.zip(scale.dtype(), [x, scale, zero_point], |[x, scale, zero_point]| {
            (x.cast(scale.dtype()) - zero_point.cast(scale.dtype())) * scale
        })
    }
}
