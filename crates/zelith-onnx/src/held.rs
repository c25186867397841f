//! ONNX's element types that the graph lacks, and whose values it holds exactly in wider ones.

use zelith_cpu::Array;
use zelith_graph::{DType, UnaryOp, Var};

use crate::error::{Result, require};
use crate::narrow::NarrowType;

/// Such a type. A model's input or output of it has [the wider type](Self::dtype).
#[derive(Clone, Copy)]
pub enum HeldType {
    /// An integer of 2 or 4 bits.
    Integer(NarrowType),
    /// An 8-bit float with no infinity and no negative zero.
    Float(Fnuz),
}

impl HeldType {
    /// The type with this code of ONNX's, if it is one of these.
    pub fn of(code: i64) -> Option<Self> {
        match code {
            18 => Some(Self::Float(Fnuz { mantissa_bits: 3, bias: 8 })),
            20 => Some(Self::Float(Fnuz { mantissa_bits: 2, bias: 16 })),
            _ => NarrowType::of(code).map(Self::Integer),
        }
    }

    /// The type that holds its values.
    pub fn dtype(self) -> DType {
        match self {
            Self::Integer(kind) => kind.held_as(),
            Self::Float(_) => DType::F32,
        }
    }

    /// `x` as `Cast` converts it to this type.
    pub(crate) fn convert(self, x: Var, saturate: bool) -> Var {
        match self {
            // ONNX leaves a float that does not fit undefined, and its reference gives 0.
            Self::Integer(kind) if x.dtype().is_float() => {
                let whole = x.round();
                let fits =
                    whole.greater_or_equal(kind.least()) & whole.less_or_equal(kind.greatest());
                fits.select(whole, 0).cast(kind.held_as())
            }
            Self::Integer(kind) => {
                let low_bits = (x.cast(DType::I32) - kind.least()) & (2 * kind.middle() - 1);
                (low_bits + kind.least()).cast(kind.held_as())
            }
            Self::Float(format) => format.round(x.cast(DType::F32), saturate),
        }
    }

    /// The values of a tensor that is laid out as ONNX stores it.
    pub fn unpack(self, shape: &[usize], bytes: &[u8]) -> Result<Array> {
        let len: usize = shape.iter().product();
        let per_byte = if let Self::Integer(kind) = self { kind.per_byte() } else { 1 };
        require!(bytes.len() == len.div_ceil(per_byte), "{} bytes are not {shape:?}", bytes.len());
        match self {
            Self::Integer(kind) => {
                let value = |at: usize| {
                    let code = i64::from(bytes[at / per_byte] >> (at % per_byte * kind.bits));
                    ((code - kind.least()).rem_euclid(2 * kind.middle()) + kind.least()) as u8
                };
                Ok(Array::from_bytes(self.dtype(), shape, Vec::from_iter((0..len).map(value)))?)
            }
            Self::Float(format) => {
                Ok(Array::from_vec(shape, bytes.iter().map(|&code| format.value(code)).collect())?)
            }
        }
    }

    /// The inverse of [`unpack`](Self::unpack).
    pub fn pack(self, values: &Array) -> Result<Vec<u8>> {
        match self {
            Self::Integer(kind) => {
                let mask = (1 << kind.bits) - 1;
                let join = |codes: &[u8]| {
                    codes.iter().rev().fold(0, |byte, code| byte << kind.bits | code & mask)
                };
                Ok(values.bytes().chunks(kind.per_byte()).map(join).collect())
            }
            Self::Float(format) => {
                let magnitudes: Vec<f32> = (0..Fnuz::NAN).map(|code| format.value(code)).collect();
                let code = |value: f32| {
                    let magnitude = magnitudes.partition_point(|&it| it < value.abs()) as u8;
                    if value < 0.0 || value.is_nan() { magnitude | Fnuz::NAN } else { magnitude }
                };
                Ok(values.to_vec::<f32>()?.into_iter().map(code).collect())
            }
        }
    }
}

/// `float8e4m3fnuz` or `float8e5m2fnuz`.
#[derive(Clone, Copy)]
pub struct Fnuz {
    mantissa_bits: i32,
    bias: i32,
}

impl Fnuz {
    /// The sign bit alone, which other formats spend on a negative zero.
    const NAN: u8 = 0x80;

    /// The distance between the values that have this exponent field.
    fn spacing(self, exponent: i32) -> f64 {
        2f64.powi(exponent.max(1) - self.bias - self.mantissa_bits)
    }

    fn value(self, code: u8) -> f32 {
        let (magnitude, implicit_one) = (i32::from(code & !Self::NAN), 1 << self.mantissa_bits);
        let (exponent, mantissa) = (magnitude / implicit_one, magnitude % implicit_one);
        let steps = if exponent == 0 { mantissa } else { mantissa + implicit_one };
        let value = (f64::from(steps) * self.spacing(exponent)) as f32;
        match code {
            ..Self::NAN => value,
            Self::NAN => f32::NAN,
            _ => -value,
        }
    }

    fn round(self, x: Var, saturate: bool) -> Var {
        // Comparisons find the spacing exactly, which a GPU's logarithm would not.
        let mut spacing = x.like(self.spacing(1));
        for exponent in 2..1 << (7 - self.mantissa_bits) {
            let is_below = x.abs().less(2f64.powi(exponent - self.bias));
            spacing = is_below.select(spacing, self.spacing(exponent));
        }
        let rounded = (x / spacing).round() * spacing;
        let greatest = f64::from(self.value(Self::NAN - 1));
        let overflow = if saturate { x.unary(UnaryOp::Sign) * greatest } else { x.like(f64::NAN) };
        rounded.abs().greater(greatest).select(overflow, rounded)
    }
}
