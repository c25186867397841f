//! From the codes of a block format to floats.

use std::ops::Range;

use zelith_ir::{Value, f16};
use zelith_ops::{CodeValues, Format};

use crate::recorder::{Float, Word};

/// An `f32` has this many bits of mantissa, so the lowest counts in ones from 2²³ up.
pub(super) const MANTISSA_BITS: u32 = 23;

/// The `f32`s of one group.
#[derive(Clone, Copy)]
pub(in crate::matrix) struct Factors<'k> {
    pub scale: Value<'k>,
    pub offset: Option<Value<'k>>,
}

impl<'k> Factors<'k> {
    /// Adds `Σ x · (w · scale + offset)` to `total`, as `scale · Σ x · w + offset · Σ x`. That spares
    /// a multiplication for each weight, and columns can share the last sum, which only an offset needs.
    pub fn add_to(
        self,
        total: Value<'k>,
        products: Value<'k>,
        sum: Option<Value<'k>>,
    ) -> Value<'k> {
        let element = total.element();
        let total = products.mul_add(self.scale.cast_to(element), total);
        self.offset.map_or(total, |offset| {
            sum.expect("the activations' sum").mul_add(offset.cast_to(element), total)
        })
    }
}

/// How an operand's codes become floats.
#[derive(Clone, Copy)]
pub(in crate::matrix) struct Expansion {
    pub(super) format: &'static Format,
    /// Whether a scale has at most 11 significant bits, as `f16` and bfloat16 do.
    pub(super) has_short_scales: bool,
}

impl Expansion {
    /// What some `codes` of a line stand for.
    pub fn values<'k>(self, planes: &[Plane<'k>], codes: Range<usize>) -> Vec<Value<'k>> {
        if let ([low, high], CodeValues::Minus(zero)) = (planes, self.format.values)
            && (low.bits, low.codes_per_word) == (4, 8)
            && high.bits * high.codes_per_word == 32
        {
            let value = |first| {
                let bytes = joined(low, high, first).map(|word| Plane::of_words(vec![word], 8));
                (0..8).map(move |i| code_minus(&bytes[i % 2..][..1], i / 2, zero).dynamic())
            };
            return codes.step_by(8).flat_map(value).collect();
        }
        let value = |code| match self.format.values {
            CodeValues::Minus(zero) => code_minus(planes, code, zero),
            values if values == Format::MXFP4.values => doubled_e2m1(&planes[0], code),
            CodeValues::Table(table) => looked_up(&planes[0], code, table),
        };
        codes.map(value).map(Value::dynamic).collect()
    }

    /// The elements themselves, for codes of one group.
    pub fn elements<'k>(
        self,
        planes: &[Plane<'k>],
        codes: Range<usize>,
        Factors { scale, offset }: Factors<'k>,
    ) -> Vec<Value<'k>> {
        if let ([plane], CodeValues::Minus(zero), None) = (planes, self.format.values, offset)
            && matches!((plane.bits, zero), (4, 8) | (8, 128))
            && self.has_short_scales
        {
            return codes.map(|code| scaled_at_once(plane, code, zero, scale)).collect();
        }
        let element = |value: Value<'k>| match offset {
            Some(offset) => value.mul_add(scale, offset),
            None => value * scale,
        };
        self.values(planes, codes).into_iter().map(element).collect()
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
            let k = bytes[0].kernel();
            let words = |bytes: &[Value<'k>]| k.vector(bytes).bitcast::<u32>().components();
            Self::of_words(bytes.chunks(16).flat_map(words).collect(), bits)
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

/// The eight codes from `first` on, whose low four bits fill a word, with their one or two `high`
/// bits: a word of the even ones as bytes, and a word of the odd ones. That moves four codes' bits at
/// a time.
fn joined<'k>(low: &Plane<'k>, high: &Plane<'k>, first: usize) -> [Word<'k>; 2] {
    let (low, (word, place)) = (low.locate(first).0, high.locate(first));
    // Each of these has a code's high bits from bit 4 of each byte on.
    let above = if high.bits == 1 {
        // The product holds four copies, 6 bits apart. Where two meet, the carry lands in a gap.
        [0, 1].map(|odd| (word >> (place + odd) & 0x55) * 0x41_0410)
    } else {
        let field = word >> place;
        let halves = field & 0xff | field << 8 & 0xff_0000;
        let nibbles = halves | halves << 4;
        [nibbles << 4, nibbles << 2]
    };
    let mask = high.mask() * 0x1010_1010;
    [low & 0x0f0f_0f0f | above[0] & mask, low >> 4 & 0x0f0f_0f0f | above[1] & mask]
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

/// Twice a float of 4 bits, which needs no table.
///
/// With its sign at the top of an `f16` and its other bits around the end of the exponent, it is
/// worth 2⁻¹⁴ of itself, subnormal or not. Codes that lie 16 bits apart share the work.
fn doubled_e2m1<'k>(plane: &Plane<'k>, code: usize) -> Float<'k> {
    let (word, place) = plane.locate(code);
    let at_top = word << (12 - place % 16);
    let halves = (at_top & 0x8000_8000 | at_top >> 3 & 0x0e00_0e00).bitcast::<f16>();
    halves.component(place as usize / 16).cast::<f32>() * 32_768.0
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
