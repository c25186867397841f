//! Passes over a row of logits, in blocks that the compiler vectorises.
//!
//! One pass finds the highest logit of each block. Every later question has a floor, and skips the
//! blocks that lie below it, which are nearly all.

use std::f32::consts::LOG2_E;

use crate::{Error, Result};

const BLOCK: usize = 64;
const LANES: usize = 16;

pub(super) struct Scores<'a> {
    logits: &'a [f32],
    maxima: Vec<f32>,
    pub highest: f32,
}

/// The unnormalised probabilities of the tokens at or above a floor.
pub(super) struct Weights {
    floor: f32,
    temperature: f32,
    blocks: Vec<f32>,
    pub total: f64,
}

impl<'a> Scores<'a> {
    /// Refuses NaN, +∞, and a row without a finite logit.
    pub fn new(logits: &'a [f32]) -> Result<Self> {
        let (mut maxima, mut highest) = (Vec::with_capacity(logits.len() / BLOCK + 1), f32::MIN);
        let (mut any_nan, mut any_finite) = (false, false);
        for block in logits.chunks(BLOCK) {
            let maximum = with_whole(block, |block| {
                any_nan |= block.iter().fold(false, |any, logit| any | logit.is_nan());
                reduce(block, larger)
            });
            any_finite |= maximum.is_finite();
            highest = larger(highest, maximum);
            maxima.push(maximum);
        }
        if any_nan || !any_finite || highest.is_infinite() {
            return Err(Error::NotFinite);
        }
        Ok(Self { logits, maxima, highest })
    }

    /// The first of the likeliest tokens.
    pub fn best(&self) -> u32 {
        self.at_least(self.highest).next().map_or(0, |(token, _)| token)
    }

    /// The `count` likeliest tokens that are not ruled out, in no order.
    pub fn top(&self, count: usize) -> Vec<(u32, f32)> {
        let Some(last) = count.checked_sub(1) else { return Vec::new() };
        // Each of the highest blocks has a logit as high as the lowest of their maxima.
        let mut floor = f32::MIN;
        if count <= self.maxima.len() {
            let mut maxima = self.maxima.clone();
            floor = floor.max(*maxima.select_nth_unstable_by(last, |a, b| b.total_cmp(a)).1);
        }
        let mut top: Vec<_> = self.at_least(floor).collect();
        if top.len() > count {
            top.select_nth_unstable_by(last, likeliest_first);
            top.truncate(count);
        }
        top
    }

    pub fn weigh(&self, floor: f32, temperature: f32) -> Weights {
        let sum = |(block, &maximum): (&[f32], &f32)| match maximum >= floor {
            true => reduce(&self.weights_of(block, floor, temperature), |a, b| a + b),
            false => 0.0,
        };
        let blocks: Vec<f32> = self.logits.chunks(BLOCK).zip(&self.maxima).map(sum).collect();
        let total = blocks.iter().map(|&sum| f64::from(sum)).sum();
        Weights { floor, temperature, blocks, total }
    }

    /// The token at `share` of the way through the weights, and its logit.
    pub fn draw(&self, weights: &Weights, share: f64) -> (u32, f32) {
        let (block, rest) = locate(&weights.blocks, share * weights.total);
        let first = block * BLOCK;
        let logits = &self.logits[first..self.logits.len().min(first + BLOCK)];
        let (place, _) = locate(&self.weights_of(logits, weights.floor, weights.temperature), rest);
        ((first + place) as u32, logits[place])
    }

    fn at_least(&self, floor: f32) -> impl Iterator<Item = (u32, f32)> {
        let blocks = (0..).step_by(BLOCK).zip(self.logits.chunks(BLOCK)).zip(&self.maxima);
        blocks
            .filter(move |(_, maximum)| **maximum >= floor)
            .flat_map(|((first, block), _)| (first..).zip(block.iter().copied()))
            .filter(move |(_, logit)| *logit >= floor)
    }

    #[inline]
    fn weights_of(&self, block: &[f32], floor: f32, temperature: f32) -> [f32; BLOCK] {
        let (highest, scale) = (self.highest, (LOG2_E / temperature).min(f32::MAX));
        let mut weights = [0.0; BLOCK];
        for (weight, &logit) in weights.iter_mut().zip(block) {
            let power = exp2((logit - highest) * scale);
            *weight = if logit >= floor { power } else { 0.0 };
        }
        weights
    }
}

pub(super) fn likeliest_first(a: &(u32, f32), b: &(u32, f32)) -> std::cmp::Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// The weight in which `target` falls when they are laid end to end, and how far into it. If
/// rounding puts it past the end, that is the last weight which is not 0.
fn locate(weights: &[f32], mut target: f64) -> (usize, f64) {
    let mut found = (0, 0.0);
    for (place, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0) {
        found = (place, target);
        if target < f64::from(weight) {
            break;
        }
        target -= f64::from(weight);
    }
    found
}

/// The last block is padded with tokens that are ruled out.
#[inline]
fn with_whole(block: &[f32], work: impl FnOnce(&[f32; BLOCK]) -> f32) -> f32 {
    if let Ok(whole) = block.try_into() {
        return work(whole);
    }
    let mut padded = [f32::NEG_INFINITY; BLOCK];
    padded[..block.len()].copy_from_slice(block);
    work(&padded)
}

#[inline]
fn reduce(block: &[f32; BLOCK], combine: impl Fn(f32, f32) -> f32) -> f32 {
    let rows = block.as_chunks::<LANES>().0;
    let mut lanes = rows[0];
    for row in &rows[1..] {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], row[lane]);
        }
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = combine(lanes[lane], lanes[lane + width]);
        }
    }
    lanes[0]
}

/// One instruction, which `f32::max` is not, because of its rule for NaN.
#[inline]
fn larger(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// 2 to a power of at most 0, to about 2e-7, with no call or branch. Below 2⁻¹⁰⁰ it gives 0.
///
/// The CPU executor's `exp` covers every float and rounds otherwise, so seeded draws would change.
#[inline]
fn exp2(power: f32) -> f32 {
    const LOWEST: f32 = -100.0;
    /// Adding it rounds to a whole number, and leaves that in the low bits.
    const ROUND: f32 = 1.5 * (1 << 23) as f32;
    let clamped = larger(power, LOWEST);
    let rounded = clamped + ROUND;
    let x = (clamped - (rounded - ROUND)) * std::f32::consts::LN_2;
    let tail = 1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0)));
    let fraction = 1.0 + x * (1.0 + x * (0.5 + x * tail));
    let result = f32::from_bits(fraction.to_bits().wrapping_add(rounded.to_bits() << 23));
    if power > LOWEST { result } else { 0.0 }
}
