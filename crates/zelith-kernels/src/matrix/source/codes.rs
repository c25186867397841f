//! From the codes of a block format to floats.

use zelith_ir::Value;
use zelith_ops::{CodeValues, Format};

/// An `f32` has this many bits of mantissa, so the lowest counts in ones from 2²³ up.
pub(super) const MANTISSA_BITS: u32 = 23;

type Float<'k> = Value<'k, f32>;
type Word<'k> = Value<'k, u32>;

/// The `f32`s of one group.
#[derive(Clone, Copy)]
pub(in crate::matrix) struct Factors<'k> {
    pub scale: Value<'k>,
    pub offset: Option<Value<'k>>,
}

/// How an operand's codes become floats.
#[derive(Clone, Copy)]
pub(in crate::matrix) struct Expansion {
    pub(super) format: &'static Format,
    /// Whether a scale has at most 11 significant bits, as `f16` and bfloat16 do.
    pub(super) has_short_scales: bool,
}

impl Expansion {
    /// What the first `count` codes of a line stand for.
    pub fn values<'k>(self, planes: &[Plane<'k>], count: usize) -> Vec<Value<'k>> {
        let value = |code| match self.format.values {
            CodeValues::Minus(zero) => code_minus(planes, code, zero),
            CodeValues::Table(table) => looked_up(&planes[0], code, table),
        };
        (0..count).map(value).map(Value::dynamic).collect()
    }

    /// The elements themselves, for codes of one group.
    pub fn elements<'k>(
        self,
        planes: &[Plane<'k>],
        count: usize,
        Factors { scale, offset }: Factors<'k>,
    ) -> Vec<Value<'k>> {
        if let ([plane], CodeValues::Minus(zero), None) = (planes, self.format.values, offset)
            && matches!((plane.bits, zero), (4, 8) | (8, 128))
            && self.has_short_scales
        {
            return (0..count).map(|code| scaled_at_once(plane, code, zero, scale)).collect();
        }
        let element = |value: Value<'k>| match offset {
            Some(offset) => value.mul_add(scale, offset),
            None => value * scale,
        };
        self.values(planes, count).into_iter().map(element).collect()
    }
}

/// One plane's bits for the codes of one line.
pub(in crate::matrix) struct Plane<'k> {
    words: Vec<Word<'k>>,
    bits: usize,
    codes_per_word: usize,
}

impl<'k> Plane<'k> {
    pub fn of_words(words: Vec<Word<'k>>, bits: usize) -> Self {
        Self { words, bits, codes_per_word: 32 / bits }
    }

    pub fn of_bytes(bytes: &[Value<'k>], bits: usize) -> Self {
        if bytes.len() >= 4 {
            Self::of_words(bytes[0].kernel().vector(bytes).bitcast::<u32>().components(), bits)
        } else {
            let words = bytes.iter().map(|byte| byte.cast::<u32>()).collect();
            Self { words, bits, codes_per_word: 8 / bits }
        }
    }

    /// The word that holds a code's bits, and the place of the lowest.
    fn locate(&self, code: usize) -> (Word<'k>, u32) {
        (self.words[code / self.codes_per_word], (code % self.codes_per_word * self.bits) as u32)
    }

    fn mask(&self) -> u32 {
        (1 << self.bits) - 1
    }
}

/// A code less `zero`.
///
/// Converting integers is slow on GPUs, so the code is instead written into a float's mantissa. In
/// the float `2^(23 - shift)`, bit `shift` of the mantissa is worth 1. A code whose lowest bit lies
/// there thus makes the float `2^(23 - shift) + code`, and one exact subtraction finishes it. So
/// the first plane's bits need not move while they lie in the low half of their word: the exponent
/// is chosen to suit them. The other planes' bits are moved to lie just above.
fn code_minus<'k>(planes: &[Plane<'k>], code: usize, zero: u8) -> Float<'k> {
    let (word, place) = planes[0].locate(code);
    let (half, shift) = (if place >= 16 { word >> 16 } else { word }, place % 16);
    let base = (1u32 << (MANTISSA_BITS - shift)) as f32;
    let mut float = half & planes[0].mask() << shift | base.to_bits();
    let mut wanted = shift + planes[0].bits as u32;
    for plane in &planes[1..] {
        let (word, place) = plane.locate(code);
        let moved =
            if place > wanted { word >> (place - wanted) } else { word << (wanted - place) };
        float = float | moved & plane.mask() << wanted;
        wanted += plane.bits as u32;
    }
    float.bitcast::<f32>() - (base + f32::from(zero))
}

/// A code's entry in a table of 16 bytes.
///
/// Registers cannot be indexed, so the table is four constant words. The code's upper two bits
/// choose a word, and its lower two a byte. Entries are stored plus 128, so that they can become
/// floats as in [`code_minus`].
fn looked_up<'k>(plane: &Plane<'k>, code: usize, table: &[i8; 16]) -> Float<'k> {
    let (word, place) = plane.locate(code);
    let (k, code) = (word.kernel(), word >> place);
    let biased = table.map(|entry| (i16::from(entry) + 128) as u8);
    let quarter = |i: usize| k.constant(u32::from_le_bytes(biased.as_chunks().0[i]));
    let (is_even, is_low) = ((code & 4).equal(0), (code & 8).equal(0));
    let [low, high] = [0, 2].map(|i| is_even.select(quarter(i), quarter(i + 1)));
    let byte = is_low.select(low, high) >> ((code & 3) << 3) & 0xff;
    let base = (1u32 << MANTISSA_BITS) as f32;
    (byte | base.to_bits()).bitcast::<f32>() - (base + 128.0)
}

/// `(code − zero) · scale` in one multiply-add: `(base + code) · scale − (base + zero) · scale`.
///
/// The first factor is made as in [`code_minus`]. Nothing is lost if the last product is exact, so
/// the code is moved high enough in the mantissa for `base + zero` to have at most 13 significant
/// bits, which leaves 11 for the scale.
fn scaled_at_once<'k>(plane: &Plane<'k>, code: usize, zero: u8, scale: Value<'k>) -> Value<'k> {
    let (word, place) = plane.locate(code);
    let (moved, shift) = match place {
        ..8 => (word << 8, place + 8),
        _ if place + plane.bits as u32 <= MANTISSA_BITS => (word, place),
        _ => (word >> 12, place - 12),
    };
    let base = (1u32 << (MANTISSA_BITS - shift)) as f32;
    let biased = (moved & plane.mask() << shift | base.to_bits()).bitcast::<f32>();
    biased.dynamic().mul_add(scale, scale * -f64::from(base + f32::from(zero)))
}
