//! Conversion to and from narrow integers and 8-bit floats.

use zelith_ops::DType;

use crate::error::require;
use crate::{Graph, Result, Value};

impl Graph {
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
