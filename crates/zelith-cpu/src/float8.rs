//! The OCP 8-bit floats.

use crate::math::power_of_two;

/// One of the two formats.
pub(crate) struct Float8 {
    mantissa_bits: i32,
    bias: i32,
    /// The code of the largest finite value.
    largest: u8,
    infinity: Option<u8>,
}

pub(crate) const E4M3: Float8 = Float8 { mantissa_bits: 3, bias: 7, largest: 0x7e, infinity: None };
pub(crate) const E5M2: Float8 =
    Float8 { mantissa_bits: 2, bias: 15, largest: 0x7b, infinity: Some(0x7c) };

const SIGN: u8 = 0x80;
const NAN: u8 = 0x7f;

impl Float8 {
    pub fn decode(&self, code: u8) -> f32 {
        let magnitude = match code & !SIGN {
            bits if Some(bits) == self.infinity => f32::INFINITY,
            bits if bits > self.largest => f32::NAN,
            bits => {
                let exponent = (i32::from(bits) >> self.mantissa_bits).max(1);
                let steps = i32::from(bits) - ((exponent - 1) << self.mantissa_bits);
                steps as f32 * power_of_two(exponent - self.bias - self.mantissa_bits)
            }
        };
        if code & SIGN == 0 { magnitude } else { -magnitude }
    }

    /// Rounds to nearest even, and saturates.
    pub fn encode(&self, value: f32) -> u8 {
        let sign = if value.is_sign_negative() { SIGN } else { 0 };
        if value.is_nan() {
            return sign | NAN;
        }
        let magnitude = value.abs().min(self.decode(self.largest));
        let exponent = ((magnitude.to_bits() >> 23) as i32 - 127 + self.bias).max(1);
        let steps = magnitude * power_of_two(self.bias + self.mantissa_bits - exponent);
        sign | (((exponent - 1) << self.mantissa_bits) + steps.round_ties_even() as i32) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_those_of_the_specification() {
        assert_eq!([E4M3.decode(0x7e), E4M3.decode(1)], [448.0, 2f32.powi(-9)]);
        assert_eq!([E5M2.decode(0x7b), E5M2.decode(1)], [57344.0, 2f32.powi(-16)]);
        assert_eq!([E4M3.encode(-1e9), E5M2.encode(f32::INFINITY)], [0xfe, 0x7b]);
        assert!(E4M3.decode(0x7f).is_nan() && E5M2.decode(0xfc) == f32::NEG_INFINITY);
    }

    #[test]
    fn halfway_values_go_to_the_even_code() {
        for format in [E4M3, E5M2] {
            for code in 0..format.largest {
                let (value, next) = (format.decode(code), format.decode(code + 1));
                assert_eq!(format.encode(value), code);
                assert_eq!(format.encode((value + next) / 2.0), code + code % 2);
            }
        }
    }
}
