//! An instruction's widened sources, and the ways to combine them lane by lane.

use crate::isa::mask_of;

/// The lanes of an instruction's sources. The first becomes the result.
pub struct Sources<'a, T> {
    pub first: &'a mut [T],
    pub second: &'a [T],
    pub third: &'a [T],
}

impl<'a, T: Copy> Sources<'a, T> {
    pub fn new(buffers: &'a mut [[T; 32]; 3], count: usize) -> Self {
        let [first, second, third] = buffers;
        Self { first: &mut first[..count], second: &second[..count], third: &third[..count] }
    }

    #[inline]
    pub fn map(&mut self, function: impl Fn(T) -> T) {
        self.first.iter_mut().for_each(|lane| *lane = function(*lane));
    }

    #[inline]
    pub fn map2(&mut self, function: impl Fn(T, T) -> T) {
        self.first.iter_mut().zip(self.second).for_each(|(a, &b)| *a = function(*a, b));
    }

    #[inline]
    pub fn map3(&mut self, function: impl Fn(T, T, T) -> T) {
        let lanes = self.first.iter_mut().zip(self.second).zip(self.third);
        lanes.for_each(|((a, &b), &c)| *a = function(*a, b, c));
    }

    /// A mask of the lanes whose first two sources pass.
    #[inline]
    pub fn test(&self, passes: impl Fn(T, T) -> bool) -> u32 {
        mask_of(self.first.iter().zip(self.second).map(|(&a, &b)| passes(a, b)))
    }

    /// Keeps the first source where `mask` is set, and takes the second elsewhere.
    #[inline]
    pub fn select(&mut self, mask: u32) {
        for (lane, (a, &b)) in self.first.iter_mut().zip(self.second).enumerate() {
            if mask >> lane & 1 == 0 {
                *a = b;
            }
        }
    }
}
